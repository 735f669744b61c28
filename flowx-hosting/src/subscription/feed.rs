//! A stream session's loop: takes pages while there is room, and hands on what the scan produces.

use std::sync::Arc;
use std::time::Duration;

use flowx_engine::trigger::{Duty, InputSpec, LaneSpec};
use flowx_engine::windowing::{ClosedBytes, END_OF_TIME, LaneState, Load, NO_WATERMARK, Produced, Scan};
use flowx_spec::micros;
use tokio::time::{Instant, sleep_until};

use super::checkpointer::Checkpointer;
use super::diverter::Diverter;
use super::inbox::{Decoding, Inboxes, Message, Room};
use super::ledger::{Ledger, UnitId};
use super::rebuild::{Rebuilt, rebuild, scan_failure};
use super::runner::Runner;
use super::session::{Session, Tasks, crashed, first_fault};
use super::{Signal, Stream};
use crate::Error;
use crate::executor::Fault;
use crate::journal::Subscription;

/// A lane that holds windows back for this long is named in the log.
pub(super) const STALL: Duration = Duration::from_secs(10);
/// How far a status may be behind the scan.
const GAUGE_DELAY: Duration = Duration::from_millis(250);
/// How soon to look again whether other shares' closed windows have made room.
const CROWDED_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Feed<'a> {
    session: &'a Arc<Session>,
    stream: &'a Stream,
    /// The share's lanes. The merge has none, and one reader.
    lanes: &'a [LaneSpec],
    inboxes: Inboxes,
    readers: Vec<Reading>,
    scan: Box<dyn Scan>,
    is_scanning: bool,
    scan_is_sound: bool,
    /// The last message was as large as one can be, so more is waiting.
    is_catching_up: bool,
    /// Closed windows, of this share or another, take the memory that more records would need.
    is_crowded: bool,
    runner: &'a mut Runner,
    diverter: Diverter,
    /// The readers and the diverter's writer.
    tasks: &'a mut Tasks,
    ledger: Ledger,
    checkpointer: Checkpointer,
    /// What the merge has gathered, while more partials follow at once.
    gathering: Option<ClosedBytes>,
    /// Why a reader stopped, to report once what was read before is finished.
    source_failure: Option<Error>,
    /// When to note in the gauge how the scan stands; `None` while that has not changed.
    gauge_due: Option<Instant>,
}

/// How one reader stands.
#[derive(Default)]
struct Reading {
    /// The room that the page being scanned takes in the channel.
    room: Option<Room>,
    /// It has sent all that this session is to wait for.
    at_end: bool,
    /// The watermark when the present silence began.
    before_silence: Option<i64>,
    /// Once it has been silent for `idle`: how far the lanes of other shares have come.
    idle_lead: Option<i64>,
    /// Once it is idle: the event time to which the clock has brought it, whether or not that was worth an advance.
    paced: Option<i64>,
    asked: Option<Asked>,
    is_named_stalled: bool,
}

/// An advance to make if a read that begins after this look finds nothing. So no advance passes a
/// record that was in the stream when the other lanes called for it.
struct Asked {
    look: u64,
    as_optional: i64,
    as_idle: i64,
}

impl<'a> Feed<'a> {
    pub async fn start(
        session: &'a Arc<Session>,
        stream: &'a Stream,
        subscription: &Subscription,
        runner: &'a mut Runner,
        tasks: &'a mut Tasks,
    ) -> Result<Self, Fault> {
        let Rebuilt { scan, checkpoint, inboxes, newest_end } =
            rebuild(session, stream, subscription, tasks).await?;
        runner.newest_end = newest_end;
        // From here on, a stream that gives nothing is worth a word when the job ends.
        session.worker.gauge.placement().note(0, &[]);
        Ok(Self {
            session,
            stream,
            lanes: &session.tenure.share().lanes,
            readers: inboxes.each.iter().map(|_| Reading::default()).collect(),
            inboxes,
            scan,
            is_scanning: true,
            scan_is_sound: true,
            is_catching_up: false,
            is_crowded: false,
            runner,
            diverter: Diverter::spawn(session, stream, tasks),
            tasks,
            ledger: Ledger::default(),
            checkpointer: Checkpointer::new(session.clone(), checkpoint, &stream.registration),
            gathering: None,
            source_failure: None,
            gauge_due: Some(Instant::now()),
        })
    }

    pub async fn run(mut self) -> Result<(), Fault> {
        let stop = match self.serve().await {
            Ok(Served::Everything) => {
                self.checkpointer.checkpoint(Some(&mut *self.scan), &self.ledger).await?;
                return match self.source_failure {
                    Some(error) => self
                        .session
                        .relay_until(Instant::now() + Duration::from_secs(2))
                        .await
                        .and(Err(error.into())),
                    None => self.session.relay_all().await,
                };
            }
            Ok(Served::UntilShutdown) => None,
            Err(Fault::Stop(error)) => Some(error),
            Err(fault) => return Err(fault),
        };
        let wound_down = self.wind_down().await;
        stop.map_or(wound_down, |error| Err(error.into()))
    }

    async fn serve(&mut self) -> Result<Served, Fault> {
        let mut shutdown = std::pin::pin!(self.session.tenure.signals.reached(Signal::Shutdown));
        loop {
            self.is_crowded = !self.lanes.is_empty() && self.session.worker.resident.is_crowded();
            self.scan_on()?;
            self.tend().await?;
            let mut ready = None;
            if !self.is_scanning && self.has_room() {
                ready = self.furthest_behind();
                if ready.is_none() {
                    self.ask_the_quiet();
                    if self.has_read_everything() && self.runner.is_idle() && self.diverter.is_idle() {
                        return Ok(Served::Everything);
                    }
                }
            }
            let can_go_on = ready.is_some() || (self.is_scanning && self.has_room());
            let look_again = self.is_crowded.then(|| Instant::now() + CROWDED_PAUSE);
            let due = [self.checkpointer.due, self.gauge_due, look_again].into_iter().flatten().min();
            tokio::select! {
                biased;
                () = &mut shutdown => return Ok(Served::UntilShutdown),
                fault = first_fault(self.tasks) => return Err(fault),
                unit = self.runner.next() => self.finished(unit?),
                Some(unit) = self.diverter.next() => self.finished(Some(unit)),
                () = self.checkpointer.take_request(&self.ledger) => {}
                () = self.inboxes.receive() => {}
                () = tokio::task::coop::consume_budget(), if can_go_on => {
                    if let Some(reader) = ready {
                        self.take(reader).await?;
                    }
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    fn has_room(&self) -> bool {
        self.runner.has_room() && self.diverter.has_room() && !self.is_crowded
    }

    fn state(&self, reader: usize) -> LaneState {
        let of_merge =
            LaneState { watermark: NO_WATERMARK, is_drained: true, is_ahead: false, open: Load::default() };
        if self.lanes.is_empty() { of_merge } else { self.scan.lane(reader) }
    }

    fn input(&self, lane: usize) -> &'a InputSpec {
        &self.stream.registration.trigger.inputs[self.lanes[lane].input]
    }

    /// Of the readers that have a message which the scan can take, the one that holds the windows back most.
    fn furthest_behind(&self) -> Option<usize> {
        let waiting =
            (0..self.readers.len()).filter(|reader| !self.inboxes.each[*reader].messages.is_empty());
        let states =
            waiting.filter(|_| self.source_failure.is_none()).map(|reader| (reader, self.state(reader)));
        let ready = states.filter(|(_, state)| state.is_drained && !state.is_ahead);
        ready.min_by_key(|(_, state)| state.watermark).map(|(reader, _)| reader)
    }

    /// A lane that is ahead of one which has ended can go no further.
    fn has_read_everything(&self) -> bool {
        let is_done = |(index, reader): (usize, &Reading)| {
            (reader.at_end && reader.asked.is_none()) || (self.lanes.len() > 1 && self.state(index).is_ahead)
        };
        self.source_failure.is_some() || self.readers.iter().enumerate().all(is_done)
    }

    async fn tend(&mut self) -> Result<(), Fault> {
        if self.gauge_due.take_if(|due| *due <= Instant::now()).is_some() {
            self.session.tenure.seat().gauge.serving(Some(&*self.scan));
        }
        if self.runner.queue_is_due() {
            self.runner.poll_queue().await?;
        }
        // A snapshot that fails has already forgotten which accumulators it had to write.
        self.scan_is_sound = false;
        self.checkpointer.tend(&mut *self.scan, &self.ledger).await?;
        self.scan_is_sound = true;
        if self.session.tenure.share().duty == Duty::Contribute {
            // A snapshot takes the closed windows that held the lane up.
            let LaneState { is_drained, is_ahead, .. } = self.state(0);
            self.is_scanning |= !is_drained && !is_ahead;
        }
        Ok(())
    }

    fn scan_on(&mut self) -> Result<(), Error> {
        while self.is_scanning && self.has_room() {
            match self.scan.next().map_err(scan_failure).inspect_err(|_| self.scan_is_sound = false)? {
                Some(Produced { mark, windows, resident, rejected }) => {
                    self.session.worker.gauge.placement().note(windows.len(), &rejected);
                    let unit = self.ledger.open(mark, windows.len() + usize::from(!rejected.is_empty()));
                    self.runner.add(unit, windows, resident);
                    if !rejected.is_empty() {
                        self.diverter.add(unit, rejected);
                    }
                }
                None => {
                    self.is_scanning = false;
                    for reader in 0..self.readers.len() {
                        if self.readers[reader].room.is_some() && self.state(reader).is_drained {
                            self.readers[reader].room = None;
                            if let Some(gauge) = self.session.tenure.seat().gauge.lanes.get(reader) {
                                gauge.scanned(self.scan.cursor(reader).id);
                                let (open, _) = self.scan.open_windows(reader);
                                self.session.worker.gauge.placement().note(open, &[]);
                            }
                        }
                    }
                }
            }
            self.note_progress();
        }
        Ok(())
    }

    fn note_progress(&mut self) {
        self.checkpointer.note_progress();
        self.gauge_due.get_or_insert_with(|| Instant::now() + GAUGE_DELAY);
        if self.scan.has_news() && (!self.is_catching_up || self.state(0).is_ahead) {
            self.checkpointer.hurry();
        }
    }

    fn finished(&mut self, unit: Option<UnitId>) {
        if let Some(unit) = unit {
            self.ledger.finish_part(unit);
            self.note_progress();
        }
    }

    async fn take(&mut self, reader: usize) -> Result<(), Fault> {
        let Some((message, room)) = self.inboxes.each[reader].messages.pop_front() else { return Ok(()) };
        match message {
            Message::Page(decoding, is_full) => {
                let page = match decoding {
                    Decoding::NotBegun(page, rules) => {
                        self.stream.registration.decode_under(rules, self.lanes[reader].input, page)
                    }
                    Decoding::Elsewhere(task) => task.await.map_err(crashed)?,
                };
                self.begin_scanning(reader, room, is_full);
                self.scan.load(reader, page).map_err(scan_failure)?;
                self.checkpointer.judge(&mut *self.scan, reader).await?;
            }
            Message::Partials(partials, frontier, is_full) => {
                self.begin_scanning(reader, room, is_full);
                let gathered = self.scan.collect(&partials, frontier).map_err(scan_failure);
                let gathered = gathered.inspect_err(|_| self.scan_is_sound = false)?;
                self.gathering = is_full.then_some(gathered);
            }
            Message::Watermark(watermark) => {
                let delay = self.stream.registration.trigger.delay(self.lanes[reader].input);
                self.advance(reader, watermark.saturating_sub(delay)).await?;
            }
            Message::Silence(silence, looks) => self.heed_silence(reader, silence, looks).await?,
            Message::End => {
                self.readers[reader] = Reading { at_end: true, ..Reading::default() };
                if !self.lanes.is_empty() {
                    self.checkpointer.reach_tail(reader, self.scan.cursor(reader)).await?;
                    self.advance(reader, END_OF_TIME).await?;
                }
            }
            Message::Stop(error) => {
                self.session.tenure.failed_lane.get_or_init(|| self.lanes[reader].number);
                self.source_failure = Some(error);
            }
        }
        Ok(())
    }

    fn begin_scanning(&mut self, reader: usize, room: Room, is_full: bool) {
        let reading = &mut self.readers[reader];
        *reading = Reading {
            room: Some(room),
            at_end: reading.at_end,
            asked: reading.asked.take(),
            ..Reading::default()
        };
        (self.is_scanning, self.is_catching_up) = (true, is_full);
        self.runner.set_catching_up(is_full);
    }

    async fn advance(&mut self, lane: usize, watermark: i64) -> Result<(), Fault> {
        self.is_scanning |= self.checkpointer.advance(&mut *self.scan, lane, watermark).await?;
        Ok(())
    }

    async fn heed_silence(&mut self, lane: usize, silence: Duration, looks: u64) -> Result<(), Fault> {
        self.checkpointer.reach_tail(lane, self.scan.cursor(lane)).await?;
        self.runner.set_catching_up(false);
        if std::mem::take(&mut self.is_catching_up) {
            self.note_progress();
        }
        let (session, input, watermark) = (self.session, self.input(lane), self.state(lane).watermark);
        let is_idle = input.idle.is_some_and(|idle| micros(silence) >= idle);
        let lead = match session.tenure.share().duty {
            Duty::Contribute if is_idle => {
                session.worker.stored_lead(session.fence.share.subscription).await?
            }
            _ => NO_WATERMARK,
        };

        let reading = &mut self.readers[lane];
        (reading.at_end, reading.idle_lead) = (session.worker.until_caught_up, is_idle.then_some(lead));
        let before = reading.before_silence.filter(|_| !silence.is_zero()).unwrap_or(watermark);
        let lag = self.stream.registration.trigger.lag(self.lanes[lane].input);
        reading.before_silence = Some(before);
        reading.paced = is_idle.then(|| before.saturating_add(micros(silence) + lag));
        let answered = reading.asked.take_if(|asked| asked.look <= looks);
        let (as_optional, as_idle) =
            answered.map_or((NO_WATERMARK, NO_WATERMARK), |asked| (asked.as_optional, asked.as_idle));
        let earned = if is_idle {
            as_optional.max(as_idle).max(before.saturating_add(micros(silence)))
        } else {
            as_optional
        };
        // An advance that closes nothing is not worth a write.
        if earned > watermark && self.scan.outlook(lane).due.is_some_and(|due| due <= earned) {
            return self.advance(lane, earned).await;
        }

        let holds_windows = silence >= STALL && self.scan.first_waiting().is_some_and(|end| end > watermark);
        if holds_windows && !std::mem::replace(&mut self.readers[lane].is_named_stalled, true) {
            let name =
                if input.name.is_empty() { String::new() } else { format!("the input `{}` on ", input.name) };
            tracing::warn!(
                "{}: windows wait for {name}`{}`, which has been silent for {} s; `idle` or `optional` would let them close",
                session.worker.flow.label,
                session.worker.key(self.stream, self.lanes[lane]),
                silence.as_secs()
            );
        }
        Ok(())
    }

    /// Asks each optional or idle lane that holds a window back to make sure that it is at its tail.
    fn ask_the_quiet(&mut self) {
        let paced = self.readers.iter().filter_map(|reading| reading.paced).max().unwrap_or(NO_WATERMARK);
        for lane in 0..self.lanes.len() {
            let (is_optional, reading) = (self.input(lane).optional, &mut self.readers[lane]);
            if reading.asked.is_some() || !(is_optional || reading.idle_lead.is_some()) {
                continue;
            }
            let outlook = self.scan.outlook(lane);
            let as_optional = if is_optional { outlook.required } else { NO_WATERMARK };
            let paced = paced.saturating_sub(self.stream.registration.trigger.lag(self.lanes[lane].input));
            let as_idle = reading.idle_lead.map_or(NO_WATERMARK, |lead| lead.max(outlook.lead).max(paced));
            if outlook.due.is_some_and(|due| due <= as_optional.max(as_idle)) {
                reading.asked =
                    Some(Asked { look: self.inboxes.each[lane].looks.ask(), as_optional, as_idle });
            }
        }
    }

    /// Lets what is running finish, starts nothing more, and checkpoints.
    async fn wind_down(&mut self) -> Result<(), Fault> {
        let deadline = Instant::now() + self.session.worker.flow.config.tuning.shutdown_timeout;
        self.runner.stop_starting();
        while !(self.runner.is_idle() && self.diverter.is_idle()) {
            tokio::select! {
                biased;
                unit = self.runner.next() => self.finished(unit?),
                Some(unit) = self.diverter.next() => self.finished(Some(unit)),
                () = sleep_until(deadline) => {
                    self.session.worker.note_overrun();
                    break;
                }
            }
        }
        let scan = self.scan_is_sound.then_some(&mut *self.scan as &mut dyn Scan);
        self.checkpointer.checkpoint(scan, &self.ledger).await?;
        self.session.relay_until(deadline).await
    }
}

enum Served {
    /// The pump has ended, and all that it read is finished.
    Everything,
    UntilShutdown,
}
