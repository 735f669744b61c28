//! What a host needs in order to run a window at another time than when it closes.

use std::sync::Arc;

use super::correction::Parts;
use super::grid::{Grid, earliest_start};
use super::registration::Registration;
use super::scan::mistyped;
use super::{
    Checkpoint, ClosedWindow, Corrected, Corrector, END_OF_TIME, Frontier, Kept, Load, Partial,
    Resident, Scan, ScanError, ScanSetup, Segment,
};
use crate::capability::erased::Provided;
use crate::data::Value;
use crate::trigger::{Duty, Share};
use crate::window::{Window, WindowIds};

/// What the journal has of a fold's open windows, as of one moment.
#[derive(Debug, Clone, Default)]
pub struct StoredFold {
    /// Each share that has a checkpoint.
    pub shares: Vec<StoredShare>,
    /// In order of id.
    pub partials: Vec<Partial>,
}

/// One share of a [`StoredFold`].
#[derive(Debug, Clone, Default)]
pub struct StoredShare {
    /// The share's number.
    pub number: i32,
    /// Its checkpoint.
    pub checkpoint: Checkpoint,
    /// In order of serial.
    pub segments: Vec<Segment>,
}

impl Registration {
    /// Says of a window's input, which nothing else may hold yet, which run it is for.
    pub fn revise(&self, closed: &mut ClosedWindow, window: Window) -> Result<(), ScanError> {
        *(self.window_of)(&mut closed.input).ok_or_else(mistyped)? = window;
        closed.window = window;
        Ok(())
    }

    fn corrector(&self) -> Result<(Corrector, &str), ScanError> {
        let version = self.fold.as_ref().map(|fold| &*fold.version);
        self.corrector.zip(version).ok_or_else(mistyped)
    }

    /// Returns what the journal is to keep of a closed window, if the trigger takes corrections.
    pub fn keep(&self, input: &Value) -> Result<Option<Kept>, ScanError> {
        if self.trigger.corrections.is_none() {
            return Ok(None);
        }
        let (corrector, version) = self.corrector()?;
        (corrector.keep)(input, version).map(Some)
    }

    /// Adds late records to what was kept of a window. There is at least one addition.
    pub fn correct(
        &self,
        window: Window,
        before: Option<&Kept>,
        additions: &[&Kept],
        provided: &Provided,
    ) -> Result<Corrected, ScanError> {
        let (corrector, version) = self.corrector()?;
        let fold = self.fold.as_ref().and_then(|fold| fold.value_in(provided));
        (corrector.correct)(Parts {
            window,
            before,
            additions,
            fold: &fold.ok_or_else(mistyped)?,
            version,
        })
    }

    /// Returns the fold of the late records alone, if this is the input of a correction.
    pub fn added(&self, input: &Value) -> Option<Value> {
        (self.corrector?.added)(input)
    }

    /// Returns the earliest start of any window that this watermark leaves open.
    pub fn earliest_start(&self, watermark: i64) -> i64 {
        earliest_start(&self.trigger, watermark)
    }

    /// Returns a time by which every window has ended that starts before `time`.
    pub fn last_end_before(&self, time: i64) -> i64 {
        let grid =
            Grid::of(self.trigger.shape.clone()).filter(|_| self.trigger.zone_from.is_none());
        grid.map_or(time + self.trigger.shape.longest(), |mut grid| {
            let last = *grid.covering(time - 1, time - 1).end();
            grid.end(last)
        })
    }

    /// Builds a scan that is given some records and then ended, so that all its windows close at once.
    ///
    /// That end is not the input's, so it makes no window partial, and it runs no empty one.
    pub fn scan_once(&self, setup: ScanSetup) -> Result<Box<dyn Scan>, ScanError> {
        let mut once = self.clone();
        once.trigger.until = None;
        once.trigger.empty = 0;
        once.trigger.corrections = None;
        once.scan(setup)
    }

    /// Returns the open windows of a fold, as they would be if they closed now.
    pub fn open_windows(
        &self,
        mut stored: StoredFold,
        provided: &Provided,
    ) -> Result<Vec<ClosedWindow>, ScanError> {
        let mut scan_of = |share: &Share| {
            let is_own = |stored: &mut StoredShare| stored.number == share.number;
            let own = stored.shares.extract_if(.., is_own).next();
            let own = own.or_else(|| (share.duty == Duty::Merge).then(StoredShare::default))?;
            let frontier = own.checkpoint.frontier();
            let scan = self.scan_once(ScanSetup {
                ids: WindowIds::default(),
                share: share.clone(),
                checkpoint: own.checkpoint,
                stored: own.segments,
                provided: provided.clone(),
                resident: Arc::new(Resident::new(Load::UNLIMITED)),
                ahead: Load::UNLIMITED,
            });
            Some(scan.map(|scan| (scan, frontier)))
        };
        let mut windows = Vec::new();
        let mut merge = None;
        let mut lanes: Option<Frontier> = None;
        for share in self.shares() {
            let Some((mut scan, frontier)) = scan_of(&share).transpose()? else {
                continue;
            };
            if share.duty == Duty::Merge {
                merge = Some(scan);
                continue;
            }
            scan.advance(0, END_OF_TIME);
            windows.extend(all_windows(&mut *scan)?);
            if share.duty == Duty::Contribute {
                stored.partials.extend(scan.snapshot()?.partials);
                lanes = Some(lanes.map_or(frontier, |others| others.and(frontier)));
            }
        }
        if let Some((mut merge, mut frontier)) = merge.zip(lanes) {
            frontier.passed.all = END_OF_TIME;
            merge.collect(&stored.partials, frontier)?;
            windows.extend(all_windows(&mut *merge)?);
        }
        Ok(windows)
    }
}

fn all_windows(scan: &mut dyn Scan) -> Result<Vec<ClosedWindow>, ScanError> {
    let mut windows = Vec::new();
    while let Some(produced) = scan.next()? {
        windows.extend(produced.windows);
    }
    Ok(windows)
}
