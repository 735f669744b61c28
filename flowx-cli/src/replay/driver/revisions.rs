//! Stands in for the journal in a replay with `--early` or `--corrections`: numbers each window's runs, and keeps the closed ones.

use std::collections::BTreeMap;

use flowx::Run;
use flowx::fold::Merge;

use super::{Driver, MAX_OPEN_WINDOWS, limit, window};
use crate::error::Error;
use crate::input::{Event, Key};
use crate::replay::rules::Rules;
use crate::replay::tally::{Numbers, Tally};
use crate::results::{Observer, Revision, Window};

/// A window's end, start and key.
type Place = (i64, i64, Key);

pub struct Revisions {
    early: Option<i64>,
    corrections: i64,
    /// When the open windows are next shown.
    next_early: Option<i64>,
    latest: BTreeMap<Place, Latest>,
}

#[derive(Default)]
struct Latest {
    /// `None` before the first run.
    revision: Option<u32>,
    count: u64,
    numbers: Numbers,
}

impl Revisions {
    pub fn of(rules: &Rules) -> Option<Self> {
        rules.has_revisions().then(|| Self {
            early: rules.early,
            corrections: rules.corrections.unwrap_or(0),
            next_early: None,
            latest: BTreeMap::new(),
        })
    }

    /// Whether the open windows are to be shown before a record that comes at `now`.
    pub fn is_early_due(&mut self, now: i64) -> bool {
        let Some(interval) = self.early else {
            return false;
        };
        let next = self.next_early.get_or_insert(now + interval);
        let is_due = *next <= now;
        if is_due {
            *next = now + interval;
        }
        is_due
    }

    /// Numbers a run, and gives the window's whole value. A correction's tally has its late records alone.
    pub fn run(&mut self, run: Run, window: Place, tally: &Tally) -> (Revision, Tally) {
        let latest = self.latest.entry(window).or_default();
        if run == Run::Correction {
            latest.count += tally.count;
            latest.numbers.merge(tally.numbers);
        } else {
            latest.count = tally.count;
            latest.numbers = tally.numbers;
        }
        let first = u32::from(run == Run::Correction);
        let revision = latest.revision.map_or(first, |before| before + 1);
        latest.revision = Some(revision);
        let whole = Tally {
            count: latest.count,
            numbers: latest.numbers,
            members: Vec::new(),
        };
        (Revision { run, revision }, whole)
    }

    /// Forgets the windows that can run no more.
    pub fn forget(&mut self, watermark: i64) {
        while let Some(first) = self.latest.first_entry()
            && first.key().0 + self.corrections <= watermark
        {
            first.remove();
        }
    }

    pub fn kept(&self) -> u64 {
        self.latest.len() as u64
    }
}

impl Driver {
    /// A burst of late records ends with the first record that is not late.
    pub(super) fn revise_before(
        &mut self,
        event: &Event,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        if event.time >= self.scan.watermark(0) {
            self.show_corrections(observer)?;
        }
        let now = event.arrival.unwrap_or(event.time);
        let Some(revisions) = self.revisions.as_mut() else {
            return Ok(());
        };
        let mut runs = Vec::new();
        if revisions.is_early_due(now) {
            self.scan.show_changed(0, |start, end, key, tally| {
                let run = revisions.run(Run::Early, (end, start, key.clone()), tally);
                runs.push(((end, start, key.clone()), run));
            });
            runs.sort_by(|(left, _), (right, _)| left.cmp(right));
        }
        self.show_runs(runs, observer)
    }

    pub(super) fn show_corrections(&mut self, observer: &mut impl Observer) -> Result<(), Error> {
        let Some(revisions) = self.revisions.as_mut() else {
            return Ok(());
        };
        let mut runs = Vec::new();
        self.scan.take_additions(0, |mut added| {
            self.gauges.release(&mut added.state);
            let window = (added.end, added.start, added.key);
            let run = revisions.run(Run::Correction, window.clone(), &added.state);
            runs.push((window, run));
        });
        revisions.forget(self.scan.watermark(0));
        if revisions.kept() > MAX_OPEN_WINDOWS {
            return limit(
                MAX_OPEN_WINDOWS,
                "windows that can still be corrected; use fewer keys or shorter --corrections",
            );
        }
        self.show_runs(runs, observer)
    }

    fn show_runs(
        &self,
        runs: Vec<(Place, (Revision, Tally))>,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        for ((end, start, key), (revision, tally)) in runs {
            observer.window(&Window {
                revision: Some(revision),
                ..window(key, start, end, [(&self.lanes[0].rules, tally)])
            })?;
        }
        Ok(())
    }
}
