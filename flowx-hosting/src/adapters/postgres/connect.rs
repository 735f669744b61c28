//! Opens a connection to the server that a connection string names.

use std::fmt::Display;
use std::io::ErrorKind;

use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection as _, PgConnection};

use super::connection::classify;
use super::connection_string;
use crate::SqlError;
use crate::adapters::sql::Fault;

/// Where a connection string leads, and how to log in there.
pub(super) struct Target(PgConnectOptions);

impl Target {
    pub fn parse(connection: &str) -> Result<Self, String> {
        connection_string::parse(connection).map(Self)
    }

    /// For a dialect that only spells statements.
    pub fn nowhere() -> Self {
        Self(PgConnectOptions::new_without_pgpass())
    }

    pub async fn open(&self) -> Result<PgConnection, SqlError> {
        PgConnection::connect_with(&self.0).await.map_err(refusal)
    }
}

/// Why a connection did not open.
fn refusal(error: sqlx::Error) -> SqlError {
    // PgBouncer gives all its errors one code, that of a protocol violation.
    const POOLER: [&str; 5] =
        ["authentication failed", "no such database", "no such user", "SSL required", "startup parameter"];
    let tls = |cause: &dyn Display| {
        let way_on = "check `sslmode`, that `sslrootcert` names the server's authority, and that its certificate has this host's name";
        SqlError::new(Fault::Credentials, format_args!("TLS failed: {cause}; {way_on}"))
    };
    match &error {
        sqlx::Error::Tls(cause) => tls(cause),
        // This is how rustls reports a certificate that either side rejects.
        sqlx::Error::Io(cause) if cause.kind() == ErrorKind::InvalidData => tls(cause),
        sqlx::Error::Database(refusal) if POOLER.iter().any(|words| refusal.message().contains(words)) => {
            SqlError::new(Fault::Credentials, refusal.message())
        }
        _ => classify(error),
    }
}
