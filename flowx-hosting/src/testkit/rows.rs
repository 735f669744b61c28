//! Sinks that keep their rows in memory.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flowx::Uuid;

use crate::sink::{
    Decision, Epoch, Opening, Recovered, Sink, SinkError, SinkTraits, TwoPhase, Writer, async_trait,
};

/// An exactly-once sink, so that any flow may use it. Clones share its rows.
#[derive(Clone, Default)]
pub(super) struct MemorySink(Arc<Mutex<Committed>>);

#[derive(Default)]
pub(super) struct Committed {
    pub rows: Vec<String>,
    tokens: HashSet<Uuid>,
}

struct MemoryWriter {
    sink: MemorySink,
    staged: Vec<String>,
}

impl MemorySink {
    pub fn committed(&self) -> MutexGuard<'_, Committed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Sink for MemorySink {
    fn traits(&self) -> SinkTraits {
        SinkTraits::two_phase("rows in memory")
    }

    async fn open(&self, _: Opening<'_>) -> Result<Box<dyn Writer>, SinkError> {
        Ok(Box::new(MemoryWriter {
            sink: self.clone(),
            staged: Vec::new(),
        }))
    }
}

#[async_trait]
impl Writer for MemoryWriter {
    async fn write(&mut self, epoch: Epoch<'_>) -> Result<(), SinkError> {
        self.staged = epoch.rows.iter().map(|row| (*row).to_owned()).collect();
        Ok(())
    }

    fn two_phase(&mut self) -> Option<&mut dyn TwoPhase> {
        Some(self)
    }
}

#[async_trait]
impl TwoPhase for MemoryWriter {
    async fn recover(&mut self, decided: Option<Decision<'_>>) -> Result<Recovered, SinkError> {
        let is_there =
            decided.is_some_and(|decision| self.sink.committed().tokens.contains(&decision.token));
        Ok(if is_there {
            Recovered::Committed
        } else {
            Recovered::Discarded
        })
    }

    async fn begin(&mut self, _token: Uuid) -> Result<(), SinkError> {
        Ok(())
    }

    async fn pre_commit(&mut self, _token: Uuid) -> Result<String, SinkError> {
        Ok(String::new())
    }

    async fn commit(&mut self, decision: Decision<'_>) -> Result<(), SinkError> {
        let mut committed = self.sink.committed();
        if committed.tokens.insert(decision.token) {
            committed.rows.append(&mut self.staged);
        }
        Ok(())
    }

    async fn abort(&mut self, _token: Uuid) -> Result<(), SinkError> {
        Ok(())
    }
}
