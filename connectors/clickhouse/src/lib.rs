//! ClickHouse tables as sinks and feeds for FlowX, over the server's HTTP interface.

mod client;
mod columns;
mod feed;
mod sink;
mod types;

use std::sync::Arc;

use client::Client;
pub use feed::ClickHouseFeed;
use flowx_connect::{Code, Error};
pub use sink::ClickHouseSink;

const VARIABLE: &str = "FLOWX_CLICKHOUSE_CONNECTION";

/// A ClickHouse server. A table is named `table` or `database.table`, without quotes.
///
/// ```no_run
/// # async fn example() -> Result<(), flowx_connect::Error> {
/// let warehouse = flowx_clickhouse::ClickHouse::connect("https://app:secret@localhost:8443/shop").await?;
/// let totals = warehouse.sink("totals");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ClickHouse(Arc<Client>);

impl ClickHouse {
    /// Takes `http://user:password@host:8123/database`, or `https://…` with an optional `?ca=FILE`.
    ///
    /// An address that does not parse or authenticate is an error; a server that is down is not.
    pub async fn connect(address: &str) -> Result<Self, Error> {
        Self::connect_as("the ClickHouse connection", address).await
    }

    /// The server of `FLOWX_CLICKHOUSE_CONNECTION`.
    pub async fn from_env() -> Result<Self, Error> {
        let address = std::env::var(VARIABLE)
            .map_err(|_| Error::new(Code::Config, "it is not set").within(VARIABLE))?;
        Self::connect_as(VARIABLE, address.trim()).await
    }

    async fn connect_as(origin: &str, address: &str) -> Result<Self, Error> {
        let invalid = |why: String| Error::new(Code::Config, why).within(origin);
        let client = Client::new(address).map_err(invalid)?;
        client.check_login().await.map_err(invalid)?;
        Ok(Self(Arc::new(client)))
    }

    /// A sink that inserts into a table.
    pub fn sink(&self, table: impl Into<String>) -> ClickHouseSink {
        ClickHouseSink::new(self.clone(), table.into())
    }

    /// A feed of a table's rows as one query sees them, in order of event time. It then ends, which closes every window.
    pub fn snapshot(&self, table: impl Into<String>) -> ClickHouseFeed {
        ClickHouseFeed::new(self.clone(), table.into(), None)
    }

    /// A feed of a table's rows in order of a column that is unique and rises.
    ///
    /// It misses a row that becomes visible after one with a higher value has been read.
    pub fn poll(&self, table: impl Into<String>, column: impl Into<String>) -> ClickHouseFeed {
        ClickHouseFeed::new(self.clone(), table.into(), Some(column.into()))
    }
}

impl std::fmt::Debug for ClickHouse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ClickHouse")
    }
}
