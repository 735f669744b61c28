//! The rows of the windows that run more than once.

use std::collections::BTreeMap;

use flowx::{Run, Uuid};
use flowx_engine::windowing::{Addition, IdChunk, RecordId, Snapshot, StoredFold, StoredShare};
use flowx_journal::store::*;

use super::tables::{InstanceRow, Tables};

#[derive(Clone, Default)]
pub struct Revisions {
    pub latest: BTreeMap<Uuid, (ShareId, RunWrite)>,
    /// By sequence number, each with its subscription.
    pub additions: BTreeMap<i64, (i64, Addition)>,
    last_seq: i64,
    pub ids: Vec<(ShareId, IdChunk)>,
}

impl Tables {
    pub(super) fn add_snapshot(&mut self, share: ShareId, snapshot: &Snapshot) {
        let revisions = &mut self.revisions;
        for addition in &snapshot.additions {
            revisions.last_seq += 1;
            let row = (share.subscription, addition.clone());
            revisions.additions.insert(revisions.last_seq, row);
        }
        let chunks = snapshot.ids.iter().map(|chunk| (share, chunk.clone()));
        revisions.ids.extend(chunks);
    }

    pub(super) fn note_run(&mut self, share: ShareId, run: &RunWrite) {
        let before = self
            .revisions
            .latest
            .insert(run.window_id, (share, run.clone()));
        if let Some((_, early)) = before.filter(|(_, before)| before.window.is_early()) {
            self.instances.remove(&early.instance);
        }
    }

    pub(super) fn queue_runs(&mut self, share: ShareId, write: &RevisionWrite) {
        for QueuedRun { run, key, input } in &write.runs {
            self.note_run(share, run);
            let new = NewInstance {
                key: key.clone(),
                bounds: Some((run.window.start().as_micros(), run.window.end().as_micros())),
                count: run.count,
                digest: run.digest,
                ..NewInstance::default()
            };
            let row = InstanceRow::new(share, &new, State::Queued, Some(input.clone()));
            self.instances.insert(run.instance, row);
        }
        let additions = &mut self.revisions.additions;
        additions.retain(|seq, _| !write.covered.contains(seq));
    }

    pub(super) fn latest_run(&self, window: Uuid) -> Option<(Run, u32)> {
        let (_, latest) = self.revisions.latest.get(&window)?;
        Some((latest.window.run(), latest.window.revision()))
    }

    fn latest_instance(&self, window: Uuid) -> Option<(Uuid, State)> {
        let latest = self.revisions.latest.get(&window);
        let id = latest.map_or(window, |(_, latest)| latest.instance);
        Some((id, self.instances.get(&id)?.stored.state))
    }

    fn state_of(&self, window: Uuid) -> State {
        let latest = self.latest_instance(window);
        latest.map_or(State::Finished, |(_, state)| state)
    }

    pub(super) fn revised(&self, window: Uuid) -> RevisedWindow {
        let latest = self.revisions.latest.get(&window);
        let additions = self.revisions.additions.iter();
        let additions = additions.map(|(seq, (_, addition))| (*seq, addition.clone()));
        RevisedWindow {
            latest: latest.map(|(_, latest)| LatestRun {
                run: latest.window.run(),
                revision: latest.window.revision(),
                count: latest.count,
                digest: latest.digest,
                kept: latest.kept.clone(),
            }),
            instance: self.latest_instance(window),
            additions: additions
                .filter(|(_, added)| added.window == window)
                .collect(),
        }
    }

    fn watermark(&self, share: ShareId) -> i64 {
        let checkpoint = self.shares[&share].checkpoint.as_ref();
        checkpoint.map_or(i64::MIN, |stored| stored.released.watermark)
    }

    pub(super) fn unrevised(&self, share: ShareId, limit: usize) -> Unrevised {
        let is_own = |(subscription, addition): &&(i64, Addition)| {
            (*subscription, addition.share) == (share.subscription, share.number)
        };
        let own = self.revisions.additions.values().filter(is_own);
        let mut added = Vec::from_iter(own.map(|(_, added)| (added.bounds.1, added.window)));
        added.sort_unstable();
        added.dedup();
        let queued = self.instances.values();
        let queued = queued.filter(|row| row.share == share && row.stored.state == State::Queued);
        let queued = queued.filter_map(|row| row.end).min();
        let unparked = added
            .iter()
            .find(|(_, id)| self.state_of(*id) != State::Parked);
        let due = added.iter().filter(|(end, id)| {
            *end <= self.watermark(share) && self.state_of(*id) == State::Finished
        });
        Unrevised {
            due: due.map(|(_, id)| *id).take(limit).collect(),
            has_additions: !added.is_empty(),
            has_queued: queued.is_some(),
            first_end: unparked
                .map(|(end, _)| *end)
                .into_iter()
                .chain(queued)
                .min(),
        }
    }

    pub(super) fn closed_ids(&self, share: ShareId, ids: &[RecordId]) -> Vec<RecordId> {
        let is_stored = |id: &&RecordId| {
            let mut chunks = self.revisions.ids.iter();
            chunks.any(|(of, chunk)| *of == share && id.is_in(&chunk.body))
        };
        ids.iter().filter(is_stored).copied().collect()
    }

    pub(super) fn stored_fold(&self, subscription: i64, only: Option<i32>) -> StoredFold {
        let shares = self.shares.iter().filter(|(share, _)| {
            share.subscription == subscription && only.is_none_or(|only| only == share.number)
        });
        let shares = shares.filter_map(|(share, row)| {
            Some(StoredShare {
                number: share.number,
                checkpoint: row.checkpoint.clone()?,
                segments: row.segments.values().cloned().collect(),
            })
        });
        let partials = self
            .partials
            .iter()
            .filter(|((of, _), _)| *of == subscription);
        StoredFold {
            shares: shares.collect(),
            partials: partials.map(|(_, partial)| partial.clone()).collect(),
        }
    }

    pub(super) fn prune_revisions(&mut self, share: ShareId) {
        let watermark = self.watermark(share);
        let is_over = |(id, (of, latest)): &(&Uuid, &(ShareId, RunWrite))| {
            *of == share
                && latest.keep_until < watermark
                && self.state_of(**id) == State::Finished
                && self.revised(**id).additions.is_empty()
        };
        let over = self.revisions.latest.iter().filter(is_over);
        for id in Vec::from_iter(over.map(|(id, _)| *id)) {
            self.revisions.latest.remove(&id);
        }
        let ids = &mut self.revisions.ids;
        ids.retain(|(of, chunk)| *of != share || chunk.keep_until >= watermark);
    }
}
