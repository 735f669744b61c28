//! The page, as one document, so that it works under any prefix.

use std::sync::LazyLock;

use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("page/draw.js"),
    include_str!("page/graph.js"),
    include_str!("page/instances.js"),
    include_str!("page/subscriptions.js"),
    include_str!("page/chain.js"),
    include_str!("page/main.js"),
);

/// The document, and a policy that lets it run its own script and style, and call only its own server.
static PAGE: LazyLock<(String, String)> = LazyLock::new(|| {
    // A browser hashes after it has normalised line ends, which a checkout on Windows changes.
    let [style, script] =
        [include_str!("page/style.css"), SCRIPT].map(|text| text.replace('\r', ""));
    let hash = |text: &str| BASE64_STANDARD.encode(Sha256::digest(text));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
        hash(&script),
        hash(&style)
    );
    (
        format!(
            include_str!("page/index.html"),
            style = style,
            script = script
        ),
        policy,
    )
});

pub(super) async fn page() -> Response {
    let (document, policy) = &*PAGE;
    (
        [(header::CONTENT_SECURITY_POLICY, policy.as_str())],
        Html(document.as_str()),
    )
        .into_response()
}
