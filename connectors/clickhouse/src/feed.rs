//! A table as a feed: all of it at once, or polled by a column.

use std::borrow::Cow;
use std::time::Duration;

use async_trait::async_trait;
use flowx::Delivery;
use flowx_connect::SourceError;
use flowx_connect::feed::{Feed, FeedTraits, MAX_RECORD_BYTES, Tap};
use flowx_connect::http_client::root_cause;
use flowx_connect::rows::{Mismatches, RowType};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::ClickHouse;
use crate::client::{literal, name, of_reading, table_name};
use crate::columns::{TableColumn, describe};
use crate::types::Type;

const NOTE: &str = "cursor";
const PAGE_ROWS: usize = 50_000;
const READ_SETTINGS: [(&str, &str); 6] = [
    ("date_time_output_format", "iso"),
    ("output_format_json_quote_64bit_integers", "0"),
    ("output_format_json_quote_denormals", "0"),
    ("output_format_json_named_tuples_as_objects", "1"),
    ("output_format_json_array_of_rows", "0"),
    ("output_format_decimal_trailing_zeros", "1"),
];

/// Gives a table's rows. [`ClickHouse::snapshot`] and [`ClickHouse::poll`] make one.
#[derive(Debug, Clone)]
pub struct ClickHouseFeed {
    server: ClickHouse,
    table: String,
    /// `None` for a snapshot.
    rising: Option<String>,
    every: Duration,
}

#[derive(Serialize, Deserialize)]
struct Cursor {
    table: String,
    rising: Option<String>,
    /// The last value that was read. For a snapshot, it is empty once that has been taken.
    after: Option<String>,
}

/// The last row of a page, with the value of the rising column under a name of the feed's own.
#[derive(Deserialize)]
struct Marked {
    #[serde(rename = "$cursor")]
    cursor: String,
}

/// A row as the record's type expects it. The cursor is its last member, if it has one.
fn without_cursor(row: &[u8]) -> Cow<'_, [u8]> {
    match memchr::memmem::rfind(row, br#","$cursor":""#) {
        Some(at) => [&row[..at], b"}"].concat().into(),
        None => row.into(),
    }
}

/// How a value of the rising column is written as text, and read back without a change.
struct Rising {
    column: String,
    as_text: String,
    from_text: fn(&str, &str) -> String,
    declared: String,
}

impl Rising {
    fn of(columns: &[TableColumn], wanted: &str) -> Result<Self, SourceError> {
        let found = columns.iter().find(|column| column.name == wanted);
        let found = found.filter(|column| !Type::parse(&column.declared).is_nullable);
        let found = found.ok_or_else(|| {
            SourceError::unusable(format_args!(
                "`{wanted}`, by which it is polled, must be a column that is not Nullable"
            ))
        })?;
        let column = name(wanted);
        // A local time may come twice, so times go by UTC.
        let is_time = Type::parse(&found.declared).name.starts_with("DateTime");
        Ok(Self {
            as_text: if is_time {
                format!("toString({column}, 'UTC')")
            } else {
                format!("toString({column})")
            },
            from_text: if is_time {
                |text, _| format!("toDateTime64({}, 9, 'UTC')", literal(text))
            } else {
                |text, declared| format!("CAST({}, {})", literal(text), literal(declared))
            },
            column,
            declared: found.declared.clone(),
        })
    }
}

impl ClickHouseFeed {
    pub(crate) fn new(server: ClickHouse, table: String, rising: Option<String>) -> Self {
        Self {
            server,
            table,
            rising,
            every: Duration::from_secs(1),
        }
    }

    /// How long a polled table is left alone after each look. The default is a second.
    pub fn every(mut self, pause: Duration) -> Self {
        self.every = pause;
        self
    }

    /// The columns that the record uses, in SQL. It fails if the two do not fit.
    fn selected(&self, columns: &[TableColumn], record: &RowType) -> Result<String, SourceError> {
        let mut mismatches = Mismatches::default();
        mismatches.add_lacking(record, |name| {
            columns.iter().any(|column| column.name == name)
        });
        for column in columns {
            if let Some(field) = record.column(&column.name)
                && !Type::parse(&column.declared).can_read(&field.kind)
            {
                mismatches.add_unreadable(field, &column.declared);
            }
        }
        mismatches
            .check(format_args!("the table {}", table_name(&self.table)))
            .map_err(SourceError::unusable)?;
        let wanted = columns
            .iter()
            .filter(|column| record.wants(&column.name) && column.default_type != "EPHEMERAL");
        Ok(Vec::from_iter(wanted.map(|column| name(&column.name))).join(", "))
    }

    fn cursor(&self, tap: &Tap) -> Result<Cursor, SourceError> {
        match tap.note::<Cursor>(NOTE)? {
            Some(stored) if stored.table == self.table && stored.rising == self.rising => {
                Ok(stored)
            }
            Some(stored) if !tap.accepts_loss() => Err(SourceError::lost(format_args!(
                "it has read {} in another way until now; accepting that reads all of {}",
                table_name(&stored.table),
                table_name(&self.table)
            ))),
            _ => Ok(Cursor {
                table: self.table.clone(),
                rising: self.rising.clone(),
                after: None,
            }),
        }
    }

    /// Pushes each row of a query, and returns the last.
    async fn push_rows(&self, query: &str, tap: &mut Tap) -> Result<Option<Vec<u8>>, SourceError> {
        let answer = self
            .server
            .0
            .send(format!("{query} FORMAT JSONEachRow"), &READ_SETTINGS)
            .await;
        let mut answer = answer.map_err(of_reading)?;
        let mut line = Vec::new();
        let mut last = None;
        while let Some(chunk) = answer
            .chunk()
            .await
            .map_err(|error| SourceError::unavailable(root_cause(error)))?
        {
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                // Beyond the limit, a record is only kept in part for the side output.
                if line.len() <= MAX_RECORD_BYTES {
                    line.extend_from_slice(piece);
                }
                if piece.ends_with(b"\n") {
                    tap.push(&without_cursor(line.trim_ascii_end())).await?;
                    last = Some(std::mem::take(&mut line));
                }
            }
        }
        if line.is_empty() {
            Ok(last)
        } else {
            Err(SourceError::unavailable(
                "the server's answer was cut short",
            ))
        }
    }

    async fn poll(
        &self,
        selected: &str,
        rising: Rising,
        mut cursor: Cursor,
        tap: &mut Tap,
    ) -> Result<(), SourceError> {
        let Rising {
            column,
            as_text,
            from_text,
            declared,
        } = rising;
        let table = table_name(&self.table);
        loop {
            let unread = cursor.after.as_ref().map_or("1".to_owned(), |after| {
                format!("{column} > {}", from_text(after, &declared))
            });
            let page = format!(
                "SELECT {selected}, {as_text} AS `$cursor` FROM {table} WHERE {unread} ORDER BY {column} LIMIT {PAGE_ROWS} WITH TIES"
            );
            let Some(last) = self.push_rows(&page, tap).await? else {
                tap.caught_up().await?;
                sleep(self.every).await;
                tap.commit().await?;
                continue;
            };
            let last: Marked = serde_json::from_slice(&last).map_err(|_| {
                SourceError::unusable("a page's last row is over 64 MiB, or is no JSON")
            })?;
            cursor.after = Some(last.cursor);
            tap.set_note(NOTE, &cursor)?;
            tap.commit().await?;
        }
    }
}

#[async_trait]
impl Feed for ClickHouseFeed {
    fn traits(&self) -> FeedTraits {
        if self.rising.is_some() {
            return FeedTraits::with_history("a polled ClickHouse table", Delivery::BestEffort);
        }
        let mut traits =
            FeedTraits::with_history("a snapshot of a ClickHouse table", Delivery::ExactlyOnce);
        traits.is_finite = true;
        traits
    }

    async fn run(&self, tap: &mut Tap) -> Result<(), SourceError> {
        let mut cursor = self.cursor(tap)?;
        if self.rising.is_none() && cursor.after.is_some() {
            return Ok(());
        }
        let columns = describe(&self.server.0, &self.table).await?;
        let selected = self.selected(&columns, tap.record())?;
        if let Some(rising) = &self.rising {
            return self
                .poll(&selected, Rising::of(&columns, rising)?, cursor, tap)
                .await;
        }
        let time = tap
            .record()
            .time_column()
            .filter(|time| columns.iter().any(|column| column.name == *time));
        let order = time.map_or(String::new(), |time| format!("ORDER BY {}", name(time)));
        // One commit has it all, since no later query would see the same rows.
        self.push_rows(
            &format!("SELECT {selected} FROM {} {order}", table_name(&self.table)),
            tap,
        )
        .await?;
        cursor.after = Some(String::new());
        tap.set_note(NOTE, &cursor)
    }
}
