//! An open transaction, and what its commit writes to the tables.

use std::any::{Any, TypeId};

use flowx::Uuid;
use flowx_engine::chain::Claim;
use flowx_engine::trigger::Share;
use flowx_engine::windowing::{Checkpoint, Frontier, Partial, PartialId};
use flowx_hosting::source::async_trait;
use flowx_journal::store::*;
use tokio::time::Instant;

use super::call;
use super::tables::{InstanceRow, Rows};
use crate::world::{Defect, Node, World};

pub(super) struct Open {
    pub node: Node,
    pub fence: Fence,
    /// No connection outlives a restore.
    pub restores: u32,
    pub rows: Rows,
    pub progress: Option<(Progress, Option<Claim>)>,
}

#[async_trait]
impl Transaction for Open {
    fn lend(&mut self, _: TypeId) -> Option<&mut (dyn Any + Send)> {
        Some(&mut self.rows)
    }

    fn blame(&self, _: &flowx::StepError) -> Blame {
        Blame::Unknown
    }

    async fn end_step(&mut self) -> StoreResult<()> {
        call(&self.node, "end step", |_| Ok(())).await
    }

    async fn frontiers(&mut self) -> StoreResult<Vec<(i32, Frontier)>> {
        call(&self.node, "frontiers", |world| {
            Ok(world.tables.frontiers(self.fence.share.subscription))
        })
        .await
    }

    async fn partials(
        &mut self,
        after: Option<PartialId>,
        through: i64,
        limit: usize,
    ) -> StoreResult<Vec<Partial>> {
        let subscription = self.fence.share.subscription;
        call(&self.node, "partials", |world| {
            let next = world.tables.partials.iter().filter(|((of, id), _)| {
                *of == subscription && Some(*id) > after && id.first_end <= through
            });
            Ok(next
                .map(|(_, partial)| partial.clone())
                .take(limit)
                .collect())
        })
        .await
    }

    async fn checkpoints(&mut self) -> StoreResult<Vec<(i32, Checkpoint)>> {
        unreachable!("no operator asks the simulation for a repair")
    }

    async fn revised(&mut self, windows: &[Uuid]) -> StoreResult<Vec<RevisedWindow>> {
        call(&self.node, "revised", |world| {
            Ok(windows.iter().map(|id| world.tables.revised(*id)).collect())
        })
        .await
    }

    async fn upstream(&mut self, stream: &str) -> StoreResult<Vec<Upstream>> {
        call(&self.node, "upstream", |world| {
            Ok(world.tables.upstream(stream))
        })
        .await
    }

    async fn commits_of(&mut self, term: i64) -> StoreResult<i64> {
        call(&self.node, "commits of", |world| match world.defect {
            Some(Defect::VouchesForLostCommits) => Ok(i64::MAX),
            _ => Ok(world.tables.claims.get(&term).copied().unwrap_or(0)),
        })
        .await
    }

    async fn note_progress(
        &mut self,
        progress: &Progress,
        claim: Option<Claim>,
    ) -> StoreResult<()> {
        self.progress = Some((progress.clone(), claim));
        call(&self.node, "note progress", |_| Ok(())).await
    }

    /// Checking the fence again stands for a successor's ending the transaction.
    async fn commit(self: Box<Self>, writes: Writes<'_>, witness: &Witness) -> StoreResult<()> {
        let Fence { share, token, .. } = self.fence;
        call(&self.node, "commit", |world| {
            if world.restores != self.restores {
                return Err(StoreError::Unavailable("the connection is closed".into()));
            }
            world.check(self.fence)?;
            let is_blind = matches!(world.defect, Some(Defect::NoWitness | Defect::NoFence));
            if !is_blind
                && !witness
                    .follows
                    .iter()
                    .all(|serial| world.row(share).witnesses.contains(&(token, *serial)))
            {
                return Err(StoreError::WentBack);
            }
            world.write(self.fence.share, writes)?;
            if let Some((progress, claim)) = self.progress.clone() {
                world.row(share).progress = progress;
                world
                    .tables
                    .claims
                    .extend(claim.map(|claim| (claim.term, claim.commit)));
            }
            world.tables.rows.extend_from_slice(&self.rows.0);
            let witnesses = &mut world.row(share).witnesses;
            witnesses.insert((token, witness.serial));
            witnesses.retain(|kept| {
                witness
                    .forget_below
                    .is_none_or(|below| *kept >= (token, below))
            });
            Ok(())
        })
        .await
    }

    async fn rollback(self: Box<Self>) -> StoreResult<()> {
        call(&self.node, "rollback", |_| Ok(())).await
    }
}

impl World {
    fn write(&mut self, id: ShareId, writes: Writes<'_>) -> StoreResult<()> {
        match writes {
            Writes::Instances(writes) => return self.write_instances(id, writes),
            Writes::Checkpoint {
                checkpoint,
                snapshot,
                ..
            } => {
                let mut checkpoint = checkpoint.clone();
                for lane in &mut checkpoint.lanes {
                    if self.defect == Some(Defect::IgnoresOpenWindows) {
                        lane.mark.resume = lane.mark.settled.clone();
                    }
                    self.tables
                        .advances
                        .entry(id.number)
                        .or_default()
                        .entry(lane.number)
                        .or_default()
                        .extend(&lane.advances);
                }
                self.tables.add_snapshot(id, snapshot);
                let partials = &mut self.tables.partials;
                partials.extend(
                    snapshot
                        .partials
                        .iter()
                        .map(|partial| ((id.subscription, partial.id), partial.clone())),
                );
                if id.number == Share::MERGE {
                    partials.retain(|(of, _), partial| {
                        *of != id.subscription || partial.last_end > checkpoint.released.watermark
                    });
                }
                let row = self.row(id);
                row.checkpoint = Some(checkpoint);
                row.segments
                    .retain(|serial, _| !snapshot.dropped.contains(serial));
                row.segments.extend(
                    snapshot
                        .added
                        .iter()
                        .map(|segment| (segment.serial, segment.clone())),
                );
            }
            Writes::Declaration {
                streams,
                declaration,
            } => {
                let subscription = &mut self.tables.subscriptions[id.subscription as usize];
                subscription.streams = streams.into();
                subscription.declaration = declaration.clone();
            }
            Writes::Events(events) => self.tables.emit(id, events),
            Writes::Relayed { last, receipts } => {
                let own = self
                    .tables
                    .outbox
                    .range_mut(..=last)
                    .filter(|(_, (share, ..))| *share == id);
                own.for_each(|(_, (_, _, relayed))| *relayed = relayed.or(Some(Instant::now())));
                for sent in receipts {
                    self.tables.receipts.insert(
                        (id, sent.name.clone(), sent.first),
                        (sent.receipt.clone(), Instant::now()),
                    );
                }
            }
            Writes::Lost(sent) => {
                let later = self.tables.outbox.range_mut(sent.first..);
                let own =
                    later.filter(|(_, (share, event, _))| *share == id && event.name == sent.name);
                own.for_each(|(_, (_, _, relayed))| *relayed = None);
                self.tables.receipts.retain(|(share, name, first), _| {
                    (*share, name) != (id, &sent.name) || *first < sent.first
                });
            }
            Writes::EarlyRuns(runs) => runs.iter().for_each(|run| self.tables.note_run(id, run)),
            Writes::Revisions(write) => self.tables.queue_runs(id, write),
            Writes::Repair(_) => unreachable!("no operator asks the simulation for a repair"),
            Writes::Stopped { .. } | Writes::Nothing => {}
            Writes::Epoch(write) => self.tables.sinks.write_epoch(id, write),
        }
        Ok(())
    }

    fn write_instances(&mut self, share: ShareId, writes: &[&InstanceWrite]) -> StoreResult<()> {
        let tables = &mut self.tables;
        let clashes = |write: &&InstanceWrite| match tables.instances.get(&write.id) {
            Some(row) if row.is_bundled => write.create.is_none(),
            Some(row) => {
                write.create.is_some()
                    || row
                        .stored
                        .log
                        .iter()
                        .any(|(chunk, _)| *chunk == write.chunk.0)
            }
            None => write.create.is_none(),
        };
        if writes.iter().any(clashes) {
            return Err(StoreError::Unavailable("duplicate key".into()));
        }
        let bundles = writes.iter().filter(|write| can_bundle(write)).count() >= self.bundles_from;
        for write in writes {
            if let Some(run) = write.create.as_ref().and_then(|new| new.run.as_ref()) {
                tables.note_run(share, run);
            }
            tables.instances.extend(
                write
                    .create
                    .as_ref()
                    .map(|new| (write.id, InstanceRow::new(share, new, State::Running, None))),
            );
            let row = tables.instances.get_mut(&write.id).unwrap();
            row.is_bundled = bundles && can_bundle(write);
            let InstanceRow { stored, ended, .. } = row;
            stored.log.push(write.chunk.clone());
            match write.outcome.clone() {
                Some(Outcome::Finished { output }) => {
                    stored.state = State::Finished;
                    stored.output = output;
                    *ended = Some(Instant::now());
                }
                Some(Outcome::Parked { input, error }) => {
                    stored.state = State::Parked;
                    stored.input = input.or(stored.input.take());
                    stored.error = Some(error);
                }
                None => {}
            }
            tables.emit(share, &write.events);
            tables.sinks.add(share, &write.parcels);
        }
        Ok(())
    }
}

/// Whether it is a window that finishes in its first commit, and has no revisions.
fn can_bundle(write: &InstanceWrite) -> bool {
    let is_plain_window = |new: &NewInstance| new.bounds.is_some() && new.run.is_none();
    write.create.as_ref().is_some_and(is_plain_window)
        && matches!(write.outcome, Some(Outcome::Finished { output: None }))
}
