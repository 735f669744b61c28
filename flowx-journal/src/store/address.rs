//! How the journal names a stream.

use std::fmt;

use flowx_spec::check_connection;

const SEPARATOR: &str = " @ ";

/// A stream's key, and the connection that has it. Two connections may each have a stream with one key.
///
/// It is stored and shown as `key @ connection`, or as the key alone on the default connection.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamAddress {
    /// What its server calls it.
    pub key: String,
    /// `None` for the default connection.
    pub connection: Option<String>,
}

impl StreamAddress {
    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Self {
        match text.rsplit_once(SEPARATOR) {
            Some((key, connection)) if check_connection(connection).is_ok() => Self {
                key: key.to_owned(),
                connection: Some(connection.to_owned()),
            },
            _ => Self {
                key: text.to_owned(),
                connection: None,
            },
        }
    }
}

impl fmt::Display for StreamAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.connection {
            Some(connection) => write!(f, "{}{SEPARATOR}{connection}", self.key),
            None => f.write_str(&self.key),
        }
    }
}
