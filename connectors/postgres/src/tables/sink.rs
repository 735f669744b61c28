//! A table as a sink, exactly once.
//!
//! An epoch is one transaction, which also writes the epoch's token to the writer's row of a marker table.
//! So that row says whether the epoch was committed. Each new writer raises the row's generation, and an
//! older one then cannot commit. No prepared transaction is needed: an epoch that was lost is written again.

use std::sync::Arc;

use async_trait::async_trait;
use flowx::Uuid;
use flowx_connect::rows::{Column, Mismatches, cells};
use flowx_connect::sink::{
    Decision, Epoch, Opening, Recovered, Sink, SinkError, SinkTraits, TwoPhase, Writer,
};
use sqlx::AssertSqlSafe;

use super::Postgres;
use super::catalog::{Table, TableColumn, quoted_table};
use super::client::{Client, literal, name, names};
use super::writing::{create_table, input, target_columns, write_copied};
use crate::PgError;

const MARKERS: &str = "flowx_sink_marker";
/// Nodes create tables in turn under this advisory lock: "flowxs" in ASCII.
const CREATION_LOCK: i64 = 0x66_6c_6f_77_78_73;
/// The time limits free the locks of a writer whose node has frozen or died.
const BEGIN: &str = "begin isolation level read committed; set local idle_in_transaction_session_timeout = '30s'; set local tcp_keepalives_idle = 30";
/// The server parses one piece of a `COPY` while the next is being made.
const COPY_PIECE_BYTES: usize = 64 << 10;

/// Writes rows to a table, exactly once. Each field goes to the column of its name. [`Postgres::sink`] makes one.
#[derive(Debug, Clone)]
pub struct TableSink {
    postgres: Postgres,
    table: String,
    key: Vec<String>,
    creates: bool,
}

impl TableSink {
    pub(super) fn new(postgres: Postgres, table: String) -> Self {
        Self {
            postgres,
            table,
            key: Vec::new(),
            creates: false,
        }
    }

    /// Has a row replace the one with the same values in these columns, which must have a unique index.
    pub fn upsert(mut self, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.key = key.into_iter().map(Into::into).collect();
        self
    }

    /// Creates the table if there is none, with the key of an upsert as its primary key. It never alters one.
    pub fn create(mut self) -> Self {
        self.creates = true;
        self
    }

    fn check_key(&self, fields: &[Column]) -> Result<(), String> {
        let mut mismatches = Mismatches::default();
        for column in &self.key {
            match fields.iter().find(|field| field.name == *column) {
                None => mismatches.add(column, "is no field of the row"),
                Some(field) if field.is_optional => {
                    mismatches.add(column, "is optional, and a null equals no other")
                }
                Some(_) => {}
            }
        }
        mismatches.check("the key of the upsert")
    }

    async fn table(&self, client: &mut Client, fields: &[Column]) -> Result<Table, SinkError> {
        let quoted = quoted_table(&self.table);
        match Table::find(client, &self.table).await? {
            Some(table) => return Ok(table),
            None if self.creates => {
                create(client, &create_table(&quoted, fields, &self.key)).await?
            }
            None => {
                return Err(SinkError::unusable(format_args!(
                    "there is no table {quoted}; create it, or give the sink the option `create`"
                )));
            }
        }
        Ok(Table::get(client, &self.table).await?)
    }

    /// Of several rows with one key in an epoch, the last counts.
    fn upsert_statement(&self, table: &Table, targets: &[TableColumn]) -> String {
        let list = |item: &dyn Fn(usize, &TableColumn) -> Option<String>| {
            Vec::from_iter(
                (1..)
                    .zip(targets)
                    .filter_map(|(number, column)| item(number, column)),
            )
            .join(", ")
        };
        let is_key = |column: &TableColumn| self.key.contains(&column.name);
        let cast = |number: usize, column: &TableColumn| {
            format!("cast(c{number} as {})", column.of.unlimited)
        };
        let values = list(&|number, column| Some(cast(number, column)));
        let key = list(&|number, column| is_key(column).then(|| cast(number, column)));
        let arrays = list(&|number, _| Some(format!("${number}::text[]")));
        let aliases = list(&|number, _| Some(format!("c{number}")));
        let changes = list(&|_, column| {
            (!is_key(column)).then(|| format!("{0} = excluded.{0}", name(&column.name)))
        });
        let action = if changes.is_empty() {
            "nothing".to_owned()
        } else {
            format!("update set {changes}")
        };
        format!(
            "insert into {} ({}) select distinct on ({key}) {values} from unnest({arrays}) with ordinality as sent ({aliases}, place)
            order by {key}, place desc on conflict ({}) do {action}",
            table.qualified,
            names(targets.iter().map(|column| &column.name)),
            names(&self.key),
        )
    }
}

async fn create(client: &mut Client, statement: &str) -> Result<(), PgError> {
    client
        .run(format!(
            "select pg_catalog.pg_advisory_xact_lock({CREATION_LOCK}); {statement}"
        ))
        .await
}

/// The marker table beside a table, in SQL. A role that may not create it gets the statement.
async fn markers(client: &mut Client, table: &Table) -> Result<String, SinkError> {
    let markers = format!("{}.{MARKERS}", table.schema);
    let found = client
        .value::<String>(format!(
            "select pg_catalog.to_regclass({})",
            literal(&markers)
        ))
        .await?;
    let statement = format!(
        "create table if not exists {markers} (writer text primary key, generation bigint not null, token uuid)"
    );
    if found.is_none() {
        create(client, &statement).await.map_err(|error| match SinkError::from(error) {
            SinkError::Unusable(cause) => SinkError::unusable(format_args!(
                "{cause}; run `{statement}`, and grant this role select, insert and update on it"
            )),
            other => other,
        })?;
    }
    Ok(markers)
}

#[async_trait]
impl Sink for TableSink {
    fn traits(&self) -> SinkTraits {
        let mut traits = SinkTraits::two_phase("a PostgreSQL table");
        traits.max_rows = 50_000;
        traits.replaces_rows = !self.key.is_empty();
        traits
    }

    async fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Writer>, SinkError> {
        let fields = opening.row.closed_columns().map_err(SinkError::unusable)?;
        self.check_key(fields).map_err(SinkError::unusable)?;
        let mut client = self.postgres.client().await?;
        let table = self.table(&mut client, fields).await?;
        let targets = target_columns(&table, fields).map_err(SinkError::unusable)?;
        let statement = if self.key.is_empty() {
            let columns = names(targets.iter().map(|column| &column.name));
            Statement::Copy(format!("copy {} ({columns}) from stdin", table.qualified))
        } else {
            Statement::Upsert(self.upsert_statement(&table, &targets).into())
        };
        let mut writer = TableWriter {
            markers: markers(&mut client, &table).await?,
            client,
            id: literal(opening.id),
            generation: 0,
            fields: fields.to_vec(),
            targets,
            statement,
        };
        // Writing nothing shows a missing privilege or index before there are rows.
        writer.client.run(BEGIN).await?;
        writer.write(Epoch::new(Uuid::nil(), &[])).await?;
        writer.client.run("rollback").await?;
        Ok(Box::new(writer))
    }
}

enum Statement {
    Copy(String),
    Upsert(Arc<str>),
}

struct TableWriter {
    client: Client,
    /// The marker table and this writer's id, in SQL.
    markers: String,
    id: String,
    generation: i64,
    fields: Vec<Column>,
    /// The column of each field.
    targets: Vec<TableColumn>,
    statement: Statement,
}

fn failure(error: sqlx::Error) -> SinkError {
    PgError::from(error).into()
}

fn write_line(
    out: &mut Vec<u8>,
    fields: &[Column],
    targets: &[TableColumn],
    row: &str,
) -> Result<(), serde_json::Error> {
    for (cell, column) in cells(fields, row)?.into_iter().zip(targets) {
        match cell {
            Some(json) => write_copied(out, input(json, &column.of)?.as_bytes()),
            None => out.extend_from_slice(br"\N"),
        }
        out.push(b'\t');
    }
    out.pop();
    out.push(b'\n');
    Ok(())
}

impl TableWriter {
    async fn copy(&mut self, statement: String, rows: &[&str]) -> Result<(), SinkError> {
        let mut copy = self
            .client
            .session
            .connection
            .copy_in_raw(&statement)
            .await
            .map_err(failure)?;
        let mut piece = Vec::with_capacity(2 * COPY_PIECE_BYTES);
        for row in rows {
            if let Err(error) = write_line(&mut piece, &self.fields, &self.targets, row) {
                // The server may have refused an earlier row already, which is the same outcome.
                _ = copy.abort("a row does not fit its type").await;
                return Err(SinkError::refused(error));
            } else if piece.len() >= COPY_PIECE_BYTES {
                copy.send(&piece[..]).await.map_err(failure)?;
                piece.clear();
            }
        }
        copy.send(piece).await.map_err(failure)?;
        copy.finish().await.map(drop).map_err(failure)
    }

    async fn upsert(&mut self, statement: Arc<str>, rows: &[&str]) -> Result<(), SinkError> {
        let mut arrays = vec![Vec::with_capacity(rows.len()); self.targets.len()];
        for row in rows {
            let cells = cells(&self.fields, row).map_err(SinkError::refused)?;
            for ((cell, column), array) in cells.into_iter().zip(&self.targets).zip(&mut arrays) {
                let value = cell.map(|json| input(json, &column.of)).transpose();
                array.push(value.map_err(SinkError::refused)?);
            }
        }
        let query = arrays
            .iter()
            .fold(sqlx::query(AssertSqlSafe(statement)), |query, array| {
                query.bind(Vec::from_iter(array.iter().map(Option::as_deref)))
            });
        query
            .execute(&mut self.client.session.connection)
            .await
            .map(drop)
            .map_err(failure)
    }
}

#[async_trait]
impl Writer for TableWriter {
    async fn write(&mut self, epoch: Epoch<'_>) -> Result<(), SinkError> {
        match &self.statement {
            Statement::Copy(statement) => self.copy(statement.clone(), epoch.rows).await,
            Statement::Upsert(statement) => self.upsert(statement.clone(), epoch.rows).await,
        }
    }

    fn two_phase(&mut self) -> Option<&mut dyn TwoPhase> {
        Some(self)
    }
}

#[async_trait]
impl TwoPhase for TableWriter {
    /// An earlier writer that is committing has the marker's row locked, so this waits for its outcome.
    async fn recover(&mut self, decided: Option<Decision<'_>>) -> Result<Recovered, SinkError> {
        let Self { markers, id, .. } = &*self;
        let fence = format!(
            "{BEGIN}; insert into {markers} as marker (writer, generation) values ({id}, 1)
            on conflict (writer) do update set generation = marker.generation + 1 returning generation, token; commit"
        );
        let marker = self.client.row(fence).await?;
        let marker = marker.ok_or_else(|| SinkError::unusable("its marker was not stored"))?;
        self.generation = marker.parsed(0).unwrap_or_default();
        Ok(match decided {
            Some(decision) if marker.parsed(1) == Some(decision.token) => Recovered::Committed,
            _ => Recovered::Discarded,
        })
    }

    async fn begin(&mut self, _token: Uuid) -> Result<(), SinkError> {
        Ok(self.client.run(BEGIN).await?)
    }

    async fn pre_commit(&mut self, _token: Uuid) -> Result<String, SinkError> {
        self.client.run("set constraints all immediate").await?;
        Ok(String::new())
    }

    async fn commit(&mut self, decision: Decision<'_>) -> Result<(), SinkError> {
        let Self {
            markers,
            id,
            generation,
            ..
        } = &*self;
        let token = decision.token;
        let mark = format!(
            "update {markers} set token = '{token}' where writer = {id} and generation = {generation} returning 1"
        );
        if self.client.row(mark).await?.is_none() {
            self.client.run("rollback").await?;
            return Err(SinkError::unavailable(
                "another writer has taken this one's place",
            ));
        }
        Ok(self.client.run("commit").await?)
    }

    async fn abort(&mut self, _token: Uuid) -> Result<(), SinkError> {
        Ok(self.client.run("rollback").await?)
    }
}
