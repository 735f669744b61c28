//! The journal's fenced writes.

use std::any::{Any, TypeId};

use async_trait::async_trait;
use flowx::__private::{Checkpoint, Frontier, Segment, Share, Snapshot};
use serde::Serialize;

use super::{Fault, Sql, SqlError};
use crate::journal::{InstanceWrite, Outcome, ShareId, StoreError, StoreResult, Transaction, Writes};

/// One statement writes at most this many rows, or about this many bytes.
const AT_ONCE: (usize, usize) = (10_000, 16 << 20);

/// Rows for a dialect to write as fast as it can.
#[derive(Clone, Copy)]
pub(in crate::adapters) enum Batch<'a> {
    /// Creates the new instances, and appends every log chunk and event.
    Instances(ShareId, &'a [&'a InstanceWrite]),
    Segments(ShareId, &'a [Segment]),
    DroppedSegments(ShareId, &'a [u64]),
}

impl InstanceWrite {
    /// A window that finishes in its first commit, as most do, costs one insert and no update.
    pub(in crate::adapters) fn is_born_finished(&self) -> bool {
        self.create.is_some() && matches!(self.outcome, Some(Outcome::Finished { output: None }))
    }
}

pub(super) fn json(value: &impl Serialize) -> Result<String, SqlError> {
    serde_json::to_string(value).map_err(SqlError::misuse)
}

pub(super) struct Fenced {
    pub sql: Sql,
    pub share: ShareId,
}

#[async_trait]
impl Transaction for Fenced {
    fn lend(&mut self, wanted: TypeId) -> Option<&mut (dyn Any + Send)> {
        self.sql.lend(wanted)
    }

    async fn commit(mut self: Box<Self>, writes: Writes<'_>) -> StoreResult<()> {
        self.write(writes).await?;
        match self.sql.script("commit").await {
            Ok(_) => self.sql.in_transaction = false,
            Err(error) if error.fault == Fault::Outage => return Err(error.into()),
            // The journal's own constraints are immediate, so this is a deferred one of a step's.
            Err(error) => return Err(StoreError::Aborted(error.to_string())),
        }
        Ok(())
    }

    async fn rollback(mut self: Box<Self>) -> StoreResult<()> {
        self.sql.script("rollback").await.map_err(|error| StoreError::Unavailable(error.to_string()))?;
        self.sql.in_transaction = false;
        Ok(())
    }
}

impl Fenced {
    async fn write(&mut self, writes: Writes<'_>) -> Result<(), SqlError> {
        const DECLARE: &str = "update flowx.subscription set streams = $2, declaration = $3 where id = $1";
        const RELAYED: &str = "update flowx.outbox set relayed_at = {now} where subscription = $1 and share = $2 and relayed_at is null and seq <= $3";
        const STOPPED: &str = "insert into flowx.checkpoint (subscription, share, stop_code, stop_message, stop_lane) values ($1, $2, $3, $4, $5)
            on conflict (subscription, share) do update set stop_code = $3, stop_message = $4, stop_lane = $5";
        let (sql, ShareId { subscription, number }) = (&mut self.sql, self.share);
        match writes {
            Writes::Instances(instances) => return self.instances(instances).await,
            Writes::Checkpoint { checkpoint, snapshot } => {
                return self.checkpoint(checkpoint, snapshot).await;
            }
            Writes::Declaration { streams, declaration } => {
                sql.run(DECLARE, (subscription, json(&streams)?, json(declaration)?)).await?
            }
            Writes::Relayed(last) => sql.run(RELAYED, (subscription, number, last)).await?,
            Writes::Stopped { code, message, lane } => {
                sql.run(STOPPED, (subscription, number, code, message, lane)).await?
            }
        };
        Ok(())
    }

    async fn append(&mut self, batch: Batch<'_>) -> Result<(), SqlError> {
        self.sql.call(true, |connection| connection.append(batch)).await
    }

    async fn instances(&mut self, writes: &[&InstanceWrite]) -> Result<(), SqlError> {
        const FINISH: &str = "update flowx.instance set state = 'finished', output = $2, input = null, error = null, ended_at = {now} where id = $1";
        const PARK: &str = "update flowx.instance set state = 'parked', input = coalesce($2, input), error = $3, ended_at = {now} where id = $1";
        for part in in_parts(writes, |write| write.chunk.1.len()) {
            self.append(Batch::Instances(self.share, part)).await?;
        }
        for write in writes.iter().filter(|write| !write.is_born_finished()) {
            match &write.outcome {
                Some(Outcome::Finished { output }) => self.sql.run(FINISH, (write.id, output)).await?,
                Some(Outcome::Parked { input, error }) => {
                    self.sql.run(PARK, (write.id, input, error)).await?
                }
                None => continue,
            };
        }
        Ok(())
    }

    async fn checkpoint(&mut self, checkpoint: &Checkpoint, snapshot: &Snapshot) -> Result<(), SqlError> {
        const STORE: &str = "insert into flowx.checkpoint (subscription, share, body, watermark, live, partial_until, written_at) values ($1, $2, $3, $4, $5, $6, {now})
            on conflict (subscription, share) do update set body = $3, watermark = $4, live = $5, partial_until = $6, written_at = excluded.written_at,
                stop_code = null, stop_message = null, stop_lane = null, accepted_loss = null";
        const CONTRIBUTE: &str = "insert into flowx.partial (subscription, first_end, lane, serial, last_end, version, body) values ($1, $2, $3, $4, $5, $6, $7)";
        const MERGED: &str =
            "delete from flowx.partial where subscription = $1 and first_end <= $2 and last_end <= $2";
        let (ShareId { subscription, number }, Frontier { passed, partial_until, .. }) =
            (self.share, checkpoint.frontier());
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
        if number == Share::MERGE {
            self.sql.run(MERGED, (subscription, passed.all)).await?;
        }
        for part in snapshot.dropped.chunks(AT_ONCE.0) {
            self.append(Batch::DroppedSegments(self.share, part)).await?;
        }
        for part in in_parts(&snapshot.added, |segment| segment.body.len()) {
            self.append(Batch::Segments(self.share, part)).await?;
        }
        self.sql
            .run(STORE, (subscription, number, json(checkpoint)?, passed.all, passed.live, partial_until))
            .await
            .map(drop)
    }
}

fn in_parts<T>(mut rows: &[T], size: fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let (mut bytes, mut len) = (0, 0);
        while len < rows.len().min(AT_ONCE.0) && bytes < AT_ONCE.1 {
            (bytes, len) = (bytes + size(&rows[len]), len + 1);
        }
        rows.split_off(..len).filter(|part| !part.is_empty())
    })
}
