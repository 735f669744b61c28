//! Reads the present value of a fold's open windows from the journal.

use std::sync::Arc;

use flowx::{Run, StreamFlow};
use flowx_engine::capability::erased::Provided;
use flowx_engine::trigger::Partitioner;
use flowx_engine::windowing::ClosedWindow;
use flowx_engine::windowing::registration::Registration;
use serde::Serialize;

use super::{Host, Unit};
use crate::executor::Executable;
use crate::journal::{Store, StoreError};
use crate::pipeline::scan_failure;
use crate::{Code, Error};

/// Reads the open windows of a host's folds, as of their checkpoints, whichever nodes serve them. Clones are cheap.
///
/// Each call reads all the accumulators that the subscription has stored.
#[derive(Clone)]
pub struct Peek {
    store: Option<Arc<dyn Store>>,
    folds: Vec<Fold>,
}

#[derive(Clone)]
struct Fold {
    flow: Arc<str>,
    label: String,
    registration: Arc<Registration>,
    provided: Provided,
    /// Present where the source says how many partitions there are.
    partitioner: Option<Partitioner>,
}

impl Host {
    /// A handle that reads the open windows which other nodes have stored. It needs no job.
    pub fn peek(&self) -> Peek {
        let fold = |unit: &Unit| {
            let (registration, _) = unit.stream.as_ref()?;
            let fold = registration.fold.as_ref()?;
            let source = self.config.inflow_of(&registration.trigger.inputs[0]);
            let value = fold.value_in(&self.provided)?;
            Some(Fold {
                flow: unit.plan.info.id.clone(),
                label: unit.label(),
                registration: registration.clone(),
                provided: Provided::from_iter([(fold.id.clone(), value)]),
                partitioner: source.ok().and_then(|source| source.traits().partitioner),
            })
        };
        Peek {
            store: self.config.store.clone(),
            folds: self.units.iter().filter_map(fold).collect(),
        }
    }
}

impl Peek {
    /// A job's copy of a fold has been initialised.
    pub(super) fn use_capabilities_of(&mut self, flow: &Executable) {
        for fold in self
            .folds
            .iter_mut()
            .filter(|fold| fold.label == flow.label)
        {
            for (id, value) in &mut fold.provided {
                if let Some(own) = flow.capabilities.get(id) {
                    *value = own.value.clone();
                }
            }
        }
    }

    /// The open windows of one key, the earliest first, each as the flow would get it if it closed now.
    ///
    /// For a trigger with no key, and for an `AllKeys`, give `&()`.
    pub async fn open_windows<F: StreamFlow>(
        &self,
        _flow: F,
        key: &impl Serialize,
    ) -> Result<Vec<Arc<F::Input>>, Error> {
        let key = serde_json::to_string(key)
            .map_err(|_| Error::new(Code::InvalidInput, "the key does not serialise as JSON"))?;
        let windows = self.open_windows_of(F::ID).await?.into_iter();
        let own = windows.filter(|open| open.key.is_empty() || open.key == key);
        Ok(own.filter_map(|open| open.input.downcast().ok()).collect())
    }

    /// The open windows of every key, for a flow that was put together at run time.
    pub async fn open_windows_of(&self, flow: &str) -> Result<Vec<ClosedWindow>, Error> {
        let folds = Vec::from_iter(self.folds.iter().filter(|fold| *fold.flow == *flow));
        let Some(store) = self.store.as_ref().filter(|_| !folds.is_empty()) else {
            let message = format!(
                "the host has no flow `{flow}` that folds one stream, and only such a flow stores its open windows"
            );
            return Err(Error::new(Code::NotRunning, message));
        };
        let mut windows = Vec::new();
        for fold in folds {
            windows.extend(fold.open_windows(&**store).await?);
        }
        Ok(windows)
    }
}

impl Fold {
    async fn open_windows(&self, store: &dyn Store) -> Result<Vec<ClosedWindow>, Error> {
        let unavailable = |error| match error {
            StoreError::Fatal(error) => error,
            outage => Error::new(Code::Unavailable, outage),
        };
        let mut registration = Registration::clone(&self.registration);
        let relatives = store.relatives(&self.flow).await.map_err(unavailable)?;
        let mut relatives = relatives.into_iter();
        let Some(own) = relatives.find(|relative| relative.name == registration.trigger.name)
        else {
            return Ok(Vec::new());
        };
        let subscription = own.subscription;
        if let Some(partitioner) = self.partitioner {
            let count = subscription.streams.len() as u16;
            let adopted = registration.trigger.adopt_partitions(0, count, partitioner);
            adopted.map_err(|why| Error::new(Code::Start, why))?;
        }
        let stored = store.stored_fold(subscription.id, None).await;
        let windows = registration.open_windows(stored.map_err(unavailable)?, &self.provided);
        let mut windows = windows.map_err(scan_failure)?;
        windows.sort_by_key(ClosedWindow::bounds);
        for open in &mut windows {
            let window = open.window.with_revision(Run::Early, 0);
            registration.revise(open, window).map_err(scan_failure)?;
        }
        Ok(windows)
    }
}

impl std::fmt::Debug for Peek {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Peek").finish_non_exhaustive()
    }
}
