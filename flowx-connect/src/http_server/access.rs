//! Who may use a server's routes.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{Code, Error};

/// Who may use a server's routes. Of a job's routes, `/healthz` and `/readyz` answer anyone.
#[derive(Clone)]
pub struct Access(Rule);

#[derive(Clone)]
enum Rule {
    /// A digest, so that the time to compare tells nothing of the token's length either.
    Token([u8; 32]),
    Loopback,
    Unguarded,
}

impl Access {
    /// Requests that carry this token: as a bearer token, or as the password of any user, which a browser asks for.
    ///
    /// It must be 16 to 512 visible ASCII characters.
    pub fn token(token: &str) -> Result<Self, Error> {
        if !(16..=512).contains(&token.len()) || !token.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err(Error::new(
                Code::Config,
                "the HTTP token must be 16 to 512 visible ASCII characters; `openssl rand -hex 24` makes one",
            ));
        }
        Ok(Self(Rule::Token(Sha256::digest(token).into())))
    }

    /// For a server that listens on loopback only: requests addressed to `localhost` or a loopback address.
    ///
    /// This keeps out a web page that points its own name at this machine. It is no guard on any other
    /// address, as a client writes what it likes in `Host`.
    pub fn loopback() -> Self {
        Self(Rule::Loopback)
    }

    /// Every request, for a router behind your own authentication.
    pub fn unguarded() -> Self {
        Self(Rule::Unguarded)
    }

    /// The answer to a request that may not pass.
    pub fn refusal(&self, request: &Request) -> Option<Response> {
        match &self.0 {
            Rule::Token(wanted)
                if !offered(request).is_some_and(|digest| digest.ct_eq(wanted).into()) =>
            {
                let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"FlowX\"")];
                let text =
                    "send the token as `Authorization: Bearer`, or as the password of any user\n";
                Some((StatusCode::UNAUTHORIZED, challenge, text).into_response())
            }
            Rule::Loopback if !is_addressed_to_loopback(request) => {
                let text = "without a token this answers only as localhost or a loopback address; use one, or give the server a token\n";
                Some((StatusCode::FORBIDDEN, text).into_response())
            }
            _ => None,
        }
    }
}

impl std::fmt::Debug for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self.0 {
            Rule::Token(_) => "Access::token(..)",
            Rule::Loopback => "Access::loopback()",
            Rule::Unguarded => "Access::unguarded()",
        })
    }
}

/// The digest of the request's token.
fn offered(request: &Request) -> Option<[u8; 32]> {
    let (scheme, value) = request
        .headers()
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    let value = value.trim_start();
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(Sha256::digest(value).into());
    }
    let pair = BASE64_STANDARD
        .decode(value)
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some(Sha256::digest(pair.splitn(2, |&byte| byte == b':').nth(1)?).into())
}

fn is_addressed_to_loopback(request: &Request) -> bool {
    // HTTP/2, which the user's own server may speak, has the name in the URI.
    let in_header = || Authority::try_from(request.headers().get(header::HOST)?.as_bytes()).ok();
    request
        .uri()
        .authority()
        .cloned()
        .or_else(in_header)
        .is_some_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost")
                || host
                    .parse::<IpAddr>()
                    .is_ok_and(|address| address.to_canonical().is_loopback())
        })
}
