//! A table as a feed, polled by a column that rises.
//!
//! Transactions commit in another order than that in which they drew their values. So each round notes the
//! highest value, waits for the transactions that are then open, and only then reads up to that value.

use std::time::Duration;

use async_trait::async_trait;
use flowx::Delivery;
use flowx_connect::SourceError;
use flowx_connect::feed::{Feed, FeedTraits, Tap};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Postgres;
use super::catalog::{Family, Table};
use super::client::{Client, literal, name, names};
use super::reading::{Member, Object, wanted_columns};
use super::transactions::{Open, outlast, outlast_those_from};

const NOTE: &str = "cursor";
const PAGE_ROWS: usize = 2_000;
/// A transaction has its time a moment before others can see that it is open, and a column may round that time.
const CLOCK_MARGIN: Duration = Duration::from_secs(1);

/// Gives each row of a table once, in order of a column that is filled from a sequence or from `now()`.
///
/// It misses no row whose transaction commits late. [`Postgres::poll`] makes one.
#[derive(Debug, Clone)]
pub struct TableFeed {
    postgres: Postgres,
    table: String,
    column: String,
    every: Duration,
}

impl TableFeed {
    pub(super) fn new(postgres: Postgres, table: String, column: String) -> Self {
        Self {
            postgres,
            table,
            column,
            every: Duration::from_secs(1),
        }
    }

    /// How long to pause after each look at the table. The default is a second.
    pub fn every(mut self, pause: Duration) -> Self {
        self.every = pause;
        self
    }
}

#[async_trait]
impl Feed for TableFeed {
    fn traits(&self) -> FeedTraits {
        FeedTraits::with_history("a polled PostgreSQL table", Delivery::ExactlyOnce)
    }

    async fn run(&self, tap: &mut Tap) -> Result<(), SourceError> {
        let mut polling = Polling::start(self, tap).await?;
        loop {
            tap.commit().await?;
            polling.round(tap).await?;
            tap.caught_up().await?;
            sleep(self.every).await;
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Cursor {
    table: String,
    column: String,
    /// Every row up to this value has been given.
    after: Option<String>,
}

struct Polling {
    client: Client,
    cursor: Cursor,
    /// The table, its rising column, and the columns that the record uses, in SQL.
    table: String,
    column: String,
    selected: String,
    members: Vec<Member>,
    is_time: bool,
    /// The oid of the sequence that fills the column.
    sequence: Option<u32>,
}

/// Whether the column holds times. It fails unless it is one that can rise.
fn check_column(table: &Table, column: &str) -> Result<bool, SourceError> {
    let problem = match table.column(column) {
        None => "is no column of the table",
        Some(found)
            if found.of.is_array
                || !matches!(found.of.family, Family::Integer | Family::Timestamp) =>
        {
            "must be an integer or a timestamp"
        }
        Some(found) if table.is_stored && !found.is_required => {
            "must be `not null`, since a row without it would never be read"
        }
        Some(found) => return Ok(found.of.family == Family::Timestamp),
    };
    Err(SourceError::unusable(format_args!(
        "`{column}`, by which {} is polled, {problem}",
        table.qualified
    )))
}

async fn find_sequence(
    client: &mut Client,
    table: &Table,
    column: &str,
) -> Result<Option<u32>, SourceError> {
    let query = format!(
        "select seqrelid, seqcache = 1 and seqincrement > 0 and not seqcycle from pg_catalog.pg_sequence
        where seqrelid = pg_catalog.pg_get_serial_sequence({0}, {1})::regclass or seqrelid in (
            select d.refobjid from pg_catalog.pg_depend d join pg_catalog.pg_attrdef e on e.oid = d.objid
            join pg_catalog.pg_attribute a on a.attrelid = e.adrelid and a.attnum = e.adnum
            where d.classid = 'pg_catalog.pg_attrdef'::regclass and a.attrelid = {2} and a.attname = {1}
        )",
        literal(&table.qualified),
        literal(column),
        table.oid
    );
    match client.row(query).await? {
        Some(sequence) if !sequence.is_true(1) => Err(SourceError::unusable(format_args!(
            "the values of `{column}` do not always rise; give its sequence `cache 1`, a positive increment and `no cycle`"
        ))),
        sequence => Ok(sequence.and_then(|sequence| sequence.parsed(0))),
    }
}

impl Polling {
    async fn start(feed: &TableFeed, tap: &mut Tap) -> Result<Self, SourceError> {
        let mut client = feed.postgres.client().await?;
        if client.session.is_standby {
            return Err(SourceError::unavailable(
                "the server is a standby, which cannot tell what transactions are open; connect to the primary",
            ));
        }
        let table = Table::get(&mut client, &feed.table).await?;
        let is_time = check_column(&table, &feed.column)?;
        let wanted = wanted_columns(&table, tap.record())?;
        let mut cursor = Cursor {
            table: table.qualified.clone(),
            column: feed.column.clone(),
            after: None,
        };
        match tap.note::<Cursor>(NOTE)? {
            Some(stored) if stored.table == cursor.table && stored.column == cursor.column => {
                cursor = stored
            }
            Some(stored) if !tap.accepts_loss() => {
                return Err(SourceError::lost(format_args!(
                    "it has polled {} by `{}` until now; accepting that reads all of {}",
                    stored.table, stored.column, cursor.table
                )));
            }
            _ => {}
        }
        let rising = [feed.column.as_str()].into_iter();
        Ok(Self {
            sequence: find_sequence(&mut client, &table, &feed.column).await?,
            client,
            cursor,
            column: name(&feed.column),
            selected: names(rising.chain(wanted.iter().map(|column| &*column.name))),
            members: wanted
                .iter()
                .map(|column| {
                    Member::new(&column.name, &column.of, tap.record().column(&column.name))
                })
                .collect(),
            is_time,
            table: table.qualified,
        })
    }

    /// The rows that have not been given, in SQL.
    fn unread(&self) -> String {
        let Self { table, column, .. } = self;
        match &self.cursor.after {
            Some(after) => format!("{table} where {column} > {}", literal(after)),
            None => format!("{table} where true"),
        }
    }

    async fn round(&mut self, tap: &mut Tap) -> Result<(), SourceError> {
        let column = &self.column;
        // A row from the future must not move the cursor past those that are still to come.
        let not_ahead = if self.is_time {
            format!("and {column} <= now()")
        } else {
            String::new()
        };
        let highest = format!("select max({column}) from {} {not_ahead}", self.unread());
        let Some(highest) = self.client.value::<String>(highest).await? else {
            return self.check_sequence(tap).await;
        };
        if self.is_time {
            sleep(CLOCK_MARGIN).await;
            // `now()` is the time at which a transaction began, however much later it writes.
            outlast(&mut self.client, Open::All).await?;
            outlast_those_from(&mut self.client, &highest).await?;
        } else {
            outlast(&mut self.client, Open::Writing).await?;
        }
        while self.read_page(&highest, tap).await? {}
        Ok(())
    }

    /// Gives the next rows up to `highest`, and returns whether there were any. Rows with one value are never parted.
    async fn read_page(&mut self, highest: &str, tap: &mut Tap) -> Result<bool, SourceError> {
        let Self {
            column, selected, ..
        } = &*self;
        let page = format!(
            "select {selected} from {} and {column} <= {} order by 1 fetch first {PAGE_ROWS} rows with ties",
            self.unread(),
            literal(highest)
        );
        let mut rows = self.client.stream(page);
        let mut last = None;
        while let Some(row) = rows.next().await? {
            let values = self.members.iter().zip((1..).map(|place| row.get(place)));
            let json = Object::of(values).finish();
            tap.push(json.as_bytes()).await?;
            last = Some(row);
        }
        let Some(last) = last else { return Ok(false) };
        self.cursor.after = Some(last.text(0));
        tap.set_note(NOTE, &self.cursor)?;
        tap.commit().await.map(|()| true)
    }

    /// After `truncate … restart identity` or a restore, new rows would have values that the cursor has passed.
    async fn check_sequence(&mut self, tap: &mut Tap) -> Result<(), SourceError> {
        let (Some(sequence), Some(after)) = (self.sequence, &self.cursor.after) else {
            return Ok(());
        };
        let Self { table, column, .. } = &*self;
        let after = literal(after);
        let has_gone_back = format!(
            "select case when pg_catalog.has_sequence_privilege({sequence}, 'select, usage')
                then pg_catalog.pg_sequence_last_value({sequence}) < {after}
                and not exists (select 1 from {table} where {column} >= {after}) end"
        );
        if !self
            .client
            .row(has_gone_back)
            .await?
            .is_some_and(|row| row.is_true(0))
        {
            return Ok(());
        } else if !tap.accepts_loss() {
            return Err(SourceError::lost(format_args!(
                "the sequence of {} has gone back behind the rows that were read; accepting that reads all of the table",
                self.table
            )));
        }
        self.cursor.after = None;
        tap.set_note(NOTE, &self.cursor)?;
        Box::pin(self.round(tap)).await
    }
}
