//! Has all of a flow's triggers enter the journal before any of them runs a window.
//!
//! Otherwise the second would find history that the first had just made, and be refused as a new name over it.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Semaphore;

pub(crate) struct Siblings {
    count: u32,
    /// One permit for each that has been accepted or refused.
    entered: Semaphore,
}

impl Siblings {
    /// By flow, given the flow of each trigger.
    pub fn of(flows: impl Iterator<Item = Arc<str>>) -> HashMap<Arc<str>, Arc<Self>> {
        let mut counts = HashMap::<_, u32>::new();
        flows.for_each(|flow| *counts.entry(flow).or_default() += 1);
        counts
            .into_iter()
            .map(|(flow, count)| {
                (
                    flow,
                    Arc::new(Self {
                        count,
                        entered: Semaphore::new(0),
                    }),
                )
            })
            .collect()
    }

    pub(super) async fn enter_and_wait(&self) {
        self.entered.add_permits(1);
        _ = self.entered.acquire_many(self.count).await;
    }
}
