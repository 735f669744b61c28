//! The journal's fenced writes.

use std::any::{Any, TypeId};
use std::error::Error;

use async_trait::async_trait;
use flowx::StepError;
use flowx_engine::chain::Claim;
use flowx_engine::trigger::Share;
use flowx_engine::windowing::{Checkpoint, Frontier, Partial, PartialId, Segment, Snapshot};
use serde::Serialize;
use sqlx::error::DatabaseError;
use uuid::Uuid;

use super::error::blame_for;
use super::store::one;
use super::{Sql, SqlError, SqlFault, bundles, chain, outbox, partials, repairs, revisions, sinks};
use crate::store::{
    Blame, Fence, InstanceWrite, OutboxEvent, Outcome, Progress, RevisedWindow, ShareId,
    StoreError, StoreResult, Transaction, Upstream, Witness, Writes,
};

/// One statement writes at most this many rows, or about this many bytes.
const AT_ONCE: (usize, usize) = (10_000, 4 << 20);

/// Rows for a dialect to write as fast as it can.
#[derive(Clone, Copy)]
pub(crate) enum Batch<'a> {
    /// Creates the new instances, and appends their log chunks and these events.
    Instances(ShareId, &'a [&'a InstanceWrite], &'a [&'a OutboxEvent]),
    Events(ShareId, &'a [OutboxEvent]),
    Segments(ShareId, &'a [Segment]),
    DroppedSegments(ShareId, &'a [u64]),
}

impl InstanceWrite {
    /// A window that finishes in its first commit, as most do, costs one insert and no update.
    pub(crate) fn is_born_finished(&self) -> bool {
        self.create.is_some() && matches!(self.outcome, Some(Outcome::Finished { output: None }))
    }
}

pub(super) fn json(value: &impl Serialize) -> Result<String, SqlError> {
    serde_json::to_string(value).map_err(SqlError::misuse)
}

pub(super) struct Fenced {
    sql: Sql,
    share: ShareId,
    token: i64,
    stored_code: StoredCode,
}

/// What a transaction knows of code in the database through which a plain statement could change a setting.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StoredCode {
    /// No plain step has ended yet. Most transactions have one step, for which asking would not pay.
    NotWorthAsking,
    WorthAsking,
    Present,
    Absent,
}

/// The fault behind an error that a step got from its sqlx connection, if that is among the error's causes.
fn native_fault(sql: &Sql, error: &StepError) -> Option<SqlFault> {
    let first: &(dyn Error + 'static) = error.cause();
    let refusal =
        std::iter::successors(Some(first), |error| (*error).source()).find_map(|cause| {
            // An error that wraps sqlx's may give only that one's cause as its own.
            let wrapped = || Some(&**cause.downcast_ref::<Box<dyn DatabaseError>>()?);
            cause
                .downcast_ref::<sqlx::Error>()
                .map_or_else(wrapped, sqlx::Error::as_database_error)
        })?;
    Some(sql.database.dialect.fault_of(refusal))
}

#[async_trait]
impl Transaction for Fenced {
    fn lend(&mut self, wanted: TypeId) -> Option<&mut (dyn Any + Send)> {
        self.sql.lend(wanted)
    }

    fn blame(&self, error: &StepError) -> Blame {
        self.sql
            .user_fault
            .or_else(|| native_fault(&self.sql, error))
            .map_or(Blame::Unknown, blame_for)
    }

    async fn end_step(&mut self) -> StoreResult<()> {
        let Err(error) = self.check_and_reset().await else {
            self.sql.may_have_settings = false;
            return Ok(());
        };
        Err(match (error.fault, self.sql.user_fault) {
            (SqlFault::Outage, _) => error.into(),
            (SqlFault::Spoiled, earlier) => StoreError::Aborted(
                "a statement failed, and the step did not return its error".into(),
                earlier.map_or(Blame::Unknown, blame_for),
            ),
            (fault, _) => StoreError::Aborted(error.to_string(), blame_for(fault)),
        })
    }

    async fn frontiers(&mut self) -> StoreResult<Vec<(i32, Frontier)>> {
        Ok(partials::frontiers(&mut self.sql, self.share.subscription).await?)
    }

    async fn partials(
        &mut self,
        after: Option<PartialId>,
        through: i64,
        limit: usize,
    ) -> StoreResult<Vec<Partial>> {
        Ok(partials::next(
            &mut self.sql,
            self.share.subscription,
            after,
            through,
            limit,
        )
        .await?)
    }

    async fn checkpoints(&mut self) -> StoreResult<Vec<(i32, Checkpoint)>> {
        Ok(partials::checkpoints(&mut self.sql, self.share.subscription).await?)
    }

    async fn revised(&mut self, windows: &[Uuid]) -> StoreResult<Vec<RevisedWindow>> {
        Ok(revisions::revised(&mut self.sql, windows).await?)
    }

    async fn upstream(&mut self, stream: &str) -> StoreResult<Vec<Upstream>> {
        Ok(chain::upstream(&mut self.sql, stream).await?)
    }

    async fn commits_of(&mut self, term: i64) -> StoreResult<i64> {
        Ok(chain::commits_of(&mut self.sql, term).await?)
    }

    async fn note_progress(
        &mut self,
        progress: &Progress,
        claim: Option<Claim>,
    ) -> StoreResult<()> {
        Ok(chain::note_progress(&mut self.sql, self.share, progress, claim).await?)
    }

    async fn commit(mut self: Box<Self>, writes: Writes<'_>, witness: &Witness) -> StoreResult<()> {
        self.write(writes).await?;
        self.sql
            .call(true, |connection| connection.allow_commits())
            .await?;
        let Err(error) = self.sql.script(&self.witness_and_commit(witness)).await else {
            self.sql.in_transaction = false;
            return Ok(());
        };
        if error.fault == SqlFault::Outage {
            return Err(error.into());
        }
        self.undo().await?;
        let found: i64 = one(self
            .sql
            .rows(&format!("select {}", self.count_of(witness)), ())
            .await?)?
        .get(0)?;
        Err(match writes {
            _ if found < witness.follows.len() as i64 => StoreError::WentBack,
            // The journal's own constraints are immediate, so this is a deferred one of a step's.
            Writes::Instances(_) if error.fault != SqlFault::Statement => {
                StoreError::Aborted(error.to_string(), blame_for(error.fault))
            }
            _ => error.into(),
        })
    }

    async fn rollback(mut self: Box<Self>) -> StoreResult<()> {
        self.undo().await?;
        // SQLite's settings outlive a rollback. A connection that cannot be reset is merely closed.
        _ = self.sql.reset_settings().await;
        Ok(())
    }
}

impl Fenced {
    /// Takes a transaction that has just checked the fence.
    pub async fn open(sql: Sql, fence: Fence, holds: bool) -> StoreResult<Box<dyn Transaction>> {
        const TOKEN: &str = "select coalesce(max(token), 0) from flowx.lease where subscription = $1 and share = $2";
        let Fence { share, token, .. } = fence;
        let mut transaction = Box::new(Self {
            sql,
            share,
            token,
            stored_code: StoredCode::NotWorthAsking,
        });
        if holds {
            transaction
                .sql
                .call(true, |connection| connection.hold_commits())
                .await?;
            return Ok(transaction);
        }
        let stored: i64 = one(transaction
            .sql
            .rows(TOKEN, (share.subscription, share.number))
            .await?)?
        .get(0)?;
        transaction.rollback().await?;
        Err(if stored < token {
            StoreError::WentBack
        } else {
            StoreError::Fenced
        })
    }

    /// Takes no round trip after a step that can have left nothing behind.
    async fn check_and_reset(&mut self) -> Result<(), SqlError> {
        let known = Some(self.stored_code).filter(|_| self.sql.was_step_plain());
        if known == Some(StoredCode::Absent) {
            return Ok(());
        }
        let dialect = &self.sql.database.dialect;
        // The check comes first, so that a deferred trigger sees the settings of the step that caused it.
        let mut statements = dialect.check_step().to_owned();
        if self.sql.may_have_settings {
            statements.push_str(&dialect.reset_settings());
        }
        self.sql.script(&statements).await?;
        self.stored_code = match known {
            Some(StoredCode::WorthAsking) => self.find_stored_code().await?,
            Some(StoredCode::Present) => StoredCode::Present,
            Some(_) => StoredCode::WorthAsking,
            // A step that is not plain may have made such code itself.
            None => StoredCode::NotWorthAsking,
        };
        Ok(())
    }

    /// A prepared statement of its own, since planning it takes as long as several round trips.
    async fn find_stored_code(&mut self) -> Result<StoredCode, SqlError> {
        let query = self.sql.database.dialect.find_stored_code();
        Ok(if self.sql.rows(query, ()).await?.is_empty() {
            StoredCode::Absent
        } else {
            StoredCode::Present
        })
    }

    async fn undo(&mut self) -> Result<(), SqlError> {
        match self.sql.script("rollback").await {
            // SQLite has already rolled back, as it does for `RAISE(ROLLBACK)`, and refuses to do so again.
            Err(error) if error.fault == SqlFault::Statement => {}
            outcome => drop(outcome?),
        }
        self.sql
            .call(true, |connection| connection.allow_commits())
            .await?;
        self.sql.in_transaction = false;
        Ok(())
    }

    /// An expression for how many of the witnesses that this one follows are there.
    fn count_of(&self, witness: &Witness) -> String {
        let ShareId {
            subscription,
            number,
        } = self.share;
        // No witness has the serial 0, which keeps the list from being empty.
        let serials: String = witness
            .follows
            .iter()
            .map(|serial| format!(", {serial}"))
            .collect();
        format!(
            "(select count(*) from flowx.witness where subscription = {subscription} and share = {number} and token = {} and serial in (0{serials}))",
            self.token
        )
    }

    /// One round trip. If a witness is missing, the new one has no serial, and the database refuses it before the commit.
    fn witness_and_commit(&self, witness: &Witness) -> String {
        let ShareId {
            subscription,
            number,
        } = self.share;
        let token = self.token;
        let forget = witness.forget_below.map_or_else(String::new, |below| {
            format!("delete from flowx.witness where subscription = {subscription} and share = {number} and (token, serial) < ({token}, {below});")
        });
        format!(
            "insert into flowx.witness values ({subscription}, {number}, {token}, case when {} = {} then {} end); {forget} commit",
            self.count_of(witness),
            witness.follows.len(),
            witness.serial
        )
    }

    async fn write(&mut self, writes: Writes<'_>) -> Result<(), SqlError> {
        const DECLARE: &str =
            "update flowx.subscription set streams = $2, declaration = $3 where id = $1";
        const STOPPED: &str = "insert into flowx.checkpoint (subscription, share, stop_code, stop_message, stop_lane) values ($1, $2, $3, $4, $5)
            on conflict (subscription, share) do update set stop_code = $3, stop_message = $4, stop_lane = $5";
        let sql = &mut self.sql;
        let ShareId {
            subscription,
            number,
        } = self.share;
        match writes {
            Writes::Instances(instances) => return self.instances(instances).await,
            Writes::Checkpoint {
                checkpoint,
                snapshot,
            } => {
                return self.checkpoint(checkpoint, snapshot).await;
            }
            Writes::Declaration {
                streams,
                declaration,
            } => {
                sql.run(DECLARE, (subscription, json(&streams)?, json(declaration)?))
                    .await?
            }
            Writes::Events(events) => return outbox::add(sql, self.share, events).await,
            Writes::Relayed { last, receipts } => {
                return outbox::mark_relayed(sql, self.share, last, receipts).await;
            }
            Writes::Lost(sent) => return outbox::mark_lost(sql, self.share, sent).await,
            Writes::Epoch(write) => return sinks::write_epoch(sql, self.share, write).await,
            Writes::EarlyRuns(runs) => {
                return revisions::note_runs(sql, self.share, &Vec::from_iter(runs)).await;
            }
            Writes::Revisions(write) => return revisions::queue(sql, self.share, write).await,
            Writes::Repair(step) => return repairs::write(sql, self.share, step).await,
            Writes::Nothing => 0,
            Writes::Stopped {
                code,
                message,
                lane,
                record,
            } => {
                if let Some(record) = record {
                    repairs::note_culprit(sql, subscription, record).await?;
                }
                sql.run(STOPPED, (subscription, number, code, message, lane))
                    .await?
            }
        };
        Ok(())
    }

    async fn append(&mut self, batch: Batch<'_>) -> Result<(), SqlError> {
        self.sql
            .call(true, |connection| connection.append(batch))
            .await
    }

    async fn instances(&mut self, writes: &[&InstanceWrite]) -> Result<(), SqlError> {
        const FINISH: &str = "update flowx.instance set state = 'finished', output = $2, input = null, error = null, ended_at = {now} where id = $1";
        const PARK: &str = "update flowx.instance set state = 'parked', input = coalesce($2, input), error = $3, ended_at = {now} where id = $1";
        const ASKED: &str = "delete from flowx.parking where instance = $1";
        let own_rows = bundles::add(&mut self.sql, self.share, writes).await?;
        let mut parts = in_parts(&own_rows, |write| write.chunk.1.len());
        let first = parts.next().unwrap_or_default();
        let events = Vec::from_iter(writes.iter().flat_map(|write| &write.events));
        if !first.is_empty() || !events.is_empty() {
            self.append(Batch::Instances(self.share, first, &events))
                .await?;
        }
        for part in parts {
            self.append(Batch::Instances(self.share, part, &[])).await?;
        }
        let created = writes.iter().filter_map(|write| write.create.as_ref());
        let runs = Vec::from_iter(created.filter_map(|new| new.run.as_deref()));
        revisions::note_runs(&mut self.sql, self.share, &runs).await?;
        for parcel in writes.iter().flat_map(|write| &write.parcels) {
            sinks::add(&mut self.sql, self.share, parcel).await?;
        }
        for write in writes.iter().filter(|write| !write.is_born_finished()) {
            match &write.outcome {
                Some(Outcome::Finished { output }) => {
                    self.sql.run(FINISH, (write.id, output)).await?
                }
                Some(Outcome::Parked { input, error }) => {
                    self.sql.run(ASKED, (write.id,)).await?;
                    self.sql.run(PARK, (write.id, input, error)).await?
                }
                None => continue,
            };
        }
        Ok(())
    }

    async fn checkpoint(
        &mut self,
        checkpoint: &Checkpoint,
        snapshot: &Snapshot,
    ) -> Result<(), SqlError> {
        const STORE: &str = "insert into flowx.checkpoint (subscription, share, body, watermark, live, partial_until, written_at) values ($1, $2, $3, $4, $5, $6, {now})
            on conflict (subscription, share) do update set body = $3, watermark = $4, live = $5, partial_until = $6, written_at = excluded.written_at,
                stop_code = null, stop_message = null, stop_lane = null, accepted_loss = null";
        const CONTRIBUTE: &str = "insert into flowx.partial (subscription, first_end, lane, serial, last_end, version, body) values ($1, $2, $3, $4, $5, $6, $7)";
        const MERGED: &str = "delete from flowx.partial where subscription = $1 and first_end <= $2 and last_end <= $2";
        let ShareId {
            subscription,
            number,
        } = self.share;
        let Frontier {
            passed,
            partial_until,
            ..
        } = checkpoint.frontier();
        for partial in &snapshot.partials {
            let id = partial.id;
            self.sql
                .run(
                    CONTRIBUTE,
                    (
                        subscription,
                        id.first_end,
                        id.lane,
                        id.serial,
                        partial.last_end,
                        &partial.version,
                        &partial.body,
                    ),
                )
                .await?;
        }
        revisions::add(&mut self.sql, self.share, snapshot).await?;
        if number == Share::MERGE {
            self.sql.run(MERGED, (subscription, passed.all)).await?;
        }
        for part in snapshot.dropped.chunks(AT_ONCE.0) {
            self.append(Batch::DroppedSegments(self.share, part))
                .await?;
        }
        for part in in_parts(&snapshot.added, |segment| segment.body.len()) {
            self.append(Batch::Segments(self.share, part)).await?;
        }
        self.sql
            .run(
                STORE,
                (
                    subscription,
                    number,
                    json(checkpoint)?,
                    passed.all,
                    passed.live,
                    partial_until,
                ),
            )
            .await
            .map(drop)
    }
}

fn in_parts<T>(mut rows: &[T], size: fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let mut len = 0;
        while len < rows.len().min(AT_ONCE.0) && bytes < AT_ONCE.1 {
            bytes += size(&rows[len]);
            len += 1;
        }
        rows.split_off(..len).filter(|part| !part.is_empty())
    })
}
