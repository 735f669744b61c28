//! A stream session's loop: takes pages while there is room, and hands on what the scan produces.

use std::sync::Arc;
use std::time::Duration;

use flowx::__private::{
    CapabilityInfo, Decoded, END_OF_TIME, Load, NO_WATERMARK, Produced, Registration, Scan, ScanError,
    ScanSetup, Snapshot,
};
use flowx_spec::micros;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::checkpointer::Checkpointer;
use super::connection::Connection;
use super::diverter::Diverter;
use super::ledger::Ledger;
use super::pump::{self, Channel, Decoding, Message};
use super::runner::Runner;
use super::session::{Session, Tasks, crashed};
use super::{Signal, Stream, locate};
use crate::executor::Fault;
use crate::journal::{Subscription, Writes};
use crate::{Code, Error};

pub(super) struct Feed<'a> {
    session: &'a Arc<Session>,
    registration: Arc<Registration>,
    channel: Channel,
    scan: Box<dyn Scan>,
    runner: &'a mut Runner,
    diverter: Diverter,
    ledger: Ledger,
    checkpointer: Checkpointer,
    intake: Intake,
    /// The room that the page being decoded or scanned takes in the channel.
    room: Option<OwnedSemaphorePermit>,
    /// The pump has sent its last message.
    at_end: bool,
    /// Why the pump stopped, to report once what it read before is finished.
    source_failure: Option<Error>,
    scan_is_sound: bool,
    /// The watermark when the present silence began.
    before_silence: i64,
}

enum Intake {
    Empty,
    Decoding(JoinHandle<Decoded>),
    Scanning,
}

pub(super) fn scan_failure(error: ScanError) -> Error {
    match error {
        ScanError::Overflow { held, limits } => Error::new(
            Code::WindowOverflow,
            format!(
                "open windows hold {} records in {} bytes, and the limits are {} and {}; raise FLOWX_RESIDENT_RECORDS or FLOWX_RESIDENT_BYTES and restart, or use a fold, a shorter window or less lateness",
                held.records, held.bytes, limits.records, limits.bytes
            ),
        ),
        ScanError::Late(position) => Error::new(
            Code::LateRecord,
            format!(
                "the record at {position} is late, and the trigger says `on_late = Stop`; deploy `on_late = Divert` to send it to the side output"
            ),
        ),
        ScanError::FoldFailed(why) => Error::new(
            Code::FoldFailed,
            format!("the fold {why}; mend it, or filter the record out in a stage, and restart"),
        ),
        ScanError::FoldChanged(why) => Error::new(
            Code::FoldChanged,
            format!(
                "{why}; deploy a fold that reads it, or give the trigger a new `name` so that it begins afresh"
            ),
        ),
        ScanError::Inconsistent(what) => Error::new(Code::Internal, what),
    }
}

impl<'a> Feed<'a> {
    /// Rebuilds the scan from the checkpoint, and starts reading.
    pub async fn start(
        session: &'a Arc<Session>,
        stream: &Stream,
        subscription: &Subscription,
        runner: &'a mut Runner,
        tasks: &mut Tasks,
    ) -> Result<Self, Fault> {
        let (worker, registration) = (&session.worker, &stream.registration);
        let (trigger, tuning) = (&registration.trigger, &worker.flow.config.tuning);
        if (&subscription.declaration, &subscription.stream[..]) != (&stream.declaration, worker.key()) {
            session
                .write(Writes::Declaration { stream: worker.key(), declaration: &stream.declaration })
                .await?;
        }
        let restored = worker.store.restore(subscription.id).await?;
        runner.newest_end = restored.newest_end;

        let mut connection = Connection::new(worker, stream);
        let place = async {
            match (restored.checkpoint, &restored.accepted_loss) {
                (Some(checkpoint), None) => Ok((checkpoint, None, false)),
                (Some(mut checkpoint), Some(code)) => {
                    locate::past_loss(&mut connection, &mut checkpoint, code)
                        .await
                        .map(|page| (checkpoint, page, true))
                }
                (None, _) => locate::beginning(&mut connection, trigger)
                    .await
                    .map(|(checkpoint, page)| (checkpoint, page, true)),
            }
        };
        let (mut checkpoint, page, is_new) = tokio::select! {
            biased;
            () = worker.signals.reached(Signal::Shutdown) => return Err(Fault::Rebuild("shutting down".into())),
            place = place => place?,
        };
        if is_new {
            session
                .write(Writes::Checkpoint {
                    checkpoint: &checkpoint,
                    snapshot: &Snapshot::default(),
                    rebased: true,
                })
                .await?;
        }

        if !stream.source.traits().replays {
            checkpoint.mark.resume = checkpoint.mark.settled;
        }

        let provided = |info: &CapabilityInfo| {
            worker.flow.capabilities.get(&info.rust_type.id).map(|provided| provided.value.clone())
        };
        let setup = ScanSetup {
            subscription: format!("{}/{}", worker.flow.plan.info.id, subscription.first_name),
            checkpoint: checkpoint.clone(),
            stored: restored.segments,
            fold: registration.fold.as_ref().and_then(provided),
            stages: registration.stages.iter().filter_map(|stage| provided(&stage.capability)).collect(),
            limits: Load { records: tuning.resident_records, bytes: tuning.resident_bytes },
        };
        Ok(Self {
            session,
            registration: registration.clone(),
            scan: registration.scan(setup).map_err(scan_failure)?,
            channel: pump::spawn(worker, stream, connection, (&checkpoint.mark, page), tasks),
            runner,
            diverter: Diverter::spawn(worker, stream, tasks),
            ledger: Ledger::default(),
            checkpointer: Checkpointer::new(
                session.clone(),
                checkpoint,
                registration.fold.is_some(),
                tuning.checkpoint.unwrap_or(trigger.checkpoint),
            ),
            // Stored advances may be due before any entry.
            intake: Intake::Scanning,
            room: None,
            at_end: false,
            source_failure: None,
            scan_is_sound: true,
            before_silence: NO_WATERMARK,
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
        let mut shutdown = std::pin::pin!(self.session.worker.signals.reached(Signal::Shutdown));
        loop {
            self.scan_on()?;
            self.tend().await?;
            let has_room = self.runner.has_room() && self.diverter.has_room();
            if self.at_end
                && matches!(self.intake, Intake::Empty)
                && self.runner.is_idle()
                && self.diverter.is_idle()
            {
                return Ok(Served::Everything);
            }
            let (wants_message, due) =
                (has_room && !self.at_end && matches!(self.intake, Intake::Empty), self.checkpointer.due);
            tokio::select! {
                biased;
                () = &mut shutdown => return Ok(Served::UntilShutdown),
                unit = self.runner.next() => self.finished(unit?),
                Some(unit) = self.diverter.next() => self.finished(Some(unit)),
                decoded = decoded(&mut self.intake), if has_room => self.load(decoded?)?,
                message = self.channel.recv(), if wants_message => match message {
                    Some((message, room)) => self.receive(message, room).await?,
                    None => return Err(Error::new(Code::SourceUnusable, "the source's reader panicked or could not start; see the log, and restart").into()),
                },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    async fn tend(&mut self) -> Result<(), Fault> {
        if self.runner.queue_is_due() {
            self.runner.poll_queue().await?;
        }
        // A snapshot that fails has already forgotten which accumulators it had to write.
        self.scan_is_sound = false;
        self.checkpointer.tend(&mut *self.scan, &self.ledger).await?;
        self.scan_is_sound = true;
        Ok(())
    }

    fn scan_on(&mut self) -> Result<(), Error> {
        while matches!(self.intake, Intake::Scanning) && self.runner.has_room() && self.diverter.has_room() {
            match self.scan.next().map_err(scan_failure).inspect_err(|_| self.scan_is_sound = false)? {
                Some(Produced { mark, windows, rejected }) => {
                    let unit = self.ledger.open(mark, windows.len() + usize::from(!rejected.is_empty()));
                    self.runner.add(unit, windows);
                    if !rejected.is_empty() {
                        self.diverter.add(unit, rejected);
                    }
                }
                None => (self.intake, self.room) = (Intake::Empty, None),
            }
            self.checkpointer.note_progress();
        }
        Ok(())
    }

    fn load(&mut self, page: Decoded) -> Result<(), Error> {
        self.intake = Intake::Scanning;
        self.scan.load(page).map_err(scan_failure)
    }

    fn finished(&mut self, unit: Option<super::ledger::UnitId>) {
        if let Some(unit) = unit {
            self.ledger.finish_part(unit);
            self.checkpointer.note_progress();
        }
    }

    async fn receive(&mut self, message: Message, room: OwnedSemaphorePermit) -> Result<(), Fault> {
        if matches!(message, Message::Silence(_) | Message::End) {
            self.checkpointer.reach_tail(&mut *self.scan).await?;
        }
        let watermark = match message {
            Message::Page(decoding, is_full) => {
                self.room = Some(room);
                self.runner.set_catching_up(is_full);
                match decoding {
                    Decoding::NotBegun(page) => self.load(self.registration.decode(page))?,
                    Decoding::Elsewhere(task) => self.intake = Intake::Decoding(task),
                }
                None
            }
            Message::Watermark(watermark) => Some(watermark),
            Message::Silence(silence) => {
                self.runner.set_catching_up(false);
                self.at_end = self.session.worker.until_caught_up;
                self.after_silence(silence)
            }
            Message::End => {
                self.at_end = true;
                Some(END_OF_TIME)
            }
            Message::Stop(error) => {
                (self.at_end, self.source_failure) = (true, Some(error));
                None
            }
        };
        if let Some(watermark) = watermark {
            self.checkpointer.advance(&mut *self.scan, watermark).await?;
            self.intake = Intake::Scanning;
        }
        Ok(())
    }

    /// The watermark that a silence has earned, if it would close a window. Others are not worth a write.
    fn after_silence(&mut self, silence: Duration) -> Option<i64> {
        if silence.is_zero() {
            self.before_silence = self.scan.position().1;
        }
        let watermark = self.before_silence.saturating_add(micros(silence));
        (micros(silence) >= self.registration.trigger.idle? && watermark >= self.scan.next_due()?)
            .then_some(watermark)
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
                () = sleep_until(deadline) => break,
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

async fn decoded(intake: &mut Intake) -> Result<Decoded, Fault> {
    match intake {
        Intake::Decoding(page) => page.await.map_err(crashed),
        _ => std::future::pending().await,
    }
}
