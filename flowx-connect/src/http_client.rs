//! What every connector that speaks HTTP needs: verified TLS, bounded answers, and errors that hold no secret.

use std::path::Path;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, Response, Url};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::{SourceError, pem};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

/// The TLS settings for an address. They trust the file `ca`, or else the system's roots.
///
/// An address without TLS gets settings that trust nobody, so that it needs no root certificates.
pub fn tls(url: &Url, ca: Option<&Path>) -> Result<ClientConfig, String> {
    let trusting = pem::client_config(ca, None, None);
    if trusting.is_ok() || matches!(url.scheme(), "https" | "wss") {
        return trusting;
    }
    let builder = ClientConfig::builder_with_provider(pem::provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    Ok(builder
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth())
}

/// A client for an address, with [`tls`]. It follows no redirect, since that would take credentials along.
pub fn builder(url: &Url, ca: Option<&Path>) -> Result<ClientBuilder, String> {
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(tls(url, ca)?)
        .redirect(Policy::none())
        .referer(false)
        .user_agent("FlowX")
        .connect_timeout(CONNECT_WITHIN))
}

/// The cause at the root of an error. The others only say that a request failed, and to which address, which may hold a secret.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let first: &dyn std::error::Error = &error;
    let causes = std::iter::successors(Some(first), |cause| cause.source());
    causes.last().unwrap_or(first).to_string()
}

/// The body of an answer, or `None` if that has more than `limit` bytes.
pub async fn body_within(
    mut response: Response,
    limit: usize,
) -> Result<Option<Vec<u8>>, SourceError> {
    let outage = |error| SourceError::unavailable(root_cause(error));
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(outage)? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
