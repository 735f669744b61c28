//! Hands rejected records to the side output, until it takes them.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use flowx::Rejected;
use flowx_connect::backoff::Backoff;
use flowx_engine::capability::erased::panic_error;
use flowx_engine::windowing::Load;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::fault::Tasks;
use crate::journal::Writes;
use crate::pipeline::in_flight::UnitId;
use crate::pipeline::term::Term;
use crate::pipeline::worker::Stream;
use crate::rejected::collecting;

/// The scan takes no records while this many, or this many of their bytes, wait for the side output.
const BACKLOG: Load = Load {
    records: 1024,
    bytes: 8 << 20,
};

struct Receipt {
    unit: UnitId,
    load: Load,
}

pub(crate) struct Diverter {
    batches: mpsc::UnboundedSender<(Receipt, Vec<Rejected>)>,
    receipts: mpsc::UnboundedReceiver<Receipt>,
    backlog: Load,
    max_records: usize,
}

impl Diverter {
    pub fn spawn(term: &Arc<Term>, stream: &Stream, tasks: &mut Tasks) -> Self {
        let (batches, mut queue) = mpsc::unbounded_channel::<(Receipt, Vec<Rejected>)>();
        let (written, receipts) = mpsc::unbounded_channel();
        let side_output = Arc::clone(&stream.side_output);
        let flow = &term.worker.flow;
        let tuning = &flow.config.tuning;
        let outage = &term.held.gauge().side_output;
        let mut backoff = Backoff::shown_in(outage, format!("{}: the side output", flow.label));
        let term = term.clone();
        tasks.add(flow.threads.spawn(async move {
            let config = &term.worker.flow.config;
            let mut waiting = Vec::new();
            while queue.recv_many(&mut waiting, BACKLOG.records).await > 0 {
                let (done, batches): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
                let batch: Vec<Rejected> = batches.into_iter().flatten().collect();
                // A node that has lost its lease lacks its successor's advances and ids, and so may have
                // judged these records wrongly. If it holds the lease now, it held it then.
                term.write(Writes::Nothing).await?;
                // A slow side output gets more time at each try, so that a large batch cannot fail for ever.
                let mut limit = config.tuning.io_timeout;
                let events = loop {
                    let write = timeout(
                        limit,
                        AssertUnwindSafe(side_output.write(&batch)).catch_unwind(),
                    );
                    let (outcome, events) = collecting(config.clone(), write).await;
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
                    term.committer.emit(&events).await?;
                }
                backoff.succeeded();
                done.into_iter()
                    .for_each(|receipt| drop(written.send(receipt)));
            }
            Ok(())
        }));
        Self {
            batches,
            receipts,
            backlog: Load::default(),
            max_records: BACKLOG.records.min(tuning.channel_capacity),
        }
    }

    pub fn add(&mut self, unit: UnitId, batch: Vec<Rejected>) {
        let bytes = batch
            .iter()
            .flat_map(Rejected::fields)
            .map(|(name, value)| name.len() + value.len())
            .sum();
        let load = Load {
            records: batch.len(),
            bytes,
        };
        self.backlog += load;
        drop(self.batches.send((Receipt { unit, load }, batch)));
    }

    pub fn has_room(&self) -> bool {
        self.backlog.records < self.max_records && self.backlog.bytes < BACKLOG.bytes
    }

    pub fn is_idle(&self) -> bool {
        self.backlog.records == 0
    }

    /// The unit of the next batch that is written, or `None` once the journal has failed it. Cancel-safe.
    pub async fn next(&mut self) -> Option<UnitId> {
        let receipt = self.receipts.recv().await?;
        self.backlog -= receipt.load;
        Some(receipt.unit)
    }
}
