//! The journal in PostgreSQL, in the schema `flowx`.

mod append;
mod connect;
mod connection;
mod connection_string;
mod invalid;
mod keywords;
mod password_file;
mod privileges;
mod rejected;
mod settings;
mod tls;
mod tunnel;

use std::any::TypeId;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use sqlx::PgConnection;

use self::connect::Target;
use super::sql::{Connection, Dialect, SCHEMA, SCHEMA_VERSION};
use crate::journal::{Fence, ShareId};
use crate::{Code, Database, Error, SqlError};

const NOW: &str = "(extract(epoch from statement_timestamp()) * 1000000)::bigint";
/// The advisory lock under which nodes change the schema: "flowx" in ASCII.
const SCHEMA_LOCK: i64 = 0x66_6c_6f_77_78;

impl Database {
    /// A PostgreSQL database, by a URL or by `Host=…;Port=…;Username=…;Password=…;Database=…`.
    ///
    /// A connection string that does not parse or authenticate is an error; a server that is down is not.
    pub async fn postgres(connection: &str) -> Result<Self, Error> {
        Self::postgres_as("the PostgreSQL connection", connection).await
    }

    /// The same, with errors that name the connection string `origin`.
    #[doc(hidden)]
    pub async fn postgres_as(origin: &str, connection: &str) -> Result<Self, Error> {
        let target = Target::parse(connection)
            .map_err(|why| Error::new(Code::Config, format_args!("{origin}: {why}")))?;
        Self::open(Postgres { target, checks_client: AtomicBool::new(false) }, origin).await
    }
}

struct Postgres {
    target: Target,
    checks_client: AtomicBool,
}

/// The dialect alone, to spell statements with.
pub(super) fn unconnected() -> Box<dyn Dialect> {
    Box::new(Postgres { target: Target::nowhere(), checks_client: AtomicBool::new(false) })
}

/// The two halves of the advisory lock that every transaction under a token shares.
fn lock_of(fence: Fence) -> (i64, i64) {
    let share =
        fence.share.subscription * 2 * i64::from(flowx_spec::MAX_PARTITIONS) + i64::from(fence.share.number);
    ((0x666c_0000 + share) & 0x7fff_ffff, fence.token & 0x7fff_ffff)
}

#[async_trait]
impl Dialect for Postgres {
    fn name(&self) -> &'static str {
        "PostgreSQL"
    }

    fn native(&self) -> TypeId {
        TypeId::of::<PgConnection>()
    }

    fn is_exclusive(&self) -> bool {
        false
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, SqlError> {
        let (connection, checks_client) = connection::connect(&self.target).await?;
        self.checks_client.store(checks_client, Ordering::Relaxed);
        Ok(Box::new(connection))
    }

    fn spell(&self, statement: &str) -> String {
        statement.replace("{now}", NOW)
    }

    /// One simple query is one transaction, which a frozen client cannot hold open.
    fn serialised(&self, statements: &str) -> String {
        format!(
            "set local client_min_messages = warning; select pg_advisory_xact_lock({SCHEMA_LOCK}); {statements}"
        )
    }

    fn find_migrations(&self) -> &'static str {
        "select 1 from pg_catalog.pg_tables where schemaname = 'flowx' and tablename = 'migration'"
    }

    fn schema(&self) -> String {
        let tables = SCHEMA
            .replace("{serial}", "bigint generated always as identity primary key")
            .replace("{uuid}", "uuid")
            .replace("{bytes}", "bytea");
        // `create index if not exists` would lock tables that a node which won the race is already using.
        format!(
            "do $flowx$ begin
                if not exists (select 1 from pg_catalog.pg_namespace where nspname = 'flowx') then create schema flowx; end if;
                create table if not exists flowx.migration (version bigint primary key);
                if not exists (select 1 from flowx.migration where version >= {SCHEMA_VERSION}) then
                    {tables}
                    -- A function keeps its plan, which a statement in the same round trip as BEGIN could not.
                    create function flowx.fence(bigint, bigint, bigint, integer, integer) returns setof boolean language plpgsql as $fence$ begin
                        perform pg_advisory_xact_lock_shared($4, $5) from flowx.lease where subscription = $1 and share = $2 and token = $3 for key share;
                        if found then return next true; end if;
                    end $fence$;
                    -- Compressing a segment takes longer than writing it.
                    alter table flowx.segment alter body set storage external;
                end if;
            end $flowx$"
        )
    }

    fn begin(&self, fence: Fence) -> String {
        let ((class, object), Fence { share: ShareId { subscription, number }, token }) =
            (lock_of(fence), fence);
        let check = if self.checks_client.load(Ordering::Relaxed) { connection::CHECK_CLIENT } else { "" };
        format!(
            "begin isolation level read committed; {check} select flowx.fence({subscription}, {number}, {token}, {class}, {object})"
        )
    }

    fn evict(&self, fence: Fence) -> Option<String> {
        let (class, object) = lock_of(fence);
        Some(format!(
            "select pg_terminate_backend(pid) from pg_catalog.pg_locks where locktype = 'advisory' and classid = {class} and objid = {object} and objsubid = 2
             and database = (select oid from pg_catalog.pg_database where datname = current_database())"
        ))
    }

    fn skip_locked(&self) -> &'static str {
        "for update skip locked"
    }

    fn settings(&self) -> &'static str {
        "select name, setting from pg_catalog.pg_settings where name in ('fsync', 'synchronous_commit', 'transaction_read_only')
         union all select 'version', current_setting('server_version')
         union all select 'may_create', coalesce(
            (select has_schema_privilege(oid, 'create') from pg_catalog.pg_namespace where nspname = 'flowx'),
            has_database_privilege(current_database(), 'create'))::text"
    }

    fn grants(&self, role: &str) -> Result<String, &'static str> {
        privileges::grants(role)
    }

    fn lacking_privileges(&self) -> Option<String> {
        Some(privileges::lacking())
    }
}
