//! A connection that sends SQL as text, and gets every value back as text.
//!
//! Replication gives values in that same form, so one reader serves both. Names and values enter a
//! statement only through [`name`] and [`literal`].

use std::str::FromStr;
use std::time::Duration;

use flowx_connect::SqlFault;
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, Row as _};

use crate::{PgError, Session, Target};

/// How long a server may say nothing before it counts as down.
pub(crate) const PATIENCE: Duration = Duration::from_secs(600);
const CONNECT_WITHIN: Duration = Duration::from_secs(15);

pub(crate) struct Client {
    pub session: Session,
}

pub(crate) struct Row(PgRow);

pub(crate) struct Rows<'a>(BoxStream<'a, Result<PgRow, sqlx::Error>>);

pub(crate) fn name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(crate) fn names<T: AsRef<str>>(all: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(all.into_iter().map(|one| name(one.as_ref()))).join(", ")
}

/// This form means the same whatever `standard_conforming_strings` is.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

pub(crate) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, impl Into<PgError>>>,
) -> Result<T, PgError> {
    match tokio::time::timeout(limit, call).await {
        Ok(answer) => answer.map_err(Into::into),
        Err(_) => Err(PgError::new(
            SqlFault::Outage,
            format_args!("no answer in {limit:?}"),
        )),
    }
}

impl Client {
    pub async fn open(target: &Target) -> Result<Self, PgError> {
        let session = within(CONNECT_WITHIN, target.open()).await?;
        Ok(Self { session })
    }

    /// Runs one or more statements, and gives their rows as they come.
    pub fn stream(&mut self, statements: String) -> Rows<'_> {
        Rows(
            self.session
                .connection
                .fetch(sqlx::raw_sql(AssertSqlSafe(statements))),
        )
    }

    pub async fn rows(&mut self, statements: impl Into<String>) -> Result<Vec<Row>, PgError> {
        let mut stream = self.stream(statements.into());
        let mut rows = Vec::new();
        while let Some(row) = stream.next().await? {
            rows.push(row);
        }
        Ok(rows)
    }

    /// The last row, if there is any.
    pub async fn row(&mut self, statements: impl Into<String>) -> Result<Option<Row>, PgError> {
        Ok(self.rows(statements).await?.pop())
    }

    /// The first value of the last row, unless that is null or there is no row.
    pub async fn value<T: FromStr>(
        &mut self,
        statements: impl Into<String>,
    ) -> Result<Option<T>, PgError> {
        Ok(self.row(statements).await?.and_then(|row| row.parsed(0)))
    }

    pub async fn run(&mut self, statements: impl Into<String>) -> Result<(), PgError> {
        self.rows(statements).await.map(drop)
    }
}

impl Rows<'_> {
    pub async fn next(&mut self) -> Result<Option<Row>, PgError> {
        Ok(within(PATIENCE, self.0.try_next()).await?.map(Row))
    }
}

impl Row {
    /// `None` for null.
    pub fn get(&self, index: usize) -> Option<&str> {
        self.0.try_get_unchecked(index).ok().flatten()
    }

    pub fn text(&self, index: usize) -> String {
        self.get(index).unwrap_or_default().to_owned()
    }

    pub fn is_true(&self, index: usize) -> bool {
        self.get(index) == Some("t")
    }

    pub fn parsed<T: FromStr>(&self, index: usize) -> Option<T> {
        self.get(index)?.parse().ok()
    }
}
