//! A table's changes as a feed, by logical replication.
//!
//! The feed has a slot and, unless it is given one, a publication, both named after its tap. Its note says
//! up to which place of the server's log the spool has the changes. The slot is told of a place only
//! after that note is committed, so a slot that is ahead of the note shows a loss.

mod messages;
mod setup;
mod snapshot;
mod stream;

use async_trait::async_trait;
use flowx::Delivery;
use flowx_connect::feed::{Feed, FeedTraits, Hold, Tap};
use flowx_connect::{Error, SourceError};
use serde::{Deserialize, Serialize};
use setup::Setup;

use crate::Postgres;
use crate::tables::client::literal;

/// The member of a record that says what happened to its row.
const CHANGE: &str = "$change";
/// The member that has the row as it was before an update.
const OLD: &str = "$old";
const NOTE: &str = "position";
const SLOT_PREFIX: &str = "flowx_";

/// Gives a table's rows as of one moment, and then each change to it, in the order of their commits.
///
/// A record has the row's columns, and `$change`: `snapshot`, `insert`, `update` or `delete`. [`Postgres::changes`] makes one.
#[derive(Debug, Clone)]
pub struct ChangeFeed {
    postgres: Postgres,
    table: String,
    publication: Option<String>,
    takes_snapshot: bool,
    is_inserts_only: bool,
}

/// How far the spool has the table's changes.
#[derive(Serialize, Deserialize)]
struct Position {
    table: u32,
    /// It has every transaction that committed before this place of the log.
    lsn: u64,
    /// Until the log has been read beyond the snapshot.
    snapshot: Option<snapshot::Seen>,
}

/// A replication slot of FlowX's.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slot {
    /// Its name.
    pub name: String,
    /// How much of the server's log it holds back.
    pub bytes: u64,
    /// Whether something reads it now.
    pub is_active: bool,
    /// Whether the server has removed log that it needed.
    pub is_lost: bool,
}

impl Slot {
    /// The `kind` of the hold that a status shows for a slot.
    pub const KIND: &str = "replication slot";

    fn hold(name: &str, bytes: u64) -> Hold {
        Hold {
            kind: Self::KIND.into(),
            name: name.into(),
            bytes,
        }
    }
}

impl Postgres {
    /// A feed of a table's rows and changes. The server needs `wal_level = logical`.
    pub fn changes(&self, table: impl Into<String>) -> ChangeFeed {
        ChangeFeed {
            postgres: self.clone(),
            table: table.into(),
            publication: None,
            takes_snapshot: true,
            is_inserts_only: false,
        }
    }

    /// The slots that FlowX has made in this database.
    pub async fn slots(&self) -> Result<Vec<Slot>, Error> {
        let query = format!(
            "select slot_name, {}, active, wal_status = 'lost' from pg_catalog.pg_replication_slots
            where database = current_database() and starts_with(slot_name, {}) order by slot_name",
            setup::HELD_BYTES,
            literal(SLOT_PREFIX)
        );
        let rows = async { self.client().await?.rows(query).await };
        let slots = rows
            .await
            .map_err(SourceError::from)?
            .into_iter()
            .map(|row| Slot {
                name: row.text(0),
                bytes: row.parsed(1).unwrap_or_default(),
                is_active: row.is_true(2),
                is_lost: row.is_true(3),
            });
        Ok(slots.collect())
    }

    /// Drops a slot that nothing reads, and the publication of the same name.
    pub async fn drop_slot(&self, name: &str) -> Result<(), Error> {
        let dropped = async { setup::drop_own(&mut self.client().await?, name).await };
        Ok(dropped.await.map_err(SourceError::from)?)
    }
}

impl ChangeFeed {
    /// Gives only new rows, so that the record needs no `$change` and the table no `replica identity full`.
    pub fn inserts_only(mut self) -> Self {
        self.is_inserts_only = true;
        self
    }

    /// Leaves out the rows that the table has when the feed first runs.
    pub fn without_snapshot(mut self) -> Self {
        self.takes_snapshot = false;
        self
    }

    /// Uses a publication that has the table, for a role that may not create one.
    pub fn publication(mut self, name: impl Into<String>) -> Self {
        self.publication = Some(name.into());
        self
    }
}

#[async_trait]
impl Feed for ChangeFeed {
    fn traits(&self) -> FeedTraits {
        let mut traits =
            FeedTraits::live("PostgreSQL's logical replication", Delivery::ExactlyOnce);
        traits.has_history = self.takes_snapshot;
        traits
    }

    async fn run(&self, tap: &mut Tap) -> Result<(), SourceError> {
        let mut setup = Setup::check(self, tap).await?;
        let position = match tap.note::<Position>(NOTE)? {
            None => setup.begin(tap, self.takes_snapshot).await?,
            Some(position) => match setup.measure(&position).await? {
                Ok(_) => position,
                Err(_) if tap.accepts_loss() => setup.begin(tap, false).await?,
                Err(loss) => return Err(loss),
            },
        };
        stream::follow(setup, position, tap).await
    }
}
