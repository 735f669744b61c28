//! Hands rejected records to the side output, until it takes them.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use flowx::{Rejected, SideOutput, StepError};
use flowx_engine::capability::erased::{BoxFuture, panic_error};
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Stream;
use super::ledger::UnitId;
use super::session::{Session, Tasks};
use crate::rejected::collecting;
use flowx_connect::backoff::Backoff;

/// The scan takes no records while this many, or this many of their bytes, wait for the side output.
const BACKLOG: (usize, usize) = (1024, 8 << 20);

pub(crate) trait ErasedSideOutput: Send + Sync {
    fn write<'a>(&'a self, rejected: &'a [Rejected]) -> BoxFuture<'a, Result<(), StepError>>;
}

impl<S: SideOutput> ErasedSideOutput for S {
    fn write<'a>(&'a self, rejected: &'a [Rejected]) -> BoxFuture<'a, Result<(), StepError>> {
        Box::pin(async move { SideOutput::write(self, rejected).await })
    }
}

struct Receipt {
    unit: UnitId,
    records: usize,
    bytes: usize,
}

pub(super) struct Diverter {
    batches: mpsc::UnboundedSender<(Receipt, Vec<Rejected>)>,
    receipts: mpsc::UnboundedReceiver<Receipt>,
    backlog: (usize, usize),
    max_records: usize,
}

impl Diverter {
    pub fn spawn(session: &Arc<Session>, stream: &Stream, tasks: &mut Tasks) -> Self {
        let (batches, mut queue) = mpsc::unbounded_channel::<(Receipt, Vec<Rejected>)>();
        let (written, receipts) = mpsc::unbounded_channel();
        let side_output = Arc::clone(&stream.side_output);
        let flow = &session.worker.flow;
        let tuning = &flow.config.tuning;
        let outage = &session.tenure.seat().gauge.side_output;
        let mut backoff = Backoff::shown_in(outage, format!("{}: the side output", flow.label));
        let session = session.clone();
        flow.threads.spawn_in(tasks, async move {
            let config = &session.worker.flow.config;
            let mut waiting = Vec::new();
            while queue.recv_many(&mut waiting, BACKLOG.0).await > 0 {
                let (done, batches): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
                let batch: Vec<Rejected> = batches.into_iter().flatten().collect();
                // A slow side output gets more time at each try, so that a large batch cannot fail for ever.
                let mut limit = config.tuning.io_timeout;
                let events = loop {
                    let write = timeout(
                        limit,
                        AssertUnwindSafe(side_output.write(&batch)).catch_unwind(),
                    );
                    let (outcome, events) = collecting(config.publisher.clone(), write).await;
                    let error = match outcome.map(|outcome| outcome.map_err(panic_error).flatten())
                    {
                        Ok(Ok(())) => break events,
                        Ok(Err(error)) => error,
                        Err(_) => {
                            limit = (limit * 2).min(flowx_spec::MAX_DURATION);
                            "it did not answer in time".into()
                        }
                    };
                    backoff.failed(error).await;
                };
                if !events.is_empty() {
                    session.committer.emit(&events).await?;
                }
                backoff.succeeded();
                done.into_iter()
                    .for_each(|receipt| drop(written.send(receipt)));
            }
            Ok(())
        });
        Self {
            batches,
            receipts,
            backlog: (0, 0),
            max_records: BACKLOG.0.min(tuning.channel_capacity),
        }
    }

    pub fn add(&mut self, unit: UnitId, batch: Vec<Rejected>) {
        let bytes = batch
            .iter()
            .flat_map(Rejected::fields)
            .map(|(name, value)| name.len() + value.len())
            .sum();
        self.backlog = (self.backlog.0 + batch.len(), self.backlog.1 + bytes);
        drop(self.batches.send((
            Receipt {
                unit,
                records: batch.len(),
                bytes,
            },
            batch,
        )));
    }

    pub fn has_room(&self) -> bool {
        self.backlog.0 < self.max_records && self.backlog.1 < BACKLOG.1
    }

    pub fn is_idle(&self) -> bool {
        self.backlog.0 == 0
    }

    /// The unit of the next batch that is written. Cancel-safe.
    pub async fn next(&mut self) -> Option<UnitId> {
        let receipt = self.receipts.recv().await?;
        self.backlog = (
            self.backlog.0 - receipt.records,
            self.backlog.1 - receipt.bytes,
        );
        Some(receipt.unit)
    }
}
