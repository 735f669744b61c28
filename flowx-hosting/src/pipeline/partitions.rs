//! The partitions of inputs whose sources know them, and may add to them.
//!
//! A list of counts has one for each input. It is 0 where the input's source does not say, or has no such stream.

use std::collections::BTreeSet;
use std::sync::Arc;

use flowx_connect::backoff::Backoff;
use flowx_engine::trigger::LaneSpec;
use flowx_engine::windowing::registration::Registration;
use tokio::time::Instant;

use super::worker::{Stream, Worker};
use crate::config::Inflow;
use crate::declaration::declare;
use crate::signals::Signal;
use crate::source::{SourceError, within};
use crate::{Code, Config, Error};

impl Stream {
    pub fn finds_partitions(&self) -> bool {
        self.sources
            .iter()
            .any(|source| source.traits().partitioner.is_some())
    }

    /// Asks the sources.
    pub async fn count_partitions(&self, config: &Config) -> Result<Vec<u16>, SourceError> {
        let mut counts = Vec::new();
        for (input, source) in self.registration.trigger.inputs.iter().zip(&self.sources) {
            let found = match source {
                Inflow::Streams(source) if source.traits().partitioner.is_some() => {
                    within(
                        config.tuning.io_timeout,
                        source.partitions(config.key(&input.source)),
                    )
                    .await?
                }
                _ => None,
            };
            counts.push(found.unwrap_or(0));
        }
        Ok(counts)
    }

    /// Counts the partitions among the addresses that the journal has for a subscription.
    pub fn stored_counts(&self, config: &Config, stored: &[String]) -> Vec<u16> {
        let stored = BTreeSet::from_iter(stored);
        let count = |input: usize| {
            let is_stored = |partition: &u16| {
                let lane = LaneSpec {
                    number: 0,
                    input,
                    partition: Some(*partition),
                };
                stored.contains(&self.address(config, lane).to_string())
            };
            let is_found = self.sources[input].traits().partitioner.is_some();
            (0..u16::MAX)
                .take_while(|partition| is_found && is_stored(partition))
                .count() as u16
        };
        (0..self.sources.len()).map(count).collect()
    }

    /// The declared name of a stream that should have been counted, and was not.
    pub fn first_uncounted(&self, counts: &[u16]) -> Option<&str> {
        let mut inputs = self
            .registration
            .trigger
            .inputs
            .iter()
            .zip(&self.sources)
            .zip(counts);
        let ((input, _), _) = inputs
            .find(|((_, source), count)| **count == 0 && source.traits().partitioner.is_some())?;
        Some(&input.source)
    }

    pub(super) fn is_outgrown_by(&self, counts: &[u16]) -> bool {
        let mut inputs = self.registration.trigger.inputs.iter().zip(counts);
        inputs
            .any(|(input, count)| input.found.is_some() && Some(*count) > input.partitions.count())
    }

    /// The same subscription, with so many partitions.
    pub fn with_partitions(&self, counts: &[u16]) -> Result<Self, Error> {
        let misfit = |why| Error::new(Code::DeclarationChanged, why);
        let mut registration = Registration::clone(&self.registration);
        for (input, (source, count)) in self.sources.iter().zip(counts).enumerate() {
            if let Some(partitioner) = source.traits().partitioner {
                registration
                    .trigger
                    .adopt_partitions(input, *count, partitioner)
                    .map_err(misfit)?;
            }
        }
        registration.trigger.check_partitions().map_err(misfit)?;
        Ok(Self {
            declaration: declare(&registration, &self.statics),
            registration: Arc::new(registration),
            ..self.clone()
        })
    }
}

impl Worker {
    pub fn is_outgrown(&self) -> bool {
        self.outgrown.has_reached(Signal::Shutdown)
    }

    /// Returns once the partitions have been counted at `as_of` or later, through any outage.
    pub async fn recount_partitions(&self, as_of: Instant) {
        let mut counted_at = self.counted_at.lock().await;
        let Some(stream) = self.stream.as_ref().filter(|_| *counted_at < Some(as_of)) else {
            return;
        };
        let mut backoff = Backoff::new(format!("{}: counting partitions", self.flow.label));
        let (began, counts) = loop {
            let began = Instant::now();
            match stream.count_partitions(&self.flow.config).await {
                Ok(counts) => break (began, counts),
                // A lasting fault is for the readers to report.
                Err(error) => backoff.failed(error).await,
            }
        };
        backoff.succeeded();
        if stream.is_outgrown_by(&counts) {
            self.outgrown.raise(Signal::Shutdown);
        }
        *counted_at = Some(began);
    }
}
