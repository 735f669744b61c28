//! The journal in PostgreSQL, in the schema `flowx`.

mod append;
mod cells;
mod connection;
mod plain;
mod privileges;
mod rejected;

use std::any::TypeId;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use flowx_postgres::Target;
use sqlx::PgConnection;

use super::sql::{Connection, Dialect, SCHEMAS, SqlFault};
use crate::sql::admin::refused;
use crate::store::{Fence, ShareId};
use crate::{Admin, Database, Error, SqlError};

const NOW: &str = "(extract(epoch from statement_timestamp()) * 1000000)::bigint";
/// The advisory lock under which nodes change the schema: "flowx" in ASCII.
const SCHEMA_LOCK: i64 = 0x66_6c_6f_77_78;

impl Database {
    /// A PostgreSQL database, by a URL, by `host=… port=…` or by `Host=…;Port=…;Username=…;Password=…`.
    ///
    /// A connection string that does not parse or authenticate is an error; a server that is down is not.
    pub async fn postgres(connection: &str) -> Result<Self, Error> {
        Self::postgres_as("the PostgreSQL connection", connection).await
    }

    /// The same, with errors that name the connection string `origin`.
    #[doc(hidden)]
    pub async fn postgres_as(origin: &str, connection: &str) -> Result<Self, Error> {
        Self::open(Postgres::at(Target::parse(origin, connection)?), origin).await
    }
}

struct Postgres {
    target: Target,
    watches_client: AtomicBool,
    encoding_warning: Once,
}

impl Admin {
    /// What [`migrate`](Self::migrate) runs on PostgreSQL as one script, with the [`grant`](Self::grant) to a role.
    pub fn postgres_script(role: Option<&str>) -> Result<String, Error> {
        let dialect = Postgres::at(Target::nowhere());
        let grants = role.map(privileges::grants).transpose().map_err(refused)?;
        Ok(format!(
            "begin;\n{};\n{}commit;\n",
            dialect.spell(&dialect.serialised(&dialect.schema())),
            grants.unwrap_or_default()
        ))
    }
}

/// The two halves of the advisory lock that every transaction under a token shares.
fn lock_of(share: ShareId, token: i64) -> (i64, i64) {
    let share =
        share.subscription * 2 * i64::from(flowx_spec::MAX_PARTITIONS) + i64::from(share.number);
    ((0x666c_0000 + share) & 0x7fff_ffff, token & 0x7fff_ffff)
}

impl Postgres {
    fn at(target: Target) -> Self {
        Self {
            target,
            watches_client: AtomicBool::new(false),
            encoding_warning: Once::new(),
        }
    }

    fn watch_client(&self) -> &'static str {
        if self.watches_client.load(Ordering::Relaxed) {
            connection::WATCH_CLIENT
        } else {
            ""
        }
    }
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
        let (connection, watches_client) =
            connection::connect(&self.target, &self.encoding_warning).await?;
        self.watches_client.store(watches_client, Ordering::Relaxed);
        Ok(Box::new(connection))
    }

    fn spell(&self, statement: &str) -> String {
        statement
            .replace("{now}", NOW)
            .replace("{find}", "pg_catalog.position")
    }

    /// One simple query is one transaction, which a frozen client cannot hold open.
    /// Under a stricter isolation, it would not see what another node made while it waited for the lock.
    fn serialised(&self, statements: &str) -> String {
        format!(
            "set transaction isolation level read committed; set local client_min_messages = warning; select pg_advisory_xact_lock({SCHEMA_LOCK}); {statements}"
        )
    }

    fn find_migrations(&self) -> &'static str {
        "select 1 from pg_catalog.pg_tables where schemaname = 'flowx' and tablename = 'migration'"
    }

    fn schema(&self) -> String {
        let [first, second] = SCHEMAS.map(|schema| {
            schema
                .replace(
                    "{serial}",
                    "bigint generated always as identity primary key",
                )
                .replace("{uuid}", "uuid")
                .replace("{bytes}", "bytea")
        });
        // `create index if not exists` would lock tables that a node which won the race is already using.
        format!(
            "do $flowx$ begin
                if not exists (select 1 from pg_catalog.pg_namespace where nspname = 'flowx') then create schema flowx; end if;
                create table if not exists flowx.migration (version bigint primary key);
                if not exists (select 1 from flowx.migration where version >= 1) then
                    {first}
                    -- Compressing a segment takes longer than writing it.
                    alter table flowx.segment alter body set storage external;
                end if;
                if not exists (select 1 from flowx.migration where version >= 2) then
                    {second}
                    alter table flowx.parcel alter body set storage external;
                    alter table flowx.bundle alter windows set storage external, alter logs set storage external;
                    -- A function keeps its plan, which a statement in the same round trip as BEGIN could not.
                    create function flowx.holds(bigint, bigint, bigint, uuid, integer, integer) returns setof boolean language plpgsql as $fence$ begin
                        perform pg_advisory_xact_lock_shared($5, $6) from flowx.lease
                            where subscription = $1 and share = $2 and token = $3 and holder = $4 for key share;
                        if found then return next true; end if;
                    end $fence$;
                end if;
            end $flowx$"
        )
    }

    fn begin(&self) -> &'static str {
        "begin isolation level read committed"
    }

    fn begin_fenced(
        &self,
        Fence {
            share,
            token,
            holder,
        }: Fence,
    ) -> String {
        let (class, object) = lock_of(share, token);
        let ShareId {
            subscription,
            number,
        } = share;
        let begin = self.begin();
        let watch = self.watch_client();
        format!(
            "{begin}; {watch} select flowx.holds({subscription}, {number}, {token}, '{holder}', {class}, {object})"
        )
    }

    /// Behind a pooler, this also gives the settings to the backend that is likely to take the next statement.
    fn probe(&self) -> Option<&'static str> {
        Some(self.watch_client())
    }

    /// Any statement may call a function or fire a trigger that does.
    fn may_change_settings(&self, _: &str) -> bool {
        true
    }

    fn is_plain(&self, statement: &str) -> bool {
        plain::is_plain(statement)
    }

    fn find_stored_code(&self) -> &'static str {
        plain::FIND_STORED_CODE
    }

    /// `reset all` leaves the role alone.
    fn reset_settings(&self) -> String {
        format!(
            "reset session authorization; reset role; reset all; {}",
            self.watch_client()
        )
    }

    /// The first fails if the step has made the transaction read-only, which would otherwise look like a standby.
    /// Nothing restores each constraint's own timing. Deferred is the one that refuses no sound step after this one.
    fn check_step(&self) -> &'static str {
        "set transaction read write; set constraints all immediate; set constraints all deferred;"
    }

    fn fault_of(&self, error: &dyn sqlx::error::DatabaseError) -> SqlFault {
        flowx_postgres::fault_of(error)
    }

    fn evict(&self, share: ShareId, token: i64) -> Option<String> {
        let (class, object) = lock_of(share, token);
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
