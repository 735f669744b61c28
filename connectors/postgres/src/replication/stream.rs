//! Follows the slot, and commits whole transactions to the tap.

use std::time::Duration;

use flowx_connect::SourceError;
use flowx_connect::feed::Tap;
use flowx_connect::rows::Kind;
use pgwire_replication::{Lsn, ReplicationEvent};
use tokio::time::{Instant, timeout};

use super::messages::{Action, Change, Message, Value};
use super::setup::Setup;
use super::{CHANGE, NOTE, OLD, Position, Slot};
use crate::connection::replication::Replication;
use crate::tables::catalog::types;
use crate::tables::reading::{Member, Object};

/// How often the slot is measured. A position that has moved with no record is noted only then: where the
/// journal is on the same server, each note moves the position again.
const MEASURE_EVERY: Duration = Duration::from_secs(5);
/// Transactions that follow each other this closely are committed together, for at most [`GATHER_FOR`].
const LULL: Duration = Duration::from_millis(2);
const GATHER_FOR: Duration = Duration::from_millis(100);
/// How long the server may say nothing although its log has grown.
const PATIENCE: Duration = Duration::from_secs(120);

/// What to do with the changes that come now.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Transaction {
    None,
    Given,
    /// The snapshot has its rows.
    Skipped,
}

struct Follower<'a> {
    setup: Setup<'a>,
    replication: Replication,
    tap: &'a mut Tap,
    position: Position,
    transaction: Transaction,
    /// For each column that the server sends, if the record uses it.
    members: Vec<Option<Member>>,
    /// The end of the log when it was last measured. The feed has caught up once it is there.
    goal: u64,
    measured_at: Instant,
    committed_at: Instant,
    heard_at: Instant,
}

pub(super) async fn follow<'a>(
    setup: Setup<'a>,
    position: Position,
    tap: &'a mut Tap,
) -> Result<(), SourceError> {
    let target = &setup.feed.postgres.target;
    let replication = target
        .replicate(
            &setup.client.session,
            &setup.slot,
            &setup.publication,
            position.lsn,
        )
        .await?;
    let mut follower = Follower {
        setup,
        replication,
        tap,
        position,
        transaction: Transaction::None,
        members: Vec::new(),
        goal: 0,
        measured_at: Instant::now(),
        committed_at: Instant::now(),
        heard_at: Instant::now(),
    };
    follower.measure().await?;
    loop {
        follower.step().await?;
    }
}

impl Follower<'_> {
    async fn step(&mut self) -> Result<(), SourceError> {
        let is_gathering = self.transaction == Transaction::None && self.tap.has_records();
        let event = timeout(
            if is_gathering { LULL } else { MEASURE_EVERY },
            self.replication.next(),
        )
        .await;
        let is_quiet = event.is_err();
        if let Ok(event) = event {
            self.heard_at = Instant::now();
            self.take(event?).await?;
        } else if self.heard_at.elapsed() > PATIENCE
            && (self.transaction != Transaction::None || self.position.lsn < self.goal)
        {
            return Err(SourceError::unavailable(
                "the server has ceased to send its log",
            ));
        }
        // A truncate that was passed over must be noted, or the next run would meet it again.
        let is_using_up_acceptance = self.tap.accepts_loss() && self.position.lsn >= self.goal;
        if self.transaction != Transaction::None {
            Ok(())
        } else if self.measured_at.elapsed() >= MEASURE_EVERY {
            self.measure().await
        } else if !self.tap.has_records() && !is_using_up_acceptance {
            self.finish_batch().await
        } else if is_using_up_acceptance
            || is_quiet
            || self.tap.is_due()
            || self.committed_at.elapsed() >= GATHER_FOR
        {
            self.commit().await
        } else {
            Ok(())
        }
    }

    async fn measure(&mut self) -> Result<(), SourceError> {
        if !self.tap.has_records() {
            self.tap.commit().await?;
        }
        let measure = self.setup.measure(&self.position).await??;
        self.measured_at = Instant::now();
        self.tap
            .hold(Slot::hold(&self.setup.slot, measure.held_bytes));
        self.goal = measure.flushed;
        self.commit().await
    }

    async fn commit(&mut self) -> Result<(), SourceError> {
        let lsn = self.position.lsn;
        self.position
            .snapshot
            .take_if(|seen| seen.before_lsn <= lsn);
        self.tap.set_note(NOTE, &self.position)?;
        self.finish_batch().await?;
        self.replication.release(Lsn::from_u64(lsn));
        self.committed_at = Instant::now();
        Ok(())
    }

    async fn finish_batch(&mut self) -> Result<(), SourceError> {
        if self.position.lsn >= self.goal {
            self.tap.caught_up().await
        } else {
            self.tap.commit().await
        }
    }

    async fn take(&mut self, event: ReplicationEvent) -> Result<(), SourceError> {
        match event {
            ReplicationEvent::Begin { xid, final_lsn, .. } => {
                let snapshot = self.position.snapshot.as_ref();
                let is_seen = snapshot.is_some_and(|seen| seen.includes(xid, final_lsn.as_u64()));
                self.transaction = if is_seen {
                    Transaction::Skipped
                } else {
                    Transaction::Given
                };
            }
            ReplicationEvent::XLogData { data, .. } => {
                let unreadable =
                    || SourceError::unusable("the server has sent a change that cannot be read");
                self.take_message(Message::parse(&data).ok_or_else(unreadable)?)
                    .await?;
            }
            ReplicationEvent::Commit { end_lsn, .. } => {
                self.transaction = Transaction::None;
                self.position.lsn = self.position.lsn.max(end_lsn.as_u64());
            }
            ReplicationEvent::KeepAlive { wal_end, .. }
                if self.transaction == Transaction::None =>
            {
                self.position.lsn = self.position.lsn.max(wal_end.as_u64());
            }
            _ => {}
        }
        Ok(())
    }

    async fn take_message(&mut self, message: Message<'_>) -> Result<(), SourceError> {
        let own = self.position.table;
        let takes_all = !self.setup.feed.is_inserts_only;
        match message {
            Message::Relation { table, columns, .. } if table == own => self.learn(&columns).await,
            Message::Relation {
                table,
                has_full_identity: false,
                ..
            } if takes_all => self.check_partition(table).await,
            _ if self.transaction != Transaction::Given => Ok(()),
            Message::Change(change)
                if change.table == own && (takes_all || change.action == Action::Insert) =>
            {
                self.push(&change).await
            }
            Message::Truncate { tables }
                if takes_all && tables.contains(&own) && !self.tap.accepts_loss() =>
            {
                Err(SourceError::lost(format_args!(
                    "{} was truncated, and the server does not say which rows went; accepting that goes on with the next change",
                    self.setup.table.qualified
                )))
            }
            _ => Ok(()),
        }
    }

    /// A new partition does not inherit its table's identity, and its partial rows would come marked as whole ones.
    async fn check_partition(&mut self, other: u32) -> Result<(), SourceError> {
        let own = self.position.table;
        let query =
            format!("select relid from pg_catalog.pg_partition_tree({own}) where relid = {other}");
        match self.setup.client.value::<String>(query).await? {
            Some(partition) if !self.tap.accepts_loss() => Err(SourceError::lost(format_args!(
                "the partition {partition} has changed without `replica identity full`; give it that; accepting this gives its deleted rows until now only in part"
            ))),
            _ => Ok(()),
        }
    }

    async fn learn(&mut self, columns: &[(&str, u32)]) -> Result<(), SourceError> {
        let oids: Vec<_> = columns.iter().map(|(_, of)| *of).collect();
        let types = types(&mut self.setup.client, &oids).await?;
        let record = self.tap.record();
        let of_old = match record.column(OLD).map(|old| &old.kind) {
            Some(Kind::Struct(fields)) => &fields[..],
            _ => &[],
        };
        let member = |name: &str, of| {
            let field = record
                .column(name)
                .or(of_old.iter().find(|field| field.name == name));
            (field.is_some() || record.wants(name)).then(|| Member::new(name, of, field))
        };
        self.members = columns
            .iter()
            .zip(&types)
            .map(|((name, _), of)| member(name, of))
            .collect();
        Ok(())
    }

    /// An unchanged value is taken from `old`.
    fn object(&self, row: &[Value<'_>], old: &[Value<'_>]) -> Object {
        let values =
            self.members
                .iter()
                .zip(row)
                .enumerate()
                .filter_map(|(place, (member, value))| {
                    let value = if matches!(value, Value::Unchanged) {
                        old.get(place)?
                    } else {
                        value
                    };
                    match value {
                        Value::Text(text) => Some((member.as_ref()?, Some(*text))),
                        Value::Null => Some((member.as_ref()?, None)),
                        Value::Unchanged => None,
                    }
                });
        Object::of(values)
    }

    async fn push(&mut self, change: &Change<'_>) -> Result<(), SourceError> {
        let old = change.old.as_deref();
        let mut object = self.object(&change.row, old.unwrap_or_default());
        if let Some(old) =
            old.filter(|_| change.action == Action::Update && self.tap.record().wants(OLD))
        {
            object = object.with(OLD, &self.object(old, &[]).finish());
        }
        let action = match change.action {
            Action::Insert => "\"insert\"",
            Action::Update => "\"update\"",
            Action::Delete => "\"delete\"",
        };
        let json = object.with(CHANGE, action).finish();
        if change.action != Action::Insert && old.is_none() {
            let cause = "the table had no `replica identity full`, so the server sent only a part of the row";
            return self.tap.push_unreadable(json.as_bytes(), cause).await;
        }
        self.tap.push(json.as_bytes()).await
    }
}
