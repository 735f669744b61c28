//! Where a server listens.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Address {
    /// An IPv6 host has no brackets here.
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Address {
    /// `host:port` or `[::1]:port`, as a person writes it.
    pub fn parse(text: &str, default_port: Option<u16>) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (text, default_port?),
        };
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let host = match host.strip_prefix('[') {
            Some(inner) => inner
                .strip_suffix(']')?
                .parse::<Ipv6Addr>()
                .ok()?
                .to_string(),
            None if !host.is_empty() && host.chars().all(is_name) => host.to_ascii_lowercase(),
            None => return None,
        };
        Some(Self::Tcp(host, port))
    }

    /// The address that the server here has announced. An empty host means this one.
    pub fn announced(&self, host: &str, port: u16) -> Self {
        let host = if host.is_empty() { self.host() } else { host };
        Self::Tcp(host.to_ascii_lowercase(), port)
    }

    pub fn host(&self) -> &str {
        match self {
            Self::Tcp(host, _) => host,
            Self::Unix(_) => "localhost",
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
