//! Reads a share's streams again, as far as its checkpoints, and places each record by its event time alone.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use flowx::{Cursor, Page, Position};
use flowx_engine::chain::Feed;
use flowx_engine::intake::{Decoded, PageDecoder, Standing};
use flowx_engine::rules::{RuleHistory, Rules};
use flowx_engine::trigger::{Duty, LaneSpec, Share};
use flowx_engine::windowing::{
    Checkpoint, ClosedWindow, END_OF_TIME, LaneCheckpoint, Load, Resident, Scan, ScanError,
    ScanSetup, Sifted, Verdict,
};

use crate::Error;
use crate::fault::{Fault, Tasks, first_fault};
use crate::journal::{Purpose, StoreError, Writes};
use crate::pipeline::read::upstream::{Upstreams, feed_of};
use crate::pipeline::read::{LaneStream, locate};
use crate::pipeline::scan_failure::scan_failure;
use crate::pipeline::send::Diverter;
use crate::pipeline::spool::{FEED_CONNECTION, SpoolUse};
use crate::pipeline::term::Term;
use crate::pipeline::worker::Stream;
use crate::source::Read;

/// Why a repair has stopped short.
pub(super) enum Setback {
    /// It cannot be made, for this reason. The subscription goes on.
    Refused(String),
    /// Its windows do not all fit in memory at once.
    TooLarge(ScanError),
    Fault(Fault),
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<StoreError> for Setback {
    fn from(error: StoreError) -> Self {
        Self::Fault(error.into())
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<ScanError> for Setback {
    fn from(error: ScanError) -> Self {
        match error {
            ScanError::Overflow { .. } | ScanError::JoinSide { .. } => Self::TooLarge(error),
            ScanError::FoldFailed { why, .. } => Self::Refused(format!("the fold {why}")),
            other => scan_failure(other).into(),
        }
    }
}

pub(super) struct Recount {
    term: Arc<Term>,
    stream: Stream,
    lanes: Vec<Lane>,
    pub upstreams: Upstreams,
    /// The windows that end by then are behind the share's checkpoint.
    pub watermark: i64,
}

struct Lane {
    stream: LaneStream,
    stored: LaneCheckpoint,
    from: Cursor,
}

/// What one reading has given.
pub(super) struct Counted {
    pub scan: Box<dyn Scan>,
    pub windows: Vec<ClosedWindow>,
    pub diverted: HashSet<Position>,
}

/// What one reading works with.
struct Reading {
    counted: Counted,
    diverter: Diverter,
    tasks: Tasks,
}

impl Recount {
    /// `None` until every lane has a checkpoint.
    ///
    /// Those are read in a transaction of the share's own. A journal that then goes back before them loses that commit too.
    pub async fn new(term: &Arc<Term>, stream: &Stream) -> Result<Option<Self>, Fault> {
        let upstreams = Upstreams::read(term).await?;
        let permit = term.worker.journal().await;
        let mut transaction = term.writer.begin(Purpose::Journal).await?;
        let checkpoints = transaction.checkpoints().await?;
        term.writer.commit(transaction, Writes::Nothing).await?;
        drop(permit);

        let share = term.held.share();
        let specs = match share.duty {
            Duty::Merge => stream.registration.trigger.lanes(),
            Duty::Run | Duty::Contribute => share.lanes.clone(),
        };
        let lane = |spec: LaneSpec| {
            let mut stored = checkpoints.iter().flat_map(|(_, stored)| &stored.lanes);
            let usage = SpoolUse::Inspect(term.subscription.id);
            let mut lane_stream =
                LaneStream::new(&term.worker, stream, spec, &Arc::default(), usage);
            lane_stream.is_chained = upstreams.is_chained(spec.input);
            Some(Lane {
                stream: lane_stream,
                stored: stored.find(|lane| lane.number == spec.number)?.clone(),
                from: Cursor::default(),
            })
        };
        let lanes: Option<Vec<_>> = specs.into_iter().map(lane).collect();
        let own = checkpoints
            .iter()
            .find(|(number, _)| *number == share.number);
        Ok(lanes.zip(own).map(|(lanes, (_, own))| Self {
            term: term.clone(),
            stream: stream.clone(),
            lanes,
            upstreams,
            watermark: own.released.watermark,
        }))
    }

    /// What the flows upstream have emitted so far, with the index of the lane that is to take it.
    pub fn feeds(&self) -> Vec<(usize, Feed)> {
        let mut feeds = Vec::new();
        for (index, Lane { stream, stored, .. }) in self.lanes.iter().enumerate() {
            for share in self.upstreams.shares(stream.lane.input) {
                let mut feed = feed_of(share, &stream.address.to_string(), &stored.excused);
                feed.has_passed_excused = true;
                feeds.push((index, feed));
            }
        }
        feeds
    }

    pub fn has_taken(&self, (lane, feed): &(usize, Feed)) -> bool {
        self.lanes[*lane].stored.mark.settled.seen.has_all(feed)
    }

    /// Whether a reading includes this entry of the lane with this number.
    pub fn covers(&self, lane: u16, entry: flowx::EntryId) -> bool {
        let mut lanes = self.lanes.iter().map(|lane| &lane.stored);
        lanes.any(|stored| stored.number == lane && entry <= stored.mark.settled.cursor.id)
    }

    /// Records from before this time were counted by the subscription that this one took over from.
    pub fn inherited_cut(&self) -> i64 {
        let cuts = self.lanes.iter().filter_map(|lane| lane.stored.inherited);
        cuts.map(|inherited| inherited.cut).fold(i64::MIN, i64::max)
    }

    /// Finds where each lane can be read from, and returns the event time from which the streams have every record.
    pub async fn locate(&mut self) -> Result<i64, Setback> {
        let mut whole_from = i64::MIN;
        for lane in &mut self.lanes {
            if !lane.stream.source().traits().replays {
                return Err(lane.refusal("cannot be read again"));
            }
            let input = &self.stream.registration.trigger.inputs[lane.stream.lane.input];
            let oldest =
                locate::oldest(&mut lane.stream, lane.stored.began, input.max_ahead).await?;
            lane.from = oldest.cursor;
            whole_from = whole_from.max(oldest.whole_from.ok_or_else(|| lane.is_not_whole())?);
        }
        Ok(whole_from)
    }

    /// Reads every lane through a sieve, and gives the windows of the records that it keeps.
    pub async fn read(
        &mut self,
        mut sieve: impl FnMut(Position, &Sifted) -> Verdict + Send,
    ) -> Result<Counted, Setback> {
        let mut tasks = Tasks::new();
        let mut reading = Reading {
            counted: Counted {
                scan: self.scan()?,
                windows: Vec::new(),
                diverted: HashSet::new(),
            },
            diverter: Diverter::spawn(&self.term, &self.stream, &mut tasks),
            tasks,
        };
        for index in 0..self.lanes.len() {
            let (decoder, rules) = self.decoder(self.lanes[index].stream.lane.input)?;
            let mut cursor = self.lanes[index].from;
            while let Some(page) = self.lanes[index].next_page(cursor).await? {
                cursor = page.end();
                let mut page = decoder.decode(page, rules);
                self.void_superseded(&mut page).await?;
                reading.counted.scan.load(index, page)?;
                reading.counted.scan.sift(index, &mut sieve);
                reading.drain().await?;
                tokio::task::yield_now().await;
            }
        }
        for index in 0..self.lanes.len() {
            reading.counted.scan.advance(index, END_OF_TIME);
        }
        reading.drain().await?;
        Ok(reading.counted)
    }

    fn scan(&self) -> Result<Box<dyn Scan>, ScanError> {
        let registration = &self.stream.registration;
        let fresh = |lane: &Lane| {
            let rules = self.rules(lane.stream.lane.input);
            LaneCheckpoint {
                partial_until: lane.stored.partial_until,
                rules: Some(RuleHistory::new(rules)),
                ..LaneCheckpoint::at(lane.stored.number, lane.from)
            }
        };
        let mut scan = registration.scan_once(ScanSetup {
            ids: self.term.ids.clone(),
            share: Share::whole(self.lanes.iter().map(|lane| lane.stream.lane).collect()),
            checkpoint: Checkpoint {
                lanes: self.lanes.iter().map(fresh).collect(),
                ..Checkpoint::default()
            },
            stored: Vec::new(),
            provided: self.term.worker.provided(),
            resident: Arc::new(Resident::new(self.term.worker.resident.limits)),
            ahead: Load::UNLIMITED,
        })?;
        scan.note_holes(self.upstreams.holes(&registration.trigger));
        Ok(scan)
    }

    /// As in a chained lane, no record moves the watermark. So none is late.
    fn rules(&self, input: usize) -> Rules {
        Rules {
            is_chained: true,
            ..Rules::of(&self.stream.registration.trigger, input)
        }
    }

    fn decoder(&self, input: usize) -> Result<(PageDecoder, Rules), ScanError> {
        let provided = self.term.worker.provided();
        let decoder = self.stream.registration.decoder(input, &provided)?;
        Ok((decoder, self.rules(input)))
    }

    /// Of a window that was recomputed upstream, only the events since then count.
    async fn void_superseded(&mut self, page: &mut Decoded) -> Result<(), Setback> {
        self.upstreams.vouch(page.standings()).await?;
        let windows = page
            .standings()
            .iter()
            .filter_map(|standing| match standing {
                Standing::Stamped(stamp) => Some(stamp.run.window),
                Standing::Foreign | Standing::Disowned => None,
            });
        let windows = Vec::from_iter(windows);
        let journal = self.term.worker.journal().await;
        let Some(repairs) = journal.repairs().filter(|_| !windows.is_empty()) else {
            return Ok(());
        };
        let restated = repairs.restated(&windows).await?;
        for standing in page.standings() {
            if let Standing::Stamped(stamp) = standing {
                stamp.run.restates = false;
                if restated.get(&stamp.run.window) > Some(&stamp.run.revision) {
                    *standing = Standing::Disowned;
                }
            }
        }
        Ok(())
    }
}

impl Lane {
    fn refusal(&self, what: &str) -> Setback {
        Setback::Refused(format!("the stream `{}` {what}", self.stream.address))
    }

    fn is_not_whole(&self) -> Setback {
        let why = match self.stream.address.connection.as_deref() {
            Some(FEED_CONNECTION) => {
                "a feed's records are kept for the `retention`, and only while the trigger has `revisions`"
            }
            _ => "nothing says which event times those had",
        };
        self.refusal(&format!(
            "no longer has its first entries: {why}; `flowx reset` runs the windows again from what the source still has"
        ))
    }

    /// `None` once the checkpoint is reached.
    async fn next_page(&mut self, after: Cursor) -> Result<Option<Page>, Setback> {
        let last = self.stored.mark.settled.cursor.id;
        if after.id >= last {
            return Ok(None);
        }
        loop {
            match self.stream.read(after).await {
                Ok(Read::Page(mut page)) => {
                    let covered = page.entries().take_while(|entry| entry.id() <= last);
                    page.truncate(covered.count());
                    return Ok(Some(page).filter(|page| !page.is_empty()));
                }
                Ok(Read::Watermark(_)) => {}
                Ok(Read::Idle | Read::End) if self.stream.source().traits().compacts => {
                    return Ok(None);
                }
                Ok(Read::Idle | Read::End) => {
                    return Err(self.refusal("ends before the checkpoint"));
                }
                Err(error) if error.is_loss() => {
                    return Err(self.refusal(&format!("is no longer whole: {error}")));
                }
                Err(error) => self.stream.recover(error).await?,
            }
        }
    }
}

impl Reading {
    /// Takes what the scan has made, and waits until the side output has what it diverted.
    async fn drain(&mut self) -> Result<(), Setback> {
        while let Some(produced) = self.counted.scan.next()? {
            self.counted.windows.extend(produced.windows);
            if produced.rejected.is_empty() {
                continue;
            }
            let positions = produced.rejected.iter().map(|record| record.position());
            self.counted.diverted.extend(positions);
            self.diverter.add(0, produced.rejected);
            tokio::select! {
                biased;
                fault = first_fault(&mut self.tasks) => return Err(fault.into()),
                Some(_) = self.diverter.next() => {}
            }
        }
        Ok(())
    }
}

/// The event times of the records that can be in the windows which end in this range.
pub(super) fn times_feeding(stream: &Stream, ends: &Range<i64>) -> Range<i64> {
    let registration = &stream.registration;
    let first_start = registration
        .earliest_start(ends.start)
        .max(flowx_spec::MIN_TIME);
    registration.trigger.times_feeding(first_start..ends.end)
}
