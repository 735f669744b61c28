//! The table, the publication and the slot: checks them, makes them, and notices when one has changed.

use flowx_connect::SourceError;
use flowx_connect::feed::Tap;

use super::{CHANGE, ChangeFeed, NOTE, Position, SLOT_PREFIX, Slot, snapshot};
use crate::PgError;
use crate::tables::catalog::Table;
use crate::tables::client::{Client, literal, name};
use crate::tables::reading::wanted_columns;

/// A place of the log is a count of bytes, and subtracting this gives it as a number.
pub(super) const LOG_START: &str = "'0/0'::pg_lsn";
pub(super) const HELD_BYTES: &str = "greatest(pg_catalog.pg_current_wal_lsn() - restart_lsn, 0)";

pub(super) struct Setup<'a> {
    pub feed: &'a ChangeFeed,
    pub client: Client,
    pub table: Table,
    pub slot: String,
    pub publication: String,
}

/// What the server says of a sound slot.
pub(super) struct Measure {
    pub held_bytes: u64,
    /// The end of the log.
    pub flushed: u64,
}

pub(super) async fn drop_own(client: &mut Client, slot: &str) -> Result<(), PgError> {
    let drop = "select pg_catalog.pg_drop_replication_slot(slot_name) from pg_catalog.pg_replication_slots";
    client
        .run(format!("{drop} where slot_name = {}", literal(slot)))
        .await?;
    client
        .run(format!("drop publication if exists {}", name(slot)))
        .await
}

impl<'a> Setup<'a> {
    /// Refuses a server, a table or a record that would not give right records.
    pub async fn check(feed: &'a ChangeFeed, tap: &Tap) -> Result<Self, SourceError> {
        let mut client = feed.postgres.client().await?;
        if client.session.is_standby {
            return Err(SourceError::unavailable(
                "the server is a standby; connect to the primary",
            ));
        } else if client.value::<String>("show wal_level").await?.as_deref() != Some("logical") {
            return Err(SourceError::unusable(
                "the server's `wal_level` must be `logical`; set that, and restart it",
            ));
        }
        let mut table = Table::get(&mut client, &feed.table).await?;
        // The server does not replicate these.
        table.columns.retain(|column| !column.is_computed);
        wanted_columns(&table, tap.record())?;
        let slot = format!("{SLOT_PREFIX}{}", tap.id());
        let mut setup = Self {
            feed,
            client,
            table,
            publication: feed.publication.clone().unwrap_or(slot.clone()),
            slot,
        };
        if !feed.is_inserts_only {
            setup.check_changes(tap).await?;
        }
        Ok(setup)
    }

    async fn check_changes(&mut self, tap: &Tap) -> Result<(), SourceError> {
        if !tap.record().wants(CHANGE) {
            return Err(SourceError::unusable(
                "the record could not tell a deleted row from a new one; give it a field that is read from `$change`, or give the feed the option `inserts_only`",
            ));
        }
        let oid = self.table.oid;
        let partial = format!(
            "select oid::regclass from pg_catalog.pg_class where relreplident <> 'f'
            and (oid = {oid} or oid in (select relid from pg_catalog.pg_partition_tree({oid})))"
        );
        match self.client.value::<String>(partial).await? {
            None => Ok(()),
            Some(table) => Err(SourceError::unusable(format_args!(
                "the server would send only a part of a changed or deleted row; run `alter table {table} replica identity full`, or give the feed the option `inserts_only`"
            ))),
        }
    }

    /// Whether the publication has all that the feed is to give, as an expression.
    fn is_published(&self) -> String {
        let changes = if self.feed.is_inserts_only {
            ""
        } else {
            "and p.pubupdate and p.pubdelete and p.pubtruncate"
        };
        let oid = self.table.oid;
        // A filter and a list of columns are known only from version 15 on, so they are looked up by name.
        format!(
            "exists (select 1 from pg_catalog.pg_publication p, pg_catalog.pg_get_publication_tables(p.pubname::text) t
                where p.pubname = {} and t.relid = {oid} and p.pubinsert {changes} and not exists (
                    select 1 from pg_catalog.pg_publication_rel r where r.prpubid = p.oid and r.prrelid = {oid}
                    and coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') is not null
                )) and pg_catalog.to_regclass({}) = {oid}",
            literal(&self.publication),
            literal(&self.table.qualified)
        )
    }

    async fn publish(&mut self) -> Result<(), SourceError> {
        if self.feed.publication.is_none() {
            // A table with no replica identity refuses updates and deletes once a publication has those.
            let published = if self.feed.is_inserts_only {
                "insert"
            } else {
                "insert, update, delete, truncate"
            };
            let create = format!(
                "create publication {} for table only {} with (publish = '{published}', publish_via_partition_root = true)",
                name(&self.publication),
                self.table.qualified
            );
            self.client.run(create).await?;
        }
        let is_published = self
            .client
            .row(format!("select {}", self.is_published()))
            .await?;
        if is_published.is_some_and(|row| row.is_true(0)) {
            return Ok(());
        }
        Err(SourceError::unusable(format_args!(
            "the publication `{}` does not publish each change of {}, with every column",
            self.publication, self.table.qualified
        )))
    }

    /// Makes a new slot, and commits where it begins, with the table's rows if they are wanted.
    pub async fn begin(
        &mut self,
        tap: &mut Tap,
        takes_snapshot: bool,
    ) -> Result<Position, SourceError> {
        // First, so that `flowx retire` knows of the slot whatever happens next.
        tap.hold(Slot::hold(&self.slot, 0));
        tap.commit().await?;
        drop_own(&mut self.client, &self.slot).await?;
        self.publish().await?;
        let create = format!(
            "select lsn - {LOG_START} from pg_catalog.pg_create_logical_replication_slot({}, 'pgoutput')",
            literal(&self.slot)
        );
        let mut position = Position {
            table: self.table.oid,
            lsn: self.client.value(create).await?.unwrap_or_default(),
            snapshot: None,
        };
        if takes_snapshot {
            position.snapshot =
                Some(snapshot::push_rows(&mut self.client, &self.table, tap).await?);
        }
        tap.set_note(NOTE, &position)?;
        tap.commit().await.map(|()| position)
    }

    /// The inner error is a loss: the slot no longer has every change after this position.
    pub async fn measure(
        &mut self,
        position: &Position,
    ) -> Result<Result<Measure, SourceError>, SourceError> {
        let Self { slot, table, .. } = &*self;
        let query = format!(
            "select {HELD_BYTES}, pg_catalog.pg_current_wal_flush_lsn() - {LOG_START}, wal_status = 'lost',
                confirmed_flush_lsn - {LOG_START} > {}, {}
            from pg_catalog.pg_replication_slots where slot_name = {}",
            position.lsn,
            self.is_published(),
            literal(slot)
        );
        let is_same_table = position.table == table.oid;
        let cause = match self.client.row(query).await? {
            None => "is gone, as after a failover or a restore",
            Some(row) if row.is_true(2) => "has lost its log, as under `max_slot_wal_keep_size`",
            Some(row) if row.is_true(3) => "is ahead of the journal, which has gone back",
            Some(row) if !row.is_true(4) || !is_same_table => {
                "no longer gets the table's changes, as that or its publication has been replaced"
            }
            Some(row) => {
                return Ok(Ok(Measure {
                    held_bytes: row.parsed(0).unwrap_or_default(),
                    flushed: row.parsed(1).unwrap_or_default(),
                }));
            }
        };
        Ok(Err(SourceError::lost(format_args!(
            "the replication slot `{}` {cause}; accepting that goes on from now, and `flowx reset` takes a new snapshot",
            self.slot
        ))))
    }
}
