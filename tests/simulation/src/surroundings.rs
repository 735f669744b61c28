//! The source, the event stream and the side output, each behind a node's faults.

use std::time::Duration;

use flowx::prelude::*;
use flowx_hosting::source::{
    Confirm, Cursor, Limit, Publisher, Read, Reader, Receipt, Source, SourceError, Traits,
    async_trait,
};
use flowx_hosting::testkit::Memory;

use crate::world::{Defect, Failed, Node, World};

impl From<Failed> for SourceError {
    fn from(_: Failed) -> Self {
        Self::unavailable("a simulated fault")
    }
}

impl From<Failed> for StepError {
    fn from(_: Failed) -> Self {
        Self::retryable("a simulated fault")
    }
}

pub struct Streams(pub Node, pub Memory);

#[async_trait]
impl Source for Streams {
    fn traits(&self) -> Traits {
        let mut traits = self.1.traits();
        traits.keeps_stamps = false;
        traits
    }

    async fn open(&self, stream: &str) -> Result<Box<dyn Reader>, SourceError> {
        self.0.cross("open").await?;
        Ok(Box::new(FaultyReader(
            self.0.clone(),
            self.1.open(stream).await?,
        )))
    }
}

struct FaultyReader(Node, Box<dyn Reader>);

#[async_trait]
impl Reader for FaultyReader {
    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError> {
        self.0.cross("read").await?;
        let entries = self.0.world().rng.usize(1..=limit.entries.min(9));
        let read = self.1.read(after, Limit::new(entries, limit.bytes)).await;
        self.0.cross("read").await?;
        read
    }

    async fn wait(&mut self, _: Cursor, timeout: Duration) -> Result<(), SourceError> {
        tokio::time::sleep(timeout.min(Duration::from_millis(100))).await;
        Ok(self.0.cross("wait").await?)
    }
}

#[async_trait]
impl Publisher for Streams {
    async fn publish(
        &self,
        _: &str,
        _: &[u8],
        values: &[&[u8]],
        _: Confirm,
    ) -> Result<Option<Receipt>, SourceError> {
        let promotions = self.0.world().promotions;
        let mut last = 0;
        for value in values {
            let append = |world: &mut World| {
                // No connection outlives a promotion.
                if world.promotions != promotions {
                    return Err(Failed);
                }
                world.last_published += 1;
                world.published.push((
                    world.last_published,
                    String::from_utf8(value.to_vec()).unwrap(),
                ));
                Ok(world.last_published)
            };
            last = self.0.call("publish", append).await??;
        }
        Ok(Some(Receipt(last.to_string())))
    }

    async fn has_lost(&self, _: &str, receipt: &Receipt) -> Result<bool, SourceError> {
        let lacks = |world: &mut World| {
            world.defect != Some(Defect::DeniesLostEvents)
                && !world
                    .published
                    .iter()
                    .any(|(id, _)| id.to_string() == receipt.0)
        };
        Ok(self.0.call("has lost", lacks).await?)
    }
}

pub struct Diverted(pub Node);

impl SideOutput for Diverted {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        for record in rejected {
            let written = self
                .0
                .call("divert", |world| {
                    world
                        .rejected
                        .entry(record.key())
                        .or_default()
                        .insert(record.reason())
                })
                .await;
            if self.0.world().defect != Some(Defect::SkipsFailedSideOutput) {
                written?;
            }
        }
        Ok(())
    }
}
