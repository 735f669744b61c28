//! A journal in memory. It passes the same conformance suite as PostgreSQL and SQLite.

mod revisions;
mod sinks;
mod tables;
mod transaction;

use std::any::TypeId;
use std::collections::BTreeMap;
use std::time::Duration;

use flowx::{Cursor, EntryId, Run, Uuid};
use flowx_engine::windowing::{Checkpoint, Frontier, LaneCheckpoint, RecordId, StoredFold};
use flowx_hosting::source::async_trait;
use flowx_journal::store::*;
use tokio::time::Instant;

use crate::world::{Defect, Node, World};
pub use tables::{Advances, Rows, Tables};
use tables::{InstanceRow, ShareRow};
use transaction::Open;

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

    async fn unsent(&self, share: ShareId) -> StoreResult<Vec<Unsent>> {
        call(&self.0, "unsent", |world| {
            Ok(world.tables.sinks.unsent(share))
        })
        .await
    }

    async fn shipment(
        &self,
        share: ShareId,
        _: &str,
        max_rows: usize,
        _: usize,
    ) -> StoreResult<Shipment> {
        call(&self.0, "shipment", |world| {
            Ok(world.tables.sinks.shipment(share, max_rows))
        })
        .await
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
            let bundled = match world.defect {
                Some(Defect::ForgetsBundles) => Default::default(),
                _ => world.tables.bundled(share),
            };
            let row = world.row(share);
            let checkpoint = row.checkpoint.clone();
            let segments = row.segments.values().cloned().collect();
            Ok(Restored {
                checkpoint,
                segments,
                newest_end,
                bundled,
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
                .filter(|row| !row.is_bundled)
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

    async fn latest_run(&self, window: Uuid) -> StoreResult<Option<(Run, u32)>> {
        call(&self.0, "latest run", |world| {
            Ok(world.tables.latest_run(window))
        })
        .await
    }

    async fn unrevised(&self, share: ShareId, limit: usize) -> StoreResult<Unrevised> {
        call(&self.0, "unrevised", |world| {
            Ok(world.tables.unrevised(share, limit))
        })
        .await
    }

    async fn closed_ids(&self, share: ShareId, ids: &[RecordId]) -> StoreResult<Vec<RecordId>> {
        call(&self.0, "closed ids", |world| match world.defect {
            Some(Defect::ForgetsClosedIds) => Ok(Vec::new()),
            _ => Ok(world.tables.closed_ids(share, ids)),
        })
        .await
    }

    async fn stored_fold(&self, subscription: i64, share: Option<i32>) -> StoreResult<StoredFold> {
        call(&self.0, "stored fold", |world| {
            Ok(world.tables.stored_fold(subscription, share))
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
                .filter(|row| row.share == share && row.end.is_some_and(|end| end < watermark));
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
            world.tables.prune_revisions(share);
            Ok(instances.max(events) == limit)
        })
        .await
    }
}
