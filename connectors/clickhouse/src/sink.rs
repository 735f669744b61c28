//! A table as a sink. Each epoch is one insert, whose deduplication token is the epoch's.

use std::time::Duration;

use async_trait::async_trait;
use flowx::Delivery;
use flowx_connect::rows::{Column, Kind, Mismatches};
use flowx_connect::sink::{Epoch, Opening, Sink, SinkError, SinkTraits, Writer};
use serde::Deserialize;

use crate::ClickHouse;
use crate::client::{literal, name, table_name};
use crate::columns::{TableColumn, describe};
use crate::types::Type;

const INSERT_SETTINGS: [(&str, &str); 17] = [
    ("insert_deduplicate", "1"),
    ("deduplicate_blocks_in_dependent_materialized_views", "1"),
    ("async_insert", "0"),
    ("distributed_foreground_insert", "1"),
    // All rows are parsed into one block before any is stored. So a refusal keeps none, and a repeat has the same blocks.
    ("input_format_parallel_parsing", "0"),
    ("max_insert_block_size", "1000000"),
    ("min_insert_block_size_rows", "1000000"),
    ("max_partitions_per_insert_block", "0"),
    // What does not fit is an error, where the server would pass over it or store a default.
    ("input_format_allow_errors_num", "0"),
    ("input_format_allow_errors_ratio", "0"),
    ("input_format_skip_unknown_fields", "0"),
    ("input_format_json_ignore_unknown_keys_in_named_tuple", "0"),
    (
        "input_format_json_defaults_for_missing_elements_in_named_tuple",
        "0",
    ),
    ("input_format_null_as_default", "0"),
    ("date_time_overflow_behavior", "throw"),
    ("date_time_input_format", "best_effort"),
    ("precise_float_parsing", "1"),
];

/// Inserts rows in batches. Each field goes to the column of its name. [`ClickHouse::sink`] makes one.
///
/// It refuses a table that would store a repeated insert twice, unless it is [at least once](Self::at_least_once).
#[derive(Debug, Clone)]
pub struct ClickHouseSink {
    server: ClickHouse,
    table: String,
    delivery: Delivery,
    gather: Duration,
}

#[derive(Deserialize)]
struct Engine {
    engine: String,
    /// With the table's own settings.
    engine_full: String,
}

#[derive(Deserialize)]
struct Setting {
    value: String,
}

impl ClickHouseSink {
    pub(crate) fn new(server: ClickHouse, table: String) -> Self {
        Self {
            server,
            table,
            delivery: Delivery::EffectivelyOnce,
            gather: Duration::from_secs(1),
        }
    }

    /// Takes any table, and promises only that no row is lost.
    pub fn at_least_once(mut self) -> Self {
        self.delivery = Delivery::AtLeastOnce;
        self
    }

    /// How long rows are gathered for one insert. The default is a second, as each insert makes a part on the server's disk.
    pub fn gather(mut self, time: Duration) -> Self {
        self.gather = time;
        self
    }

    async fn check_deduplication(&self) -> Result<(), SinkError> {
        let client = &self.server.0;
        let (database, table) = match self.table.split_once('.') {
            Some((database, table)) => (literal(database), literal(table)),
            None => ("currentDatabase()".to_owned(), literal(&self.table)),
        };
        let query = format!(
            "SELECT engine, engine_full FROM system.tables WHERE database = {database} AND name = {table}"
        );
        let found: Option<Engine> = client.rows(&query).await?.pop();
        let quoted = table_name(&self.table);
        let Some(Engine {
            engine,
            engine_full,
        }) = found.filter(|found| found.engine.ends_with("MergeTree"))
        else {
            return Err(SinkError::unusable(format_args!(
                "{quoted} would store a repeated insert twice, as it is no MergeTree table; use one, or ask the sink for at-least-once delivery"
            )));
        };
        // Where the server has this setting, it overrides `insert_deduplicate`.
        let overriding = client
            .rows::<Setting>("SELECT value FROM system.settings WHERE name = 'deduplicate_insert'")
            .await?;
        if overriding.iter().any(|setting| setting.value == "disable") {
            return Err(SinkError::unusable(
                "this user's `deduplicate_insert` is `disable`; enable it, or ask the sink for at-least-once delivery",
            ));
        }
        let is_replicated = engine.starts_with("Replicated") || engine.starts_with("Shared");
        let setting = if is_replicated {
            "replicated_deduplication_window"
        } else {
            "non_replicated_deduplication_window"
        };
        let window = match engine_full.rsplit_once(&format!(" {setting} = ")) {
            Some((_, rest)) => rest.split(',').next().unwrap_or_default().to_owned(),
            None => {
                let query = format!(
                    "SELECT value FROM system.merge_tree_settings WHERE name = '{setting}'"
                );
                client
                    .rows::<Setting>(&query)
                    .await?
                    .pop()
                    .map(|setting| setting.value)
                    .unwrap_or_default()
            }
        };
        if window
            .trim_matches(['\'', ' '])
            .parse::<u64>()
            .is_ok_and(|inserts| inserts > 0)
        {
            return Ok(());
        }
        Err(SinkError::unusable(format_args!(
            "{quoted} would store a repeated insert twice; run `ALTER TABLE {quoted} MODIFY SETTING {setting} = 10000`, or ask the sink for at-least-once delivery"
        )))
    }
}

fn check_columns(table: &str, columns: &[TableColumn], fields: &[Column]) -> Result<(), String> {
    let mut mismatches = Mismatches::default();
    for field in fields {
        let Some(column) = columns.iter().find(|column| column.name == field.name) else {
            mismatches.add(
                &field.name,
                "is a field of the row, but there is no such column",
            );
            continue;
        };
        let declared = &column.declared;
        let of = Type::parse(declared);
        if matches!(&*column.default_type, "MATERIALIZED" | "ALIAS") {
            mismatches.add(&field.name, "is computed by the table");
        } else if !of.can_write(&field.kind) {
            mismatches.add(
                &field.name,
                format_args!(
                    "is {} in the row, which {declared} cannot always hold",
                    field.kind
                ),
            );
        } else if field.is_optional && !of.is_nullable && field.kind != Kind::Json {
            mismatches.add(
                &field.name,
                format_args!("is optional in the row, and {declared} is not Nullable"),
            );
        }
    }
    for column in columns
        .iter()
        .filter(|column| column.default_type.is_empty())
    {
        if !Type::parse(&column.declared).is_nullable
            && fields.iter().all(|field| field.name != column.name)
        {
            mismatches.add(&column.name, "has no DEFAULT, and is no field of the row");
        }
    }
    mismatches.check(format_args!("the table {}", table_name(table)))
}

#[async_trait]
impl Sink for ClickHouseSink {
    fn traits(&self) -> SinkTraits {
        let mut traits = SinkTraits::new("a ClickHouse table");
        traits.delivery = self.delivery;
        traits.max_rows = 200_000;
        traits.max_bytes = 32 << 20;
        traits.gather = self.gather;
        traits
    }

    async fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Writer>, SinkError> {
        let fields = opening.row.closed_columns().map_err(SinkError::unusable)?;
        let columns = describe(&self.server.0, &self.table).await?;
        check_columns(&self.table, &columns, fields).map_err(SinkError::unusable)?;
        if self.delivery == Delivery::EffectivelyOnce {
            self.check_deduplication().await?;
        }
        let names = Vec::from_iter(fields.iter().map(|field| name(&field.name))).join(", ");
        Ok(Box::new(Inserter {
            server: self.server.clone(),
            statement: format!(
                "INSERT INTO {} ({names}) FORMAT JSONEachRow\n",
                table_name(&self.table)
            ),
        }))
    }
}

struct Inserter {
    server: ClickHouse,
    statement: String,
}

#[async_trait]
impl Writer for Inserter {
    async fn write(&mut self, epoch: Epoch<'_>) -> Result<(), SinkError> {
        let token = epoch.token.to_string();
        let settings = [
            &INSERT_SETTINGS[..],
            &[("insert_deduplication_token", &token)],
        ]
        .concat();
        let body = self.statement.clone() + &epoch.rows.join("\n");
        self.server.0.send(body, &settings).await.map(drop)
    }
}
