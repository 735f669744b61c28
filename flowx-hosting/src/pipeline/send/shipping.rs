//! Keeps a [`Shipper`] running for each sink that a share has rows for, so that none holds up another.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use flowx_engine::trigger::Duty;
use futures_util::future::{try_join, try_join_all};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::shipper::Shipper;
use crate::executor::Size;
use crate::fault::Fault;
use crate::pipeline::term::Term;

/// How often to count the rows that wait, and so find those that an operator has put back.
const COUNT_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Shipping {
    term: Arc<Term>,
    /// By the sink's name.
    shippers: Mutex<BTreeMap<String, Arc<Shipper>>>,
}

impl Shipping {
    pub fn new(term: Arc<Term>) -> Self {
        Self {
            term,
            shippers: Mutex::default(),
        }
    }

    /// The shippers run within this task, so that none outlives it.
    pub async fn run(self: Arc<Self>) -> Result<(), Fault> {
        let shippers = self.survey().await?;
        if shippers.is_empty() {
            return Ok(());
        }
        let shipping = try_join_all(shippers.iter().map(|shipper| shipper.run()));
        try_join(shipping, self.keep_counting()).await.map(drop)
    }

    async fn keep_counting(&self) -> Result<(), Fault> {
        loop {
            sleep(COUNT_EVERY).await;
            // Only a new term starts a shipper.
            let known = self.shippers.lock().await.len();
            if self.survey().await?.len() > known {
                return Err(Fault::Rebuild("rows were put back for another sink".into()));
            }
        }
    }

    /// Returns when the rows that were committed before the call are in their sinks, and the writers are closed.
    pub async fn finish(&self) -> Result<(), Fault> {
        let shippers = self.survey().await?;
        try_join_all(shippers.iter().map(|shipper| shipper.finish()))
            .await
            .map(drop)
    }

    /// Counts what waits, and returns a shipper for each sink that the flow names or the journal has rows for.
    async fn survey(&self) -> Result<Vec<Arc<Shipper>>, Fault> {
        let term = &self.term;
        let unsent = term.worker.journal().await.unsent(term.fence.share).await?;
        term.outbox.rows.correct(Size {
            parcels: unsent.iter().map(|sink| sink.parcels).sum(),
            bytes: unsent.iter().map(|sink| sink.bytes).sum(),
        });
        let has_instances = term.held.share().duty != Duty::Contribute;
        let sends = term
            .worker
            .flow
            .plan
            .sends()
            .into_iter()
            .filter(|_| has_instances);
        let mut names: Vec<String> = sends.map(|send| send.sink.to_string()).collect();
        names.extend(unsent.into_iter().map(|unsent| unsent.sink));
        let mut shippers = self.shippers.lock().await;
        for name in names {
            if let Entry::Vacant(place) = shippers.entry(name.clone()) {
                place.insert(Arc::new(Shipper::new(term.clone(), name)?));
            }
        }
        Ok(shippers.values().cloned().collect())
    }
}
