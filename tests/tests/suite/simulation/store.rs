//! A journal in memory. It passes the same conformance suite as PostgreSQL and SQLite.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use flowx::__private::{Checkpoint, Segment};
use flowx::{EntryId, Uuid};
use flowx_hosting::__private::*;
use flowx_hosting::source::async_trait;
use tokio::time::Instant;

use super::world::{Defect, Node, World};

/// What a transactional step writes to.
#[derive(Default)]
pub struct Rows(pub Vec<String>);

#[derive(Default)]
pub struct Tables {
    names: BTreeMap<(String, String), i64>,
    pub subscriptions: Vec<SubscriptionRow>,
    pub instances: BTreeMap<Uuid, InstanceRow>,
    outbox: BTreeMap<i64, (i64, OutboxEvent, Option<Instant>)>,
    pub rows: Vec<String>,
    /// Every event in commit order, and every advance, that was ever stored.
    pub events: Vec<String>,
    pub advances: BTreeSet<(EntryId, i64)>,
    /// The checkpoint with which a new subscription starts.
    pub preset: Option<Checkpoint>,
}

pub struct SubscriptionRow {
    subscription: Subscription,
    token: i64,
    holder: Option<(Uuid, String, Instant)>,
    pub checkpoint: Option<Checkpoint>,
    segments: BTreeMap<u64, Segment>,
}

pub struct InstanceRow {
    subscription: i64,
    end: Option<i64>,
    ended: Option<Instant>,
    pub stored: StoredInstance,
}

impl InstanceRow {
    fn new(subscription: i64, new: &NewInstance, state: State, input: Option<Vec<u8>>) -> Self {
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
        Self { subscription, end: new.bounds.map(|(_, end)| end), ended: None, stored }
    }
}

impl World {
    fn row(&mut self, subscription: i64) -> &mut SubscriptionRow {
        &mut self.tables.subscriptions[subscription as usize]
    }

    fn check(&mut self, fence: Fence) -> StoreResult<()> {
        if self.defect == Some(Defect::NoFence) || self.row(fence.subscription).token == fence.token {
            Ok(())
        } else {
            Err(StoreError::Fenced)
        }
    }

    fn write(&mut self, id: i64, writes: Writes<'_>) -> StoreResult<()> {
        match writes {
            Writes::Instances(writes) => return self.write_instances(id, writes),
            Writes::Checkpoint { checkpoint, snapshot, .. } => {
                let mut checkpoint = checkpoint.clone();
                if self.defect == Some(Defect::IgnoresOpenWindows) {
                    checkpoint.mark.resume = checkpoint.mark.settled;
                }
                self.tables.advances.extend(&checkpoint.advances);
                let row = self.row(id);
                row.checkpoint = Some(checkpoint);
                row.segments.retain(|serial, _| !snapshot.dropped.contains(serial));
                row.segments.extend(snapshot.added.iter().map(|segment| (segment.serial, segment.clone())));
            }
            Writes::Declaration { stream, declaration } => {
                let subscription = &mut self.row(id).subscription;
                (subscription.stream, subscription.declaration) = (stream.into(), declaration.clone());
            }
            Writes::Relayed(last) => {
                let own = self
                    .tables
                    .outbox
                    .range_mut(..=last)
                    .filter(|(_, (subscription, ..))| *subscription == id);
                own.for_each(|(_, (_, _, relayed))| *relayed = relayed.or(Some(Instant::now())));
            }
            Writes::Stopped { .. } => {}
        }
        Ok(())
    }

    fn write_instances(&mut self, subscription: i64, writes: &[&InstanceWrite]) -> StoreResult<()> {
        let tables = &mut self.tables;
        let clashes = |write: &&InstanceWrite| match tables.instances.get(&write.id) {
            Some(row) => {
                write.create.is_some() || row.stored.log.iter().any(|(chunk, _)| *chunk == write.chunk.0)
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
                    .map(|new| (write.id, InstanceRow::new(subscription, new, State::Running, None))),
            );
            let InstanceRow { stored, ended, .. } = tables.instances.get_mut(&write.id).unwrap();
            stored.log.push(write.chunk.clone());
            match write.outcome.clone() {
                Some(Outcome::Finished { output }) => {
                    (stored.state, stored.output, *ended) = (State::Finished, output, Some(Instant::now()))
                }
                Some(Outcome::Parked { input, error }) => {
                    (stored.state, stored.input, stored.error) =
                        (State::Parked, input.or(stored.input.take()), Some(error))
                }
                None => {}
            }
            for event in &write.events {
                tables.events.push(event.payload.clone());
                tables.outbox.insert(tables.events.len() as i64, (subscription, event.clone(), None));
            }
        }
        Ok(())
    }
}

pub struct SimulatedStore(pub Node);

async fn call<T>(node: &Node, name: &str, act: impl FnOnce(&mut World) -> StoreResult<T>) -> StoreResult<T> {
    node.call(name, act).await.unwrap_or_else(|_| Err(StoreError::Unavailable(format!("{name} failed"))))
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
            let find = |name: &str| tables.names.get(&(wanted.flow.into(), name.into())).copied();
            let id = find(wanted.name)
                .or_else(|| find(wanted.renamed_from?))
                .unwrap_or(tables.subscriptions.len() as i64);
            tables.names.insert((wanted.flow.into(), wanted.name.into()), id);
            if id == tables.subscriptions.len() as i64 {
                let subscription = Subscription {
                    id,
                    first_name: wanted.name.into(),
                    stream: wanted.stream.into(),
                    declaration: wanted.declaration.clone(),
                };
                tables.subscriptions.push(SubscriptionRow {
                    subscription,
                    token: 0,
                    holder: None,
                    checkpoint: tables.preset.clone(),
                    segments: BTreeMap::new(),
                });
            }
            Ok(world.row(id).subscription.clone())
        })
        .await
    }

    async fn acquire(&self, subscription: i64, holder: &Holder, ttl: Duration) -> StoreResult<Lease> {
        call(&self.0, "acquire", |world| {
            let row = world.row(subscription);
            if let Some((_, node, _)) =
                row.holder.as_ref().filter(|(id, _, expires)| *id != holder.id && *expires > Instant::now())
            {
                return Ok(Lease::HeldBy(node.clone()));
            }
            (row.token, row.holder) =
                (row.token + 1, Some((holder.id, holder.node.clone(), Instant::now() + ttl)));
            Ok(Lease::Granted(Fence { subscription, token: row.token }))
        })
        .await
    }

    async fn renew(&self, fence: Fence, ttl: Duration) -> StoreResult<()> {
        call(&self.0, "renew", |world| {
            world.check(fence)?;
            world
                .row(fence.subscription)
                .holder
                .iter_mut()
                .for_each(|(_, _, expires)| *expires = Instant::now() + ttl);
            Ok(())
        })
        .await
    }

    async fn restore(&self, subscription: i64) -> StoreResult<Restored> {
        call(&self.0, "restore", |world| {
            let newest_end = world
                .tables
                .instances
                .values()
                .filter(|row| row.subscription == subscription)
                .filter_map(|row| row.end)
                .max();
            let row = world.row(subscription);
            Ok(Restored {
                checkpoint: row.checkpoint.clone(),
                segments: row.segments.values().cloned().collect(),
                newest_end,
                accepted_loss: None,
            })
        })
        .await
    }

    async fn begin(&self, fence: Fence) -> StoreResult<Box<dyn Transaction>> {
        call(&self.0, "begin", |world| world.check(fence)).await?;
        Ok(Box::new(Open { node: self.0.clone(), fence, rows: Rows::default() }))
    }

    async fn instance(&self, id: Uuid) -> StoreResult<Option<StoredInstance>> {
        call(&self.0, "instance", |world| Ok(world.tables.instances.get(&id).map(|row| row.stored.clone())))
            .await
    }

    async fn submit(&self, subscription: i64, id: Uuid, new: &NewInstance, input: &[u8]) -> StoreResult<()> {
        call(&self.0, "submit", |world| {
            world
                .tables
                .instances
                .entry(id)
                .or_insert_with(|| InstanceRow::new(subscription, new, State::Queued, Some(input.into())));
            Ok(())
        })
        .await
    }

    async fn queued(&self, subscription: i64, limit: usize) -> StoreResult<Vec<Uuid>> {
        call(&self.0, "queued", |world| {
            let queued = world
                .tables
                .instances
                .iter()
                .filter(|(_, row)| row.subscription == subscription && row.stored.state == State::Queued);
            Ok(queued.map(|(id, _)| *id).take(limit).collect())
        })
        .await
    }

    async fn unrelayed(&self, subscription: i64, limit: usize) -> StoreResult<Vec<(i64, OutboxEvent)>> {
        call(&self.0, "unrelayed", |world| {
            let unsent = world
                .tables
                .outbox
                .iter()
                .filter(|(_, (of, _, relayed))| *of == subscription && relayed.is_none());
            Ok(unsent.map(|(seq, (_, event, _))| (*seq, event.clone())).take(limit).collect())
        })
        .await
    }

    async fn prune(
        &self,
        subscription: i64,
        watermark: i64,
        retention: Duration,
        limit: usize,
    ) -> StoreResult<bool> {
        call(&self.0, "prune", |world| {
            let behind = world
                .tables
                .instances
                .values_mut()
                .filter(|row| row.subscription == subscription && row.end < Some(watermark));
            behind
                .filter(|row| row.stored.state == State::Running)
                .for_each(|row| row.stored.state = State::Parked);
            let is_old = |of: i64, since: Option<Instant>| {
                of == subscription && since.is_some_and(|since| since.elapsed() > retention)
            };
            let instances = world
                .tables
                .instances
                .extract_if(.., |_, row| is_old(row.subscription, row.ended) && row.end < Some(watermark))
                .take(limit)
                .count();
            let events = world
                .tables
                .outbox
                .extract_if(.., |_, (of, _, relayed)| is_old(*of, *relayed))
                .take(limit)
                .count();
            Ok(instances.max(events) == limit)
        })
        .await
    }
}

struct Open {
    node: Node,
    fence: Fence,
    rows: Rows,
}

#[async_trait]
impl Transaction for Open {
    fn lend(&mut self, _: TypeId) -> Option<&mut (dyn Any + Send)> {
        Some(&mut self.rows)
    }

    /// Checking the fence again stands for a successor's ending the transaction.
    async fn commit(self: Box<Self>, writes: Writes<'_>) -> StoreResult<()> {
        call(&self.node, "commit", |world| {
            world.check(self.fence)?;
            world.write(self.fence.subscription, writes)?;
            world.tables.rows.extend_from_slice(&self.rows.0);
            Ok(())
        })
        .await
    }

    async fn rollback(self: Box<Self>) -> StoreResult<()> {
        call(&self.node, "rollback", |_| Ok(())).await
    }
}
