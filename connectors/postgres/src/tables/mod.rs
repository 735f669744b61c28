//! A database whose tables are sinks and feeds.

pub(crate) mod catalog;
pub(crate) mod client;
mod poll;
pub(crate) mod reading;
mod sink;
pub(crate) mod transactions;
mod writing;

use std::sync::Arc;

use client::Client;
use flowx_connect::{Code, DEFAULT_IO_TIMEOUT, Error, SqlFault};
pub use poll::TableFeed;
pub use sink::TableSink;

use crate::{PgError, Target};

const VARIABLE: &str = "FLOWX_POSTGRES_CONNECTION";

/// A PostgreSQL database, which may be that of the journal. Each of its sinks and feeds opens its own connections.
///
/// A table is named `table` or `schema.table`, in the very case that the database has, and without quotes.
///
/// ```no_run
/// # async fn example() -> Result<(), flowx_connect::Error> {
/// let shop = flowx_postgres::Postgres::connect("postgres://app@localhost/shop").await?;
/// let orders = shop.poll("orders", "id");
/// let totals = shop.sink("report.totals").upsert(["day", "region"]).create();
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Postgres {
    pub(crate) target: Arc<Target>,
}

impl Postgres {
    /// Takes any connection string that the journal does.
    ///
    /// One that does not parse or authenticate is an error; a server that is down is not.
    pub async fn connect(connection: &str) -> Result<Self, Error> {
        Self::connect_as("the PostgreSQL connection", connection).await
    }

    /// The same, with errors that name the connection string `origin`.
    pub async fn connect_as(origin: &str, connection: &str) -> Result<Self, Error> {
        let target = Arc::new(Target::parse(origin, connection)?);
        match tokio::time::timeout(DEFAULT_IO_TIMEOUT, target.open()).await {
            Ok(Err(error)) if error.fault == SqlFault::Credentials => {
                Err(Error::new(Code::Config, error).within(origin))
            }
            _ => Ok(Self { target }),
        }
    }

    /// The database of `FLOWX_POSTGRES_CONNECTION`, which also has the journal.
    pub async fn from_env() -> Result<Self, Error> {
        Self::from_variable(VARIABLE).await
    }

    /// The database of `FLOWX_POSTGRES_CONNECTION_NAME`. `flowx doctor` and `flowx retire` look there too.
    pub async fn from_env_named(name: &str) -> Result<Self, Error> {
        Self::from_variable(&format!("{VARIABLE}_{}", name.to_uppercase())).await
    }

    async fn from_variable(variable: &str) -> Result<Self, Error> {
        let connection = std::env::var(variable)
            .ok()
            .filter(|value| !value.trim().is_empty());
        let connection =
            connection.ok_or_else(|| Error::new(Code::Config, "it is not set").within(variable))?;
        Self::connect_as(variable, connection.trim()).await
    }

    /// A sink that appends to a table.
    pub fn sink(&self, table: impl Into<String>) -> TableSink {
        TableSink::new(self.clone(), table.into())
    }

    /// A feed of a table's rows, in order of a column that rises.
    pub fn poll(&self, table: impl Into<String>, column: impl Into<String>) -> TableFeed {
        TableFeed::new(self.clone(), table.into(), column.into())
    }

    pub(crate) async fn client(&self) -> Result<Client, PgError> {
        Client::open(&self.target).await
    }
}

impl std::fmt::Debug for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Postgres")
    }
}
