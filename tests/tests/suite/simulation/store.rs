//! A journal in memory. It passes the same conformance suite as PostgreSQL and SQLite.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use flowx::{Cursor, EntryId, Uuid};
use flowx_engine::chain::{Claim, split_stamp};
use flowx_engine::trigger::Share;
use flowx_engine::windowing::{Checkpoint, Frontier, LaneCheckpoint, Partial, PartialId, Segment};
use flowx_hosting::source::async_trait;
use flowx_journal::store::*;
use tokio::time::Instant;

use super::world::{Defect, Node, World};

/// What a transactional step writes to.
#[derive(Default)]
pub struct Rows(pub Vec<String>);

#[derive(Clone, Default)]
pub struct Tables {
    names: BTreeMap<(String, String), i64>,
    subscriptions: Vec<Subscription>,
    /// By subscription: its outline, and the streams to which it emits.
    pub deploys: BTreeMap<i64, (String, Vec<Port>)>,
    claims: BTreeMap<i64, i64>,
    nodes: BTreeMap<Uuid, (Member, Instant)>,
    pub shares: BTreeMap<ShareId, ShareRow>,
    pub partials: BTreeMap<(i64, PartialId), Partial>,
    pub instances: BTreeMap<Uuid, InstanceRow>,
    outbox: BTreeMap<i64, (ShareId, OutboxEvent, Option<Instant>)>,
    receipts: BTreeMap<(ShareId, String, i64), (String, Instant)>,
    pub rows: Vec<String>,
    /// Every event that was ever stored, in commit order, with the number of its share.
    pub events: Vec<(i32, String)>,
    /// Every advance that was ever stored.
    pub advances: Advances,
    /// The advances with which a new subscription starts.
    pub preset: Advances,
}

/// By share and lane.
pub type Advances = BTreeMap<i32, BTreeMap<u16, BTreeSet<(EntryId, i64)>>>;

#[derive(Clone, Default)]
pub struct ShareRow {
    token: i64,
    holder: Option<(Uuid, Instant)>,
    pub checkpoint: Option<Checkpoint>,
    segments: BTreeMap<u64, Segment>,
    progress: Progress,
    /// By token and serial.
    witnesses: BTreeSet<(i64, i64)>,
}

impl ShareRow {
    fn witness(&self, token: i64) -> i64 {
        self.witnesses
            .range((token, 0)..(token + 1, 0))
            .next_back()
            .map_or(0, |(_, serial)| *serial)
    }

    fn is_under(&self, fence: Fence) -> bool {
        self.token == fence.token
            && self
                .holder
                .is_some_and(|(holder, _)| holder == fence.holder)
    }

    fn live_holder(&self) -> Option<Uuid> {
        self.holder
            .filter(|(_, expires)| *expires > Instant::now())
            .map(|(id, _)| id)
    }
}

#[derive(Clone)]
pub struct InstanceRow {
    share: ShareId,
    end: Option<i64>,
    ended: Option<Instant>,
    pub stored: StoredInstance,
}

impl InstanceRow {
    fn new(share: ShareId, new: &NewInstance, state: State, input: Option<Vec<u8>>) -> Self {
        let stored = StoredInstance {
            state,
            generation: 0,
            count: new.count,
            digest: new.digest,
            input,
            output: None,
            error: None,
            log: Vec::new(),
        };
        Self {
            share,
            end: new.bounds.map(|(_, end)| end),
            ended: None,
            stored,
        }
    }
}

impl World {
    fn row(&mut self, share: ShareId) -> &mut ShareRow {
        self.tables.shares.get_mut(&share).unwrap()
    }

    fn check(&mut self, fence: Fence) -> StoreResult<()> {
        if self.defect == Some(Defect::NoFence) || self.row(fence.share).is_under(fence) {
            Ok(())
        } else {
            Err(StoreError::Fenced)
        }
    }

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
            Writes::Stopped { .. } | Writes::Nothing => {}
            Writes::Epoch(_) => unreachable!("no simulated flow has a sink"),
        }
        Ok(())
    }

    fn write_instances(&mut self, share: ShareId, writes: &[&InstanceWrite]) -> StoreResult<()> {
        let tables = &mut self.tables;
        let clashes = |write: &&InstanceWrite| match tables.instances.get(&write.id) {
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
        for write in writes {
            tables.instances.extend(
                write
                    .create
                    .as_ref()
                    .map(|new| (write.id, InstanceRow::new(share, new, State::Running, None))),
            );
            let InstanceRow { stored, ended, .. } = tables.instances.get_mut(&write.id).unwrap();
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
        }
        Ok(())
    }
}

impl Tables {
    fn emit(&mut self, share: ShareId, events: &[OutboxEvent]) {
        for event in events {
            let unstamped = split_stamp(event.payload.as_bytes()).map(|(_, json)| json);
            self.events
                .push((share.number, unstamped.unwrap_or(event.payload.clone())));
            self.outbox
                .insert(self.events.len() as i64, (share, event.clone(), None));
        }
    }

    fn upstream(&self, stream: &str) -> Vec<Upstream> {
        let upstream = |(share, row): (&ShareId, &ShareRow)| {
            let merge = ShareId {
                number: Share::MERGE,
                ..*share
            };
            let (_, emits) = self
                .deploys
                .get(&share.subscription)
                .filter(|_| *share == merge || !self.shares.contains_key(&merge))?;
            let subscription = &self.subscriptions[share.subscription as usize];
            Some(Upstream {
                port: emits.iter().find(|port| port.stream == stream)?.clone(),
                emitter: match (
                    subscription.first_name.is_empty(),
                    subscription.streams.is_empty(),
                ) {
                    (true, _) => Emitter::Callers,
                    (false, true) => Emitter::Ended,
                    (false, false) => Emitter::Windows,
                },
                progress: row.progress.clone(),
                has_unsent: self
                    .outbox
                    .values()
                    .any(|(of, _, relayed)| of == share && relayed.is_none()),
                lacks_receipts: self
                    .outbox
                    .values()
                    .any(|(of, _, relayed)| of == share && relayed.is_some())
                    && self.receipts.keys().all(|(of, ..)| of != share),
            })
        };
        self.shares.iter().filter_map(upstream).collect()
    }

    fn frontiers(&self, subscription: i64) -> Vec<(i32, Frontier)> {
        let lanes = self
            .shares
            .iter()
            .filter(|(share, _)| share.subscription == subscription && share.number >= 0);
        lanes
            .filter_map(|(share, row)| Some((share.number, row.checkpoint.as_ref()?.frontier())))
            .collect()
    }

    /// Gives each of a subscription's leases a new token. Returns their sums before and after; `None` while one is held.
    fn fence_all(&mut self, subscription: i64) -> Option<(i64, i64)> {
        let own = self
            .shares
            .iter_mut()
            .filter(|(share, _)| share.subscription == subscription);
        let mut rows: Vec<_> = own.map(|(_, row)| row).collect();
        if rows.iter().any(|row| row.live_holder().is_some()) {
            return None;
        }
        let before: i64 = rows.iter().map(|row| row.token).sum();
        rows.iter_mut()
            .for_each(|row| (row.token, row.holder) = (row.token + 1, None));
        Some((before, before + rows.len() as i64))
    }
}

pub struct SimulatedStore(pub Node);

async fn call<T>(
    node: &Node,
    name: &str,
    act: impl FnOnce(&mut World) -> StoreResult<T>,
) -> StoreResult<T> {
    node.call(name, act)
        .await
        .unwrap_or_else(|_| Err(StoreError::Unavailable(format!("{name} failed"))))
}

#[async_trait]
impl Store for SimulatedStore {
    fn name(&self) -> &'static str {
        "simulated"
    }

    fn lends(&self, transaction: TypeId) -> bool {
        transaction == TypeId::of::<Rows>()
    }

    fn set_timeout(&self, _: Duration) {}

    async fn migrate(&self) -> StoreResult<()> {
        call(&self.0, "migrate", |_| Ok(())).await
    }

    async fn register(&self, wanted: &Registering<'_>) -> StoreResult<Subscription> {
        call(&self.0, "register", |world| {
            let tables = &mut world.tables;
            let find = |name: &str| {
                tables
                    .names
                    .get(&(wanted.flow.into(), name.into()))
                    .copied()
            };
            let id = find(wanted.name)
                .or_else(|| find(wanted.renamed_from?))
                .unwrap_or(tables.subscriptions.len() as i64);
            tables
                .names
                .insert((wanted.flow.into(), wanted.name.into()), id);
            if id == tables.subscriptions.len() as i64 {
                tables.subscriptions.push(Subscription {
                    id,
                    first_name: wanted.name.into(),
                    resets: 0,
                    streams: wanted.streams.into(),
                    declaration: wanted.declaration.clone(),
                });
            }
            Ok(tables.subscriptions[id as usize].clone())
        })
        .await
    }

    async fn relatives(&self, flow: &str) -> StoreResult<Vec<Relative>> {
        call(&self.0, "relatives", |World { tables, .. }| {
            let relative = |((_, name), id): (&(String, String), &i64)| Relative {
                name: name.clone(),
                subscription: tables.subscriptions[*id as usize].clone(),
                has_run: tables
                    .instances
                    .values()
                    .any(|row| row.share.subscription == *id),
            };
            Ok(tables
                .names
                .iter()
                .filter(|((of, _), _)| of == flow)
                .map(relative)
                .collect())
        })
        .await
    }

    async fn seal(&self, subscription: i64) -> StoreResult<Option<i64>> {
        call(&self.0, "seal", |world| {
            Ok(world.tables.fence_all(subscription).map(|(_, after)| after))
        })
        .await
    }

    async fn hand_over(
        &self,
        old: i64,
        seal: i64,
        declaration: &Declaration,
        successor: i64,
    ) -> StoreResult<bool> {
        call(&self.0, "hand over", |World { tables, .. }| {
            if tables
                .fence_all(old)
                .is_none_or(|(before, _)| before != seal)
            {
                return Ok(false);
            }
            tables.subscriptions[old as usize].streams.clear();
            tables.subscriptions[old as usize].declaration = declaration.clone();
            let kept = tables
                .instances
                .values_mut()
                .filter(|row| matches!(row.stored.state, State::Parked | State::Queued));
            let unsent = tables
                .outbox
                .values_mut()
                .filter(|(_, _, relayed)| relayed.is_none());
            let shares = kept
                .map(|row| &mut row.share)
                .chain(unsent.map(|(share, ..)| share));
            shares
                .filter(|share| share.subscription == old)
                .for_each(|share| share.subscription = successor);
            Ok(true)
        })
        .await
    }

    async fn witness(&self, fence: Fence) -> StoreResult<i64> {
        call(&self.0, "witness", |world| {
            Ok(world.row(fence.share).witness(fence.token))
        })
        .await
    }

    async fn unsent(&self, _: ShareId) -> StoreResult<Vec<Unsent>> {
        Ok(Vec::new())
    }

    async fn shipment(&self, _: ShareId, _: &str, _: usize) -> StoreResult<Shipment> {
        unreachable!("no simulated flow has a sink")
    }

    async fn receipts(&self, share: ShareId) -> StoreResult<Vec<Sent>> {
        call(&self.0, "receipts", |world| {
            let own = world
                .tables
                .receipts
                .iter()
                .filter(|((of, ..), _)| *of == share);
            let sent = own.map(|((_, name, first), (receipt, _))| {
                (
                    name,
                    Sent {
                        name: name.clone(),
                        first: *first,
                        receipt: receipt.clone(),
                    },
                )
            });
            Ok(sent.collect::<BTreeMap<_, _>>().into_values().collect())
        })
        .await
    }

    async fn needed_from(&self, stream: &str) -> StoreResult<Option<EntryId>> {
        call(&self.0, "needed from", |world| {
            let is_read = world
                .tables
                .subscriptions
                .iter()
                .any(|of| of.streams.iter().any(|key| key == stream));
            Ok(is_read.then(EntryId::default))
        })
        .await
    }

    async fn note_deploy(&self, subscription: i64, deploy: Deploy<'_>) -> StoreResult<()> {
        call(&self.0, "note deploy", |World { tables, .. }| {
            if let Deploy::Accepted { outline, emits, .. } = deploy {
                tables
                    .deploys
                    .insert(subscription, (outline.into(), emits.into()));
            }
            Ok(())
        })
        .await
    }

    async fn outlines(&self) -> StoreResult<Vec<(i64, String)>> {
        call(&self.0, "outlines", |World { tables, .. }| {
            Ok(tables
                .deploys
                .iter()
                .map(|(id, (outline, _))| (*id, outline.clone()))
                .collect())
        })
        .await
    }

    async fn identity(&self) -> StoreResult<i64> {
        call(&self.0, "identity", |_| Ok(1)).await
    }

    async fn progress(&self, share: ShareId) -> StoreResult<Progress> {
        call(&self.0, "progress", |world| {
            Ok(world.row(share).progress.clone())
        })
        .await
    }

    async fn upstream(&self, stream: &str) -> StoreResult<Vec<Upstream>> {
        call(&self.0, "upstream", |world| {
            Ok(world.tables.upstream(stream))
        })
        .await
    }

    async fn add_shares(&self, subscription: i64, numbers: &[i32]) -> StoreResult<()> {
        call(&self.0, "add shares", |world| {
            for number in numbers {
                let checkpoint = world.tables.preset.get(number).map(|lanes| {
                    let lanes = lanes.iter().map(|(lane, advances)| LaneCheckpoint {
                        advances: advances.iter().copied().collect(),
                        ..LaneCheckpoint::at(*lane, Cursor::default())
                    });
                    Checkpoint {
                        lanes: lanes.collect(),
                        ..Checkpoint::default()
                    }
                });
                let share = ShareId {
                    subscription,
                    number: *number,
                };
                world.tables.shares.entry(share).or_insert(ShareRow {
                    checkpoint,
                    ..ShareRow::default()
                });
            }
            Ok(())
        })
        .await
    }

    async fn acquire(
        &self,
        share: ShareId,
        holder: &Holder,
        ttl: Duration,
    ) -> StoreResult<Option<Fence>> {
        call(&self.0, "acquire", |world| {
            let row = world.row(share);
            Ok(row.live_holder().is_none_or(|id| id == holder.id).then(|| {
                row.token += 1;
                row.holder = Some((holder.id, Instant::now() + ttl));
                Fence {
                    share,
                    token: row.token,
                    holder: holder.id,
                }
            }))
        })
        .await
    }

    async fn renew(
        &self,
        member: &Member,
        held: &[ShareId],
        ttl: Duration,
        _: &str,
    ) -> StoreResult<()> {
        call(&self.0, "renew", |world| {
            let renewed = (member.holder.id, Instant::now() + ttl);
            world
                .tables
                .nodes
                .insert(renewed.0, (member.clone(), renewed.1));
            for share in held {
                world
                    .row(*share)
                    .holder
                    .iter_mut()
                    .filter(|(id, _)| *id == renewed.0)
                    .for_each(|lease| *lease = renewed);
            }
            Ok(())
        })
        .await
    }

    async fn release(&self, fence: Fence) -> StoreResult<()> {
        call(&self.0, "release", |world| {
            let row = world.row(fence.share);
            if row.is_under(fence) {
                row.holder = None;
            }
            Ok(())
        })
        .await
    }

    async fn withdraw(&self, holder: Uuid) -> StoreResult<()> {
        call(&self.0, "withdraw", |world| {
            world.tables.nodes.remove(&holder);
            Ok(())
        })
        .await
    }

    async fn roster(&self) -> StoreResult<Roster> {
        call(&self.0, "roster", |World { tables, .. }| {
            let live = tables
                .nodes
                .values()
                .filter(|(_, expires)| *expires > Instant::now());
            let leases = tables.shares.iter().map(|(share, row)| LeaseState {
                share: *share,
                token: row.token,
                holder: row.live_holder(),
                witness: row.witness(row.token),
                is_paused: false,
                has_queued: tables
                    .instances
                    .values()
                    .any(|row| row.share == *share && row.stored.state == State::Queued),
            });
            Ok(Roster {
                members: live.map(|(member, _)| member.clone()).collect(),
                leases: leases.collect(),
            })
        })
        .await
    }

    async fn restore(&self, share: ShareId) -> StoreResult<Restored> {
        call(&self.0, "restore", |world| {
            let newest_end = world
                .tables
                .instances
                .values()
                .filter(|row| row.share == share)
                .filter_map(|row| row.end)
                .max();
            let row = world.row(share);
            let checkpoint = row.checkpoint.clone();
            let segments = row.segments.values().cloned().collect();
            Ok(Restored {
                checkpoint,
                segments,
                newest_end,
                ..Restored::default()
            })
        })
        .await
    }

    async fn frontiers(&self, subscription: i64) -> StoreResult<Vec<(i32, Frontier)>> {
        call(&self.0, "frontiers", |world| {
            Ok(world.tables.frontiers(subscription))
        })
        .await
    }

    async fn begin(&self, fence: Fence, _: Purpose) -> StoreResult<Box<dyn Transaction>> {
        let restores = call(&self.0, "begin", |world| {
            world.check(fence).map(|()| world.restores)
        })
        .await?;
        Ok(Box::new(Open {
            node: self.0.clone(),
            fence,
            restores,
            rows: Rows::default(),
            progress: None,
        }))
    }

    async fn instance(&self, id: Uuid) -> StoreResult<Option<StoredInstance>> {
        call(&self.0, "instance", |world| {
            Ok(world
                .tables
                .instances
                .get(&id)
                .map(|row| row.stored.clone()))
        })
        .await
    }

    async fn submit(
        &self,
        subscription: i64,
        id: Uuid,
        new: &NewInstance,
        input: &[u8],
    ) -> StoreResult<()> {
        call(&self.0, "submit", |world| {
            world.tables.instances.entry(id).or_insert_with(|| {
                InstanceRow::new(
                    ShareId {
                        subscription,
                        number: 0,
                    },
                    new,
                    State::Queued,
                    Some(input.into()),
                )
            });
            Ok(())
        })
        .await
    }

    async fn queued(&self, share: ShareId, limit: usize) -> StoreResult<Vec<Uuid>> {
        call(&self.0, "queued", |world| {
            let queued = world
                .tables
                .instances
                .iter()
                .filter(|(_, row)| row.share == share && row.stored.state == State::Queued);
            Ok(queued.map(|(id, _)| *id).take(limit).collect())
        })
        .await
    }

    async fn unrelayed(
        &self,
        share: ShareId,
        limit: usize,
    ) -> StoreResult<Vec<(i64, OutboxEvent)>> {
        call(&self.0, "unrelayed", |world| {
            let unsent = world
                .tables
                .outbox
                .iter()
                .filter(|(_, (of, _, relayed))| *of == share && relayed.is_none());
            Ok(unsent
                .map(|(seq, (_, event, _))| (*seq, event.clone()))
                .take(limit)
                .collect())
        })
        .await
    }

    async fn prune(&self, share: ShareId, retention: Duration, limit: usize) -> StoreResult<bool> {
        call(&self.0, "prune", |world| {
            let watermark = world
                .row(share)
                .checkpoint
                .as_ref()
                .map_or(i64::MIN, |stored| stored.released.watermark);
            let behind = world
                .tables
                .instances
                .values_mut()
                .filter(|row| row.share == share && row.end < Some(watermark));
            behind
                .filter(|row| row.stored.state == State::Running)
                .for_each(|row| row.stored.state = State::Parked);
            let is_old = |of: ShareId, since: Option<Instant>| {
                of == share && since.is_some_and(|since| since.elapsed() > retention)
            };
            let instances = world
                .tables
                .instances
                .extract_if(.., |_, row| {
                    is_old(row.share, row.ended) && row.end < Some(watermark)
                })
                .take(limit)
                .count();
            let events = world
                .tables
                .outbox
                .extract_if(.., |_, (of, _, relayed)| is_old(*of, *relayed))
                .take(limit)
                .count();
            world
                .tables
                .receipts
                .retain(|(of, ..), (_, since)| !is_old(*of, Some(*since)));
            Ok(instances.max(events) == limit)
        })
        .await
    }
}

struct Open {
    node: Node,
    fence: Fence,
    /// No connection outlives a restore.
    restores: u32,
    rows: Rows,
    progress: Option<(Progress, Option<Claim>)>,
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
