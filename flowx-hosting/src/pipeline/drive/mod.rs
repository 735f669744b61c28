//! Drives one share's scan: takes messages from its readers, and hands on what the scan produces.
//!
//! The driver is one task, and only it touches the scan. It keeps these invariants:
//!
//! - It takes a message only when the scan has used up what it had, and the runner, the diverter and
//!   the resident limits all have room. A page keeps its room in the channel until it is scanned, so a
//!   slow flow stops the readers and memory stays bounded.
//! - Of the lanes that have a message, the one with the lowest watermark goes first. Otherwise the
//!   closed windows of a fast lane would pile up while they wait for a slow one.
//! - Whatever timing decides, which is an advance or a reading of the clock, is stored before the scan
//!   acts on it. A restart therefore builds the same windows.
//! - Everything that the scan produces is registered as in flight before it is handed on, and the
//!   checkpoint never passes work that is in flight.
//! - The frontier that it promises to flows downstream never passes a window that is in flight.
//! - Once the scan has failed, or a snapshot of it has, no new checkpoint is taken from it.
//! - When a reader fails, what was taken before is finished and checkpointed, and then the error is reported.

mod cut;
mod follow;
mod messages;
mod promise;
mod revisions;
mod silence;

use std::sync::Arc;
use std::time::Duration;

use flowx::{EntryId, Position};
use flowx_engine::trigger::{Duty, LaneSpec};
use flowx_engine::windowing::{
    ClosedBytes, LaneCheckpoint, LaneState, Load, NO_WATERMARK, Produced, QuietLanes, Scan,
    ScanError,
};
use follow::Following;
use promise::Promising;
use silence::PendingPull;
use tokio::time::{Instant, sleep_until};

use super::checkpoint::Checkpointer;
use super::in_flight::{InFlight, UnitId};
use super::read::inbox::{Backlog, Inboxes, Room};
use super::release::Releaser;
use super::resume::Rebuilt;
use super::revise;
use super::run::Runner;
use super::scan_failure::scan_failure;
use super::send::{Diverter, Senders};
use super::term::Term;
use super::worker::Stream;
use crate::Error;
use crate::fault::{Fault, Tasks, first_fault};
use crate::signals::Signal;

/// How far a status may be behind the scan.
const GAUGE_DELAY: Duration = Duration::from_millis(250);
/// How soon to look again whether other shares' closed windows have made room.
const CROWDED_PAUSE: Duration = Duration::from_millis(20);
/// How long events and rows may take to leave before a reader's failure is reported.
const OUTBOX_GRACE: Duration = Duration::from_secs(2);
/// The merge has no lane. Its one reader may always give it more.
const MERGE_STATE: LaneState = LaneState {
    watermark: NO_WATERMARK,
    is_drained: true,
    is_ahead: false,
    open: Load {
        records: 0,
        bytes: 0,
    },
};

pub(super) struct Driver<'a> {
    term: &'a Arc<Term>,
    stream: &'a Stream,
    /// The share's lanes. The merge has none, and one reader.
    lanes: &'a [LaneSpec],
    inboxes: Inboxes,
    readers: Vec<ReaderState>,
    quiet: QuietLanes,
    following: Following,
    promising: Promising,
    scan: Box<dyn Scan>,
    /// Whether the scan has been given something that it has not used up.
    is_scanning: bool,
    /// Whether a checkpoint may still be taken from the scan.
    scan_is_sound: bool,
    /// What the last message said of its source.
    backlog: Backlog,
    /// Whether closed windows, of this share or another, take the memory that more records would need.
    is_crowded: bool,
    runner: &'a mut Runner,
    diverter: Diverter,
    senders: &'a Senders,
    /// For each lane, the last entry on which earlier terms may have acted. After a crash that is
    /// unknown until the lane has reached its tail.
    acted_through: Vec<Option<EntryId>>,
    /// The readers and the diverter's writer.
    tasks: &'a mut Tasks,
    in_flight: InFlight,
    checkpointer: Checkpointer,
    /// Counts what the merge has gathered as resident, while more partials follow at once.
    gathering: Option<ClosedBytes>,
    /// Why a reader stopped, to report once what was read before is finished.
    source_failure: Option<Error>,
    /// When to copy the scan's state to the gauge; `None` while that has not changed.
    gauge_due: Option<Instant>,
    /// When to close the open cut; `None` while that has no record.
    cut_due: Option<Instant>,
    /// The records that an operator has had the fold skip.
    skipped: Vec<Position>,
    /// Whether the revisions have been asked to settle since the scan last moved.
    has_asked_to_settle: bool,
}

/// What the driver knows of one reader.
#[derive(Default)]
struct ReaderState {
    /// The room that the page being scanned takes in the channel.
    room: Option<Room>,
    /// Whether it has sent all that the driver is to wait for.
    at_end: bool,
    pending_pull: Option<PendingPull>,
    /// Whether the log has said that windows wait for its present silence.
    is_stall_logged: bool,
}

/// Why the driver's loop ended without a fault.
enum Served {
    /// The readers have ended, and all that they read is finished.
    Everything,
    UntilShutdown,
}

impl<'a> Driver<'a> {
    pub fn new(
        term: &'a Arc<Term>,
        stream: &'a Stream,
        rebuilt: Rebuilt,
        runner: &'a mut Runner,
        senders: &'a Senders,
        tasks: &'a mut Tasks,
    ) -> Self {
        let Rebuilt {
            scan,
            checkpoint,
            inboxes,
            upstreams,
            acted_through,
            skipped,
        } = rebuilt;
        // Reading has begun, so if nothing has been placed when the job ends, the job says so.
        term.worker.gauge.placement().note(0, &[]);
        let lanes = &term.held.share().lanes;
        let is_chained = |lane: &LaneCheckpoint| {
            lane.rules
                .as_ref()
                .is_some_and(|rules| rules.present.is_chained)
        };
        let streams = lanes.iter().zip(&checkpoint.lanes).map(|(spec, lane)| {
            is_chained(lane).then(|| stream.address(&term.worker.flow.config, *spec).to_string())
        });
        let following = Following::new(upstreams, streams);
        let mut quiet = QuietLanes::new(&stream.registration.trigger, lanes);
        for lane in (0..lanes.len()).filter(|lane| following.is_chained(*lane)) {
            quiet.never_idle(lane);
        }
        let releaser = Releaser::spawn(term, stream, tasks);
        let checkpointer = Checkpointer::new(term.clone(), checkpoint, stream, releaser);
        revise::spawn(term, stream, tasks);
        Self {
            term,
            senders,
            skipped,
            has_asked_to_settle: false,
            cut_due: None,
            acted_through,
            stream,
            lanes,
            readers: inboxes
                .each
                .iter()
                .map(|_| ReaderState::default())
                .collect(),
            inboxes,
            quiet,
            following,
            promising: Promising::new(),
            scan,
            is_scanning: true,
            scan_is_sound: true,
            backlog: Backlog::CaughtUp,
            is_crowded: false,
            runner,
            diverter: Diverter::spawn(term, stream, tasks),
            tasks,
            in_flight: InFlight::default(),
            checkpointer,
            gathering: None,
            source_failure: None,
            gauge_due: Some(Instant::now()),
        }
    }

    pub async fn run(mut self) -> Result<(), Fault> {
        let stop = match self.serve().await {
            Ok(Served::Everything) => return self.finish().await,
            Ok(Served::UntilShutdown) => None,
            Err(Fault::Stop(error)) => Some(error),
            Err(fault) => return Err(fault),
        };
        let wound_down = self.wind_down().await;
        stop.map_or(wound_down, |error| Err(error.into()))
    }

    async fn serve(&mut self) -> Result<Served, Fault> {
        let mut shutdown = std::pin::pin!(self.term.held.signals.reached(Signal::Shutdown));
        self.learn_of_upstream()?;
        loop {
            self.is_crowded = !self.is_merge() && self.term.worker.resident.is_crowded();
            self.scan_while_there_is_room()?;
            self.do_what_is_due().await?;
            let mut ready = None;
            if !self.is_scanning && self.has_room() {
                ready = self.furthest_behind();
                if ready.is_none() {
                    self.ask_quiet_lanes_to_look();
                    if self.has_read_everything()
                        && self.runner.is_idle()
                        && self.diverter.is_idle()
                        && self.has_settled_revisions().await?
                    {
                        return Ok(Served::Everything);
                    }
                }
            }
            let can_go_on = ready.is_some() || (self.is_scanning && self.has_room());
            let look_again = self.is_crowded.then(|| Instant::now() + CROWDED_PAUSE);
            let due = [
                self.checkpointer.due,
                self.gauge_due,
                self.following.due,
                self.promising.due,
                self.cut_due,
                look_again,
            ]
            .into_iter()
            .flatten()
            .min();
            tokio::select! {
                biased;
                () = &mut shutdown => return Ok(Served::UntilShutdown),
                fault = first_fault(self.tasks) => return Err(fault),
                unit = self.runner.next() => self.finished(unit?),
                Some(unit) = self.diverter.next() => self.finished(Some(unit)),
                () = self.checkpointer.take_request(&self.in_flight) => {}
                () = self.term.revising.changed.notified() => self.note_progress(),
                () = self.inboxes.receive() => {}
                () = tokio::task::coop::consume_budget(), if can_go_on => {
                    if let Some(reader) = ready {
                        self.take_message(reader).await?;
                    }
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    fn is_merge(&self) -> bool {
        self.lanes.is_empty()
    }

    fn has_room(&self) -> bool {
        self.runner.has_room() && self.diverter.has_room() && !self.is_crowded
    }

    fn state(&self, reader: usize) -> LaneState {
        if self.is_merge() {
            MERGE_STATE
        } else {
            self.scan.lane(reader)
        }
    }

    /// Of the readers that have a message which the scan can take, the one with the lowest watermark.
    fn furthest_behind(&self) -> Option<usize> {
        if self.source_failure.is_some() {
            return None;
        }
        (0..self.readers.len())
            .filter(|reader| !self.inboxes.each[*reader].messages.is_empty())
            .map(|reader| (reader, self.state(reader)))
            .filter(|(_, state)| state.is_drained && !state.is_ahead)
            .min_by_key(|(_, state)| state.watermark)
            .map(|(reader, _)| reader)
    }

    fn has_read_everything(&self) -> bool {
        let is_done = |(index, reader): (usize, &ReaderState)| {
            // A lane that is ahead of one which has ended can go no further.
            let is_blocked = self.lanes.len() > 1 && self.state(index).is_ahead;
            (reader.at_end && reader.pending_pull.is_none() && !self.awaits_look(index))
                || is_blocked
        };
        self.source_failure.is_some()
            || (self.cut_due.is_none() && self.readers.iter().enumerate().all(is_done))
    }

    /// Refreshes the gauge, polls the queue of instances, follows, cuts and promises, and writes a checkpoint, each if its time has come.
    async fn do_what_is_due(&mut self) -> Result<(), Fault> {
        if self
            .gauge_due
            .take_if(|due| *due <= Instant::now())
            .is_some()
        {
            self.term.held.gauge().serving(Some(&*self.scan));
        }
        if self.runner.queue_is_due() {
            self.runner.poll_queue().await?;
        }
        self.follow_upstream().await?;
        self.cut_if_due().await?;
        if self.promising.due.is_some_and(|due| due <= Instant::now()) {
            self.promise();
        }
        // Taking a snapshot clears the record of which accumulators have changed. If it then fails
        // to be written, a later one would leave them out.
        self.scan_is_sound = false;
        self.checkpointer
            .tend(&mut *self.scan, &self.in_flight)
            .await?;
        self.scan_is_sound = true;
        if self.term.held.share().duty == Duty::Contribute {
            // A snapshot removes the lane's closed windows, so a lane that was ahead can go on.
            let state = self.state(0);
            self.is_scanning |= !state.is_drained && !state.is_ahead;
        }
        Ok(())
    }

    fn scan_while_there_is_room(&mut self) -> Result<(), Error> {
        while self.is_scanning && self.has_room() {
            self.has_asked_to_settle = false;
            match self.scan.next().map_err(|error| self.give_up_scan(error))? {
                Some(produced) => self.hand_on(produced),
                None => {
                    self.is_scanning = false;
                    self.following.has_news = true;
                    self.free_scanned_pages();
                }
            }
            self.note_progress();
        }
        Ok(())
    }

    fn give_up_scan(&mut self, error: ScanError) -> Error {
        self.scan_is_sound = false;
        if let ScanError::FoldFailed {
            record: Some(record),
            ..
        } = error
        {
            self.term.held.failed_record.get_or_init(|| record);
        }
        scan_failure(error)
    }

    fn hand_on(
        &mut self,
        Produced {
            mark,
            windows,
            resident,
            rejected,
        }: Produced,
    ) {
        self.term
            .worker
            .gauge
            .placement()
            .note(windows.len(), &rejected);
        let unfinished = windows.len() + usize::from(!rejected.is_empty());
        let starts = windows
            .iter()
            .map(|closed| closed.window.start().as_micros());
        let unit = self.in_flight.open(mark, unfinished, starts.min());
        self.runner.add(unit, windows, resident);
        if !rejected.is_empty() {
            self.diverter.add(unit, rejected);
        }
    }

    /// Gives back the room of each page that the scan has used up, so that its reader can read another.
    fn free_scanned_pages(&mut self) {
        for reader in 0..self.readers.len() {
            if self.readers[reader].room.is_none() || !self.state(reader).is_drained {
                continue;
            }
            self.readers[reader].room = None;
            if let Some(gauge) = self.term.held.gauge().lanes.get(reader) {
                gauge.scanned(self.scan.cursor(reader).id);
                let (open, _) = self.scan.open_windows(reader);
                self.term.worker.gauge.placement().note(open, &[]);
            }
        }
    }

    fn note_progress(&mut self) {
        self.checkpointer.note_progress();
        if self.term.makes_promises() {
            self.promising.note_progress();
        }
        self.gauge_due
            .get_or_insert_with(|| Instant::now() + GAUGE_DELAY);
        // The merge sees a lane's closed windows only once they are checkpointed. While there is a
        // backlog, one checkpoint can carry many of them.
        let has_news =
            self.scan.has_news() && (self.backlog == Backlog::CaughtUp || self.state(0).is_ahead);
        if has_news || self.has_much_to_store() {
            self.checkpointer.hurry();
        }
    }

    fn finished(&mut self, unit: Option<UnitId>) {
        if let Some(unit) = unit {
            self.in_flight.finish_one(unit);
            self.note_progress();
        }
    }

    /// Stores the last promise, and how far the lanes have acted.
    async fn close_checkpoint(&mut self) -> Result<(), Fault> {
        if self.scan_is_sound {
            self.promise();
        }
        self.term.store_promise().await?;
        let lanes = self.acted_through.iter().enumerate();
        let acted_through =
            lanes.map(|(lane, earlier)| Some(self.scan.cursor(lane).id.max((*earlier)?)));
        self.checkpointer.close(acted_through.collect()).await
    }

    /// Checkpoints and empties the outbox, once everything that was read is finished.
    async fn finish(mut self) -> Result<(), Fault> {
        self.checkpointer
            .checkpoint(Some(&mut *self.scan), &self.in_flight)
            .await?;
        self.close_checkpoint().await?;
        let Some(error) = self.source_failure.take() else {
            return self.senders.send_all().await;
        };
        self.senders
            .send_until(Instant::now() + OUTBOX_GRACE)
            .await?;
        Err(error.into())
    }

    /// Lets what is running finish, starts nothing more, and checkpoints.
    async fn wind_down(&mut self) -> Result<(), Fault> {
        let deadline = Instant::now() + self.term.worker.flow.config.tuning.shutdown_timeout;
        self.runner.stop_starting();
        // What a failed diverter has not written stays in flight, and holds the checkpoint back.
        let mut diverter_works = true;
        while !self.runner.is_idle() || (diverter_works && !self.diverter.is_idle()) {
            tokio::select! {
                biased;
                unit = self.runner.next() => self.finished(unit?),
                unit = self.diverter.next(), if diverter_works => {
                    diverter_works = unit.is_some();
                    self.finished(unit);
                }
                () = sleep_until(deadline) => {
                    self.term.worker.note_overrun();
                    break;
                }
            }
        }
        let scan = self
            .scan_is_sound
            .then_some(&mut *self.scan as &mut dyn Scan);
        self.checkpointer.checkpoint(scan, &self.in_flight).await?;
        self.close_checkpoint().await?;
        self.senders.send_until(deadline).await
    }
}
