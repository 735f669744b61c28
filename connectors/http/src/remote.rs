//! An address that FlowX calls, with its headers and the authority that it trusts.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use flowx_connect::{Code, Error, http_client};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{ClientBuilder, Url};

const LONGEST_PAUSE: Duration = Duration::from_secs(3_600);

/// An address that FlowX calls. Its certificate is always checked, and no message or log line shows more than its host.
///
/// ```
/// # fn main() -> Result<(), flowx_connect::Error> {
/// let alerts = flowx_http::Remote::new("https://example.com/alerts")?.bearer("a-token")?.webhook();
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Remote {
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    pub(crate) ca: Option<PathBuf>,
}

fn invalid(why: impl fmt::Display) -> Error {
    Error::new(Code::Config, why)
}

impl Remote {
    /// Takes an `http://`, `https://`, `ws://` or `wss://` address. A user and a password in it are sent as basic authentication.
    pub fn new(address: &str) -> Result<Self, Error> {
        let url = Url::parse(address)
            .ok()
            .filter(|url| ["http", "https", "ws", "wss"].contains(&url.scheme()));
        let mut url = url.ok_or_else(|| {
            invalid("an address begins with http://, https://, ws:// or wss://, and has a host")
        })?;
        let login =
            (!url.username().is_empty() || url.password().is_some()).then(|| basic_login(&url));
        _ = url.set_username("");
        _ = url.set_password(None);
        let remote = Self {
            url,
            headers: HeaderMap::new(),
            ca: None,
        };
        match login {
            Some(login) => remote.header("authorization", &login),
            None => Ok(remote),
        }
    }

    /// Adds a header to each request. Its value is treated as a secret.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, Error> {
        let name = HeaderName::try_from(name)
            .map_err(|_| invalid("a header's name has letters, digits and `-`"))?;
        let mut value = HeaderValue::try_from(value).map_err(|_| {
            invalid(format_args!(
                "the header `{name}` has a line break or another control character"
            ))
        })?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(self)
    }

    /// Sends this token as `Authorization: Bearer`.
    pub fn bearer(self, token: &str) -> Result<Self, Error> {
        self.header("authorization", &format!("Bearer {token}"))
    }

    /// Trusts the authorities in this PEM file, instead of the system's.
    pub fn ca(mut self, file: impl Into<PathBuf>) -> Self {
        self.ca = Some(file.into());
        self
    }

    /// What messages call it.
    pub(crate) fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    pub(crate) fn client(&self) -> Result<ClientBuilder, String> {
        if !self.url.scheme().starts_with("http") {
            return Err("its address must begin with http:// or https://".into());
        }
        Ok(http_client::builder(&self.url, self.ca.as_deref())?
            .default_headers(self.headers.clone()))
    }
}

fn basic_login(url: &Url) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let decoded: Vec<u8> = percent_encoding::percent_decode_str(&login).collect();
    format!("Basic {}", BASE64_STANDARD.encode(decoded))
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remote").field(&self.host()).finish()
    }
}

/// How long an answer asks to be left alone, in seconds or until a date. It is at most an hour.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let pause = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now())
            .unwrap_or_default(),
    };
    Some(pause.min(LONGEST_PAUSE))
}

/// Whether a status will stay the same until somebody changes a setting. A 404 may only be a deploy.
pub(crate) fn is_lasting(status: reqwest::StatusCode) -> bool {
    !status.is_server_error() && ![404, 408, 409, 423, 425, 429].contains(&status.as_u16())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
        let read = |text: &'static str| {
            retry_after(&HeaderMap::from_iter([(
                RETRY_AFTER,
                HeaderValue::from_static(text),
            )]))
        };
        assert_eq!(read("120"), Some(Duration::from_secs(120)));
        assert_eq!(read("86400"), Some(LONGEST_PAUSE));
        assert_eq!(read("Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        assert_eq!(read("Tue, 31 Dec 2999 23:59:59 GMT"), Some(LONGEST_PAUSE));
        assert_eq!(read("soon"), None);
    }
}
