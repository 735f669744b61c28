//! The journal in a SQLite file, in tables whose names begin with `flowx_`.

mod connection;

use std::any::TypeId;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, SqliteConnection};

use super::sql::{Connection, Dialect, SCHEMAS, SqlFault};
use crate::store::{Fence, ShareId};
use crate::{Code, Database, Error, SqlError};

impl Database {
    /// A SQLite file, which is created with its directory if need be.
    ///
    /// SQLite has one writer, so a slow transactional step holds up everything else that uses the file.
    pub async fn sqlite(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let origin = format!("the journal {}", path.display());
        if let Some(directory) = path.parent() {
            std::fs::create_dir_all(directory).map_err(|error| {
                Error::new(
                    Code::Config,
                    format_args!("{origin}: {error}; choose a directory that can be written"),
                )
            })?;
        }
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(Duration::from_secs(10))
            .disable_statement_logging();
        Self::open(Sqlite(options), &origin).await
    }
}

struct Sqlite(SqliteConnectOptions);

impl crate::Admin {
    /// What [`migrate`](Self::migrate) runs on SQLite, as one script.
    pub fn sqlite_script() -> String {
        let dialect = Sqlite(SqliteConnectOptions::new());
        spell(&dialect.serialised(&dialect.schema())) + ";\n"
    }
}

fn spell(statement: &str) -> String {
    statement
        .replace("flowx.", "flowx_")
        .replace("{now}", "cast(unixepoch('subsec') * 1000000 as integer)")
        .replace("{find}", "instr")
}

#[async_trait]
impl Dialect for Sqlite {
    fn name(&self) -> &'static str {
        "SQLite"
    }

    fn native(&self) -> TypeId {
        TypeId::of::<SqliteConnection>()
    }

    fn is_exclusive(&self) -> bool {
        true
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, SqlError> {
        Ok(Box::new(connection::connect(&self.0).await?))
    }

    fn spell(&self, statement: &str) -> String {
        spell(statement)
    }

    fn serialised(&self, statements: &str) -> String {
        format!("begin immediate; {statements}\n; commit")
    }

    fn find_migrations(&self) -> &'static str {
        "select 1 from sqlite_schema where name = 'flowx_migration'"
    }

    fn schema(&self) -> String {
        let typed = SCHEMAS
            .concat()
            .replace("{serial}", "integer primary key autoincrement")
            .replace("{uuid}", "blob")
            .replace("{bytes}", "blob");
        // Indexes share one namespace with the application's.
        typed.replace("index if not exists ", "index if not exists flowx_")
    }

    fn begin(&self) -> &'static str {
        "begin immediate"
    }

    /// The write lock is the fence: no takeover can commit while it is held.
    fn begin_fenced(
        &self,
        Fence {
            share: ShareId {
                subscription,
                number,
            },
            token,
            holder,
        }: Fence,
    ) -> String {
        let holder = holder.simple();
        format!(
            "begin immediate; savepoint flowx_open;
             select 1 from flowx.lease where subscription = {subscription} and share = {number} and token = {token} and holder = x'{holder}'"
        )
    }

    fn probe(&self) -> Option<&'static str> {
        None
    }

    fn may_change_settings(&self, statement: &str) -> bool {
        statement
            .as_bytes()
            .windows("pragma".len())
            .any(|word| word.eq_ignore_ascii_case(b"pragma"))
    }

    /// These are the pragmas that can change inside a transaction, and that change what a statement does.
    fn reset_settings(&self) -> String {
        let pragmas = [
            "query_only",
            "ignore_check_constraints",
            "recursive_triggers",
            "case_sensitive_like",
            "reverse_unordered_selects",
        ];
        pragmas
            .map(|pragma| format!("pragma {pragma} = off;"))
            .concat()
    }

    /// The savepoint is gone if an error has rolled the whole transaction back.
    fn check_step(&self) -> &'static str {
        "release flowx_open; savepoint flowx_open;"
    }

    fn fault_of(&self, error: &dyn sqlx::error::DatabaseError) -> SqlFault {
        connection::fault_of(error)
    }

    fn evict(&self, _: ShareId, _: i64) -> Option<String> {
        None
    }

    fn skip_locked(&self) -> &'static str {
        ""
    }

    fn settings(&self) -> &'static str {
        "select 'version', sqlite_version()"
    }

    fn grants(&self, _: &str) -> Result<String, &'static str> {
        Err("SQLite has no roles; let the host's user write the journal's directory instead")
    }

    fn lacking_privileges(&self) -> Option<String> {
        None
    }
}
