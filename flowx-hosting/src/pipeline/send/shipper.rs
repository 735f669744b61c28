//! Writes one share's rows to one sink, an epoch at a time.
//!
//! It keeps these invariants:
//!
//! - An epoch is stored before it is written, so a retry has the same rows and the same token.
//! - A two-phase writer commits only what the journal has decided, and only the lease's holder can decide.
//! - After any failure the writer is dropped. The next one recovers from what the journal has.
//! - A decision that was not carried out is withdrawn before its rows are written again.

use std::sync::Arc;
use std::time::Duration;

use flowx::Delivery;
use flowx_connect::backoff::{Backoff, Outage};
use flowx_connect::one_line;
use flowx_connect::rows::RowType;
use flowx_engine::flow::plan::Plan;
use futures_util::future::join;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use uuid::Uuid;

use crate::executor::Size;
use crate::fault::Fault;
use crate::journal::{EpochWrite, Refusal, SHIPMENT_PARCELS, Shipment, StoredEpoch, Writes};
use crate::pipeline::term::{LINGER, Term};
use crate::sink::{Decision, Epoch, Opening, Recovered, Sink, SinkError, Writer};
use crate::{Code, Error};

const LONGEST_THROTTLE: Duration = Duration::from_secs(3_600);
const MOST_EPOCH_BYTES: usize = 256 << 20;
/// How often to look whether the rows that are being gathered fill an epoch.
const MEASURE_EVERY: Duration = Duration::from_millis(250);
const MOST_PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct Shipper {
    term: Arc<Term>,
    name: String,
    sink: Arc<dyn Sink>,
    /// The id of this share's writers.
    writer_id: String,
    row: RowType,
    outage: Outage,
    /// `None` while no writer is known to be sound. It is locked for the length of a drain.
    writer: Mutex<Option<Box<dyn Writer>>>,
}

/// How much one drain writes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    /// One shipment, for which a writer is opened even if it is empty.
    First,
    One,
    All,
}

enum Failure {
    Sink(SinkError),
    Overdue,
    Term(Fault),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Term(fault)
    }
}

/// One try at some parcels.
struct Attempt<'a> {
    shipper: &'a Shipper,
    /// How long each call of the sink may take.
    patience: Duration,
}

/// The one type that a flow sends to a sink, if there is just one.
fn row_type(plan: &Plan, sink: &str) -> RowType {
    let sends = plan.sends().into_iter().filter(|send| *send.sink == *sink);
    let mut types: Vec<_> = sends
        .map(|send| RowType::of_schema(&send.schema.get()))
        .collect();
    types.dedup();
    types.pop().filter(|_| types.is_empty()).unwrap_or_default()
}

fn token(epoch: &StoredEpoch) -> Uuid {
    Uuid::new_v5(
        &epoch.id,
        format!("{}..{}", epoch.first_row, epoch.end_row).as_bytes(),
    )
}

fn decision(epoch: &StoredEpoch) -> Option<Decision<'_>> {
    Some(Decision {
        token: token(epoch),
        note: epoch.note.as_deref()?,
    })
}

impl Shipper {
    pub fn new(term: Arc<Term>, name: String) -> Result<Self, Error> {
        let sink = term
            .worker
            .flow
            .config
            .sink_named(&name)
            .cloned()
            .ok_or_else(|| {
                let message = format!(
                    "the journal has rows for the sink `{name}`; \
                     keep `.sink({name:?}, …)` in the configuration until they are sent"
                );
                Error::new(Code::Config, message)
            })?;
        let share = term.fence.share;
        Ok(Self {
            writer_id: format!(
                "{name}.{}.{}.{}",
                term.outbox.journal, share.subscription, share.number
            ),
            row: row_type(&term.worker.flow.plan, &name),
            outage: term.held.gauge().sink(&name),
            writer: Mutex::default(),
            term,
            name,
            sink,
        })
    }

    pub async fn run(&self) -> Result<(), Fault> {
        // The first writer opens even with nothing to write. It fences that of the share's last holder, and shows a wrong setting early.
        self.drain(&mut *self.writer.lock().await, Round::First)
            .await?;
        let gather = self.sink.traits().gather;
        loop {
            let grown = self.term.outbox.rows.grown.notified();
            if gather.is_zero() {
                self.drain(&mut *self.writer.lock().await, Round::All)
                    .await?;
            } else if self.gather(Instant::now() + gather).await? {
                self.drain(&mut *self.writer.lock().await, Round::One)
                    .await?;
                continue;
            }
            grown.await;
            sleep(LINGER).await;
        }
    }

    /// Waits until the deadline, or until waiting could add nothing to the epoch. Returns `false` at once if no rows wait.
    async fn gather(&self, deadline: Instant) -> Result<bool, Fault> {
        loop {
            let unsent = self
                .term
                .worker
                .journal()
                .await
                .unsent(self.term.fence.share)
                .await?;
            let Some(own) = unsent.iter().find(|unsent| unsent.sink == self.name) else {
                return Ok(false);
            };
            let is_full = own.rows >= self.max_rows() as u64
                || own.bytes >= self.max_bytes() as u64
                || own.parcels >= SHIPMENT_PARCELS as u64
                || self.term.outbox.rows.is_full();
            if is_full || Instant::now() >= deadline {
                return Ok(true);
            }
            sleep_until(deadline.min(Instant::now() + MEASURE_EVERY)).await;
        }
    }

    pub async fn finish(&self) -> Result<(), Fault> {
        // With nothing to write, there is no need to wait for a sink that is down.
        if self.outage.length().is_some() && self.shipment().await?.parcels.is_empty() {
            return Ok(());
        }
        let mut writer = self.writer.lock().await;
        self.drain(&mut writer, Round::All).await?;
        if let Some(writer) = writer.take() {
            self.close(writer).await;
        }
        Ok(())
    }

    async fn close(&self, mut writer: Box<dyn Writer>) {
        if let Ok(Err(error)) = timeout(
            self.term.worker.flow.config.tuning.io_timeout,
            writer.close(),
        )
        .await
        {
            tracing::warn!(
                "{}: the sink `{}` has all its rows, but did not close: {}",
                self.term.held.label(),
                self.name,
                loggable(&error)
            );
        }
    }

    fn max_rows(&self) -> usize {
        self.sink.traits().max_rows.clamp(1, u32::MAX as usize)
    }

    fn max_bytes(&self) -> usize {
        self.sink.traits().max_bytes.clamp(1, MOST_EPOCH_BYTES)
    }

    /// Whether it is far from what one epoch can take.
    fn is_small(&self, shipment: &Shipment) -> bool {
        let bodies = || shipment.parcels.iter().map(|(_, body)| body);
        let rows: usize = bodies().map(|body| body.lines().count()).sum();
        let size = Size::of(bodies());
        rows < self.max_rows() / 2
            && size.bytes < self.max_bytes() as u64 / 2
            && size.parcels < SHIPMENT_PARCELS as u64 / 2
            && !self.term.outbox.rows.is_full()
    }

    async fn shipment(&self) -> Result<Shipment, Fault> {
        let journal = self.term.worker.journal().await;
        Ok(journal
            .shipment(
                self.term.fence.share,
                &self.name,
                self.max_rows(),
                self.max_bytes(),
            )
            .await?)
    }

    /// Writes a round, through any outage.
    async fn drain(&self, writer: &mut Option<Box<dyn Writer>>, round: Round) -> Result<(), Fault> {
        let subject = format!("{}: the sink `{}`", self.term.held.label(), self.name);
        let mut backoff = Backoff::shown_in(&self.outage, subject);
        let mut attempt = Attempt {
            shipper: self,
            patience: self.term.worker.flow.config.tuning.io_timeout,
        };
        loop {
            let shipment = self.shipment().await?;
            if shipment.parcels.is_empty() && (writer.is_some() || round != Round::First) {
                return Ok(());
            }
            let is_small = self.is_small(&shipment);
            match attempt.ship(writer, shipment).await {
                Ok(()) => {
                    backoff.succeeded();
                    if round != Round::All {
                        return Ok(());
                    }
                    // Each epoch costs several commits, which a reader that is behind has better use for.
                    if is_small && self.term.committer.is_gathering() {
                        sleep(LINGER).await;
                    }
                }
                Err(Failure::Term(fault)) => return Err(fault),
                Err(Failure::Sink(SinkError::Unusable(cause))) => {
                    let message = format!(
                        "the sink `{}`: {}; mend that and restart, and its rows are sent then",
                        self.name,
                        one_line(cause)
                    );
                    return Err(Error::new(Code::SinkUnusable, message).into());
                }
                Err(Failure::Sink(SinkError::Throttled { cause, pause })) => {
                    join(backoff.failed(cause), sleep(pause.min(LONGEST_THROTTLE))).await;
                }
                Err(Failure::Sink(error)) => backoff.failed(loggable(&error)).await,
                // A slow sink gets more time at each try, so that a large epoch cannot fail for ever.
                Err(Failure::Overdue) => {
                    attempt.patience = (attempt.patience * 2)
                        .min(MOST_PATIENCE)
                        .max(attempt.patience);
                    backoff.failed("it did not answer in time").await;
                }
            }
        }
    }

    async fn store(
        &self,
        epoch: &StoredEpoch,
        takes: &[i64],
        refusal: Option<Refusal<'_>>,
    ) -> Result<(), Fault> {
        self.term
            .write(Writes::Epoch(EpochWrite {
                sink: &self.name,
                epoch,
                takes,
                refusal,
            }))
            .await
    }
}

/// A refusal may quote a row, and so stays out of the log.
fn loggable(error: &SinkError) -> String {
    match error {
        SinkError::Refused(_) => "it refused rows in a call that writes none".into(),
        other => one_line(other),
    }
}

impl Attempt<'_> {
    async fn call<T>(
        &self,
        call: impl Future<Output = Result<T, SinkError>>,
    ) -> Result<T, Failure> {
        let answer = timeout(self.patience, call)
            .await
            .map_err(|_| Failure::Overdue)?;
        answer.map_err(Failure::Sink)
    }

    /// Writes all of a shipment. `kept` has a writer afterwards only if that has succeeded.
    async fn ship(
        &self,
        kept: &mut Option<Box<dyn Writer>>,
        shipment: Shipment,
    ) -> Result<(), Failure> {
        let shipper = self.shipper;
        let begun = shipment.epoch.as_ref();
        // After a cutover or a reset, it may be that of another share.
        let id = begun.map_or(&shipper.writer_id, |epoch| &epoch.writer);
        let (mut writer, recovered) = match kept.take().filter(|_| begun.is_none()) {
            Some(writer) => (writer, Recovered::Discarded),
            None => self.open(id, begun.and_then(decision)).await?,
        };
        let bodies = || shipment.parcels.iter().map(|(_, body)| body);
        let rows: Vec<&str> = bodies().flat_map(|body| body.split('\n')).collect();
        if !rows.is_empty() {
            let epoch = self.first_epoch(&shipment, rows.len(), recovered).await?;
            self.write_all(&mut *writer, epoch, &rows).await?;
            shipper.term.outbox.rows.remove(Size::of(bodies()));
        }
        if *id == shipper.writer_id {
            *kept = Some(writer);
        } else {
            shipper.close(writer).await;
        }
        Ok(())
    }

    async fn open(
        &self,
        id: &str,
        decided: Option<Decision<'_>>,
    ) -> Result<(Box<dyn Writer>, Recovered), Failure> {
        let Shipper {
            term, sink, row, ..
        } = self.shipper;
        // Opening fences other writers, which only the lease's holder should do.
        term.write(Writes::Nothing).await?;
        let mut writer = self.call(sink.open(Opening::new(id, row))).await?;
        let recovered = match writer.two_phase() {
            Some(phases) => self.call(phases.recover(decided)).await?,
            None if sink.traits().delivery == Delivery::ExactlyOnce => {
                return Err(Failure::Sink(SinkError::unusable(
                    "it claims to be exactly once, and its writer is not two-phase",
                )));
            }
            None => Recovered::Discarded,
        };
        Ok((writer, recovered))
    }

    /// Stores the epoch with which this try begins.
    async fn first_epoch(
        &self,
        shipment: &Shipment,
        rows: usize,
        recovered: Recovered,
    ) -> Result<StoredEpoch, Fault> {
        let shipper = self.shipper;
        let Some(mut epoch) = shipment.epoch.clone() else {
            let epoch = StoredEpoch {
                id: Uuid::new_v4(),
                writer: shipper.writer_id.clone(),
                first_row: 0,
                end_row: rows.min(shipper.max_rows()),
                note: None,
            };
            let takes: Vec<i64> = shipment.parcels.iter().map(|(number, _)| *number).collect();
            shipper.store(&epoch, &takes, None).await?;
            return Ok(epoch);
        };
        if epoch.note.take().is_some() {
            if recovered == Recovered::Committed {
                self.pass(&mut epoch, rows);
            }
            shipper.store(&epoch, &[], None).await?;
        }
        Ok(epoch)
    }

    /// Moves on to the next rows. After a refusal has narrowed it, an epoch doubles again.
    fn pass(&self, epoch: &mut StoredEpoch, rows: usize) {
        let width = (2 * (epoch.end_row - epoch.first_row)).min(self.shipper.max_rows());
        epoch.first_row = epoch.end_row;
        epoch.end_row = rows.min(epoch.end_row + width);
        epoch.note = None;
    }

    /// Halves an epoch that is refused, until it is the guilty row alone.
    async fn write_all(
        &self,
        writer: &mut dyn Writer,
        mut epoch: StoredEpoch,
        rows: &[&str],
    ) -> Result<(), Failure> {
        while !epoch.is_finished() {
            let own = &rows[epoch.first_row..epoch.end_row];
            let cause = self.write(writer, &mut epoch, own).await?;
            let refusal = cause.as_deref().map(|cause| Refusal { row: own[0], cause });
            if refusal.is_some() && own.len() > 1 {
                epoch.end_row -= own.len() / 2;
                self.shipper.store(&epoch, &[], None).await?;
            } else {
                self.pass(&mut epoch, rows.len());
                self.shipper.store(&epoch, &[], refusal).await?;
            }
        }
        Ok(())
    }

    /// Writes one epoch, and returns the cause if the sink has refused it.
    async fn write(
        &self,
        writer: &mut dyn Writer,
        epoch: &mut StoredEpoch,
        rows: &[&str],
    ) -> Result<Option<String>, Failure> {
        let token = token(epoch);
        epoch.note = match self.stage(writer, Epoch::new(token, rows)).await {
            Err(Failure::Sink(SinkError::Refused(cause))) => {
                if let Some(phases) = writer.two_phase() {
                    self.call(phases.abort(token)).await?;
                }
                return Ok(Some(one_line(cause)));
            }
            staged => staged?,
        };
        if let Some((phases, decision)) = writer.two_phase().zip(decision(epoch)) {
            self.shipper.store(epoch, &[], None).await?;
            self.call(phases.commit(decision)).await?;
        }
        Ok(None)
    }

    /// Makes the calls that come before the decision, and returns the note of a two-phase writer.
    async fn stage(
        &self,
        writer: &mut dyn Writer,
        epoch: Epoch<'_>,
    ) -> Result<Option<String>, Failure> {
        if let Some(phases) = writer.two_phase() {
            self.call(phases.begin(epoch.token)).await?;
        }
        self.call(writer.write(epoch)).await?;
        match writer.two_phase() {
            Some(phases) => self.call(phases.pre_commit(epoch.token)).await.map(Some),
            None => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_has_the_cause_of_an_outage_and_nothing_of_a_refusal() {
        assert_eq!(loggable(&SinkError::unavailable("it is out")), "it is out");
        let refusal = SinkError::Refused("the row `sesame` is too long".into());
        assert!(!loggable(&refusal).contains("sesame"));
    }
}
