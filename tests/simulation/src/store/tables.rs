//! What the journal in memory holds.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use flowx::{EntryId, Uuid};
use flowx_engine::chain::split_stamp;
use flowx_engine::trigger::Share;
use flowx_engine::windowing::{Checkpoint, Frontier, Partial, PartialId, Segment};
use flowx_journal::store::*;
use tokio::time::Instant;

use super::revisions::Revisions;
use super::sinks::Sinks;
use crate::world::{Defect, World};

/// What a transactional step writes to.
#[derive(Default)]
pub struct Rows(pub Vec<String>);

#[derive(Clone, Default)]
pub struct Tables {
    pub(super) names: BTreeMap<(String, String), i64>,
    pub(super) subscriptions: Vec<Subscription>,
    /// By subscription: its outline, and the streams to which it emits.
    pub deploys: BTreeMap<i64, (String, Vec<Port>)>,
    pub(super) claims: BTreeMap<i64, i64>,
    pub(super) nodes: BTreeMap<Uuid, (Member, Instant)>,
    pub shares: BTreeMap<ShareId, ShareRow>,
    pub partials: BTreeMap<(i64, PartialId), Partial>,
    pub instances: BTreeMap<Uuid, InstanceRow>,
    pub revisions: Revisions,
    pub sinks: Sinks,
    pub(super) outbox: BTreeMap<i64, (ShareId, OutboxEvent, Option<Instant>)>,
    pub(super) receipts: BTreeMap<(ShareId, String, i64), (String, Instant)>,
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
    pub(super) token: i64,
    pub(super) holder: Option<(Uuid, Instant)>,
    pub checkpoint: Option<Checkpoint>,
    pub(super) segments: BTreeMap<u64, Segment>,
    pub(super) progress: Progress,
    /// By token and serial.
    pub(super) witnesses: BTreeSet<(i64, i64)>,
}

impl ShareRow {
    pub(super) fn witness(&self, token: i64) -> i64 {
        self.witnesses
            .range((token, 0)..(token + 1, 0))
            .next_back()
            .map_or(0, |(_, serial)| *serial)
    }

    pub(super) fn is_under(&self, fence: Fence) -> bool {
        self.token == fence.token
            && self
                .holder
                .is_some_and(|(holder, _)| holder == fence.holder)
    }

    pub(super) fn live_holder(&self) -> Option<Uuid> {
        self.holder
            .filter(|(_, expires)| *expires > Instant::now())
            .map(|(id, _)| id)
    }
}

#[derive(Clone)]
pub struct InstanceRow {
    pub(super) share: ShareId,
    pub(super) end: Option<i64>,
    pub(super) ended: Option<Instant>,
    /// Whether it shares a row with others, so that no key finds or guards it.
    pub(super) is_bundled: bool,
    pub stored: StoredInstance,
}

impl InstanceRow {
    pub(super) fn new(
        share: ShareId,
        new: &NewInstance,
        state: State,
        input: Option<Vec<u8>>,
    ) -> Self {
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
            is_bundled: false,
            stored,
        }
    }
}

impl World {
    pub(super) fn row(&mut self, share: ShareId) -> &mut ShareRow {
        self.tables.shares.get_mut(&share).unwrap()
    }

    pub(super) fn check(&mut self, fence: Fence) -> StoreResult<()> {
        if self.defect == Some(Defect::NoFence) || self.row(fence.share).is_under(fence) {
            Ok(())
        } else {
            Err(StoreError::Fenced)
        }
    }
}

impl Tables {
    pub(super) fn emit(&mut self, share: ShareId, events: &[OutboxEvent]) {
        for event in events {
            let unstamped = split_stamp(event.payload.as_bytes()).map(|(_, json)| json);
            self.events
                .push((share.number, unstamped.unwrap_or(event.payload.clone())));
            self.outbox
                .insert(self.events.len() as i64, (share, event.clone(), None));
        }
    }

    /// The bundled windows that a restart from the share's checkpoint may build again.
    pub(super) fn bundled(&self, share: ShareId) -> HashMap<Uuid, Contents> {
        let checkpoint = self.shares[&share].checkpoint.as_ref();
        let watermark = checkpoint.map(|stored| stored.released.watermark);
        let rows = self.instances.iter();
        rows.filter(|(_, row)| row.is_bundled && row.share == share && row.end >= watermark)
            .map(|(id, row)| {
                let StoredInstance { count, digest, .. } = row.stored;
                (*id, Contents { count, digest })
            })
            .collect()
    }

    pub(super) fn upstream(&self, stream: &str) -> Vec<Upstream> {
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

    pub(super) fn frontiers(&self, subscription: i64) -> Vec<(i32, Frontier)> {
        let lanes = self
            .shares
            .iter()
            .filter(|(share, _)| share.subscription == subscription && share.number >= 0);
        lanes
            .filter_map(|(share, row)| Some((share.number, row.checkpoint.as_ref()?.frontier())))
            .collect()
    }

    /// Gives each of a subscription's leases a new token. Returns their sums before and after; `None` while one is held.
    pub(super) fn fence_all(&mut self, subscription: i64) -> Option<(i64, i64)> {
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
