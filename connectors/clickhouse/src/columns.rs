//! A table's columns, as the server describes them.

use flowx_connect::SourceError;
use serde::Deserialize;

use crate::client::{Client, table_name};

#[derive(Deserialize)]
pub(crate) struct TableColumn {
    pub name: String,
    /// Such as `Array(Nullable(String))`.
    #[serde(rename = "type")]
    pub declared: String,
    /// `DEFAULT`, `MATERIALIZED`, `ALIAS`, `EPHEMERAL` or nothing.
    pub default_type: String,
}

pub(crate) async fn describe(
    client: &Client,
    table: &str,
) -> Result<Vec<TableColumn>, SourceError> {
    let columns = client
        .rows(&format!("DESCRIBE TABLE {}", table_name(table)))
        .await;
    columns.map_err(|error| match error.code() {
        Some(_) => SourceError::unusable(format_args!("the table {}: {error}", table_name(table))),
        None => error,
    })
}
