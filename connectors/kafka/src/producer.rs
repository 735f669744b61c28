//! Writes records, and waits until every replica in sync has them.

use flowx_connect::SourceError;
use futures_util::future::join_all;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};

use crate::client::{Client, Context, PATIENCE};
use crate::cluster::{Cluster, partitions_in};

pub(crate) type Producer = Client<FutureProducer<Context>>;
pub(crate) type Record<'a> = FutureRecord<'a, [u8], [u8]>;

pub(crate) fn producer_config(cluster: &Cluster) -> ClientConfig {
    cluster.config(&[
        ("compression.type", "lz4"),
        ("enable.idempotence", "true"),
        ("linger.ms", "1"),
        // The topic's own limit is the one that counts.
        ("message.max.bytes", "33554432"),
        ("message.timeout.ms", "30000"),
        // The Java client's rule, which `ByKey` expects. librdkafka's default is another.
        ("partitioner", "murmur2_random"),
        ("queue.buffering.max.messages", "0"),
    ])
}

impl Producer {
    /// Makes a call that blocks.
    pub async fn call<R: Send + 'static>(
        &self,
        call: impl FnOnce(&FutureProducer<Context>) -> Result<R, KafkaError> + Send + 'static,
    ) -> Result<R, SourceError> {
        self.call_looking(|_| {}, call)
            .await?
            .map_err(|error| self.context.explain(&error))
    }

    /// How many partitions a topic has. A broker that creates topics on first use does so now.
    pub async fn partitions(&self, topic: &str) -> Result<u16, SourceError> {
        let name = topic.to_owned();
        let found = self
            .call(move |producer| {
                partitions_in(&producer.client().fetch_metadata(Some(&name), PATIENCE)?)
            })
            .await?;
        found.ok_or_else(|| {
            SourceError::unavailable(format_args!("the topic `{topic}` does not exist"))
        })
    }

    /// Returns why records were not written. In a transaction, one that fails takes the others with it.
    pub async fn write(&self, records: Vec<Record<'_>>) -> Vec<KafkaError> {
        let mut deliveries = Vec::new();
        let mut errors = Vec::new();
        for record in records {
            match self.send_result(record) {
                Ok(delivery) => deliveries.push(delivery),
                Err((error, _)) => {
                    errors.push(error);
                    break;
                }
            }
        }
        let failed = join_all(deliveries)
            .await
            .into_iter()
            .filter_map(|delivery| match delivery {
                Ok(outcome) => outcome.err().map(|(error, _)| error),
                Err(_) => Some(KafkaError::MessageProduction(RDKafkaErrorCode::PurgeQueue)),
            });
        failed.chain(errors).collect()
    }

    /// The gravest of a write's errors, if it had any.
    pub fn check(&self, errors: &[KafkaError]) -> Result<(), SourceError> {
        let explained = errors.iter().map(|error| self.context.explain(error));
        let Some(gravest) = explained.min_by_key(|error| error.code().is_none()) else {
            return Ok(());
        };
        self.context.check_login()?;
        Err(gravest)
    }
}
