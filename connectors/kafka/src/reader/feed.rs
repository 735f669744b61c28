//! One consumer's committed records of one partition, from some offset on.

use std::sync::Arc;
use std::time::Duration;

use flowx_connect::SourceError;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use tokio::sync::Notify;

use crate::client::{Client, Consumer, Context};
use crate::cluster::Cluster;
use crate::topic::Partition;

/// librdkafka's defaults would buffer 64 MB for each partition, and pause for a second whenever that is full.
const SMALL_BUFFERS: [(&str, &str); 4] = [
    ("fetch.queue.backoff.ms", "2"),
    ("max.partition.fetch.bytes", "262144"),
    ("queued.max.messages.kbytes", "2048"),
    ("queued.min.messages", "16384"),
];

pub(super) struct Feed {
    consumer: Consumer,
    partition: Partition,
    has_news: Arc<Notify>,
}

pub(super) enum Polled<'a> {
    Record(BorrowedMessage<'a>),
    /// A fetch has found nothing more.
    Tail,
    Nothing,
    /// The log may no longer be the one that was being read.
    Doubt,
}

impl Feed {
    pub fn new(cluster: &Cluster, partition: &Partition) -> Result<Self, SourceError> {
        let mut config = cluster.consumer_config(&cluster.name("reader"), &SMALL_BUFFERS);
        config
            .set("enable.partition.eof", "true")
            .set("debug", "topic")
            .set_log_level(RDKafkaLogLevel::Debug);
        let has_news = Arc::<Notify>::default();
        let news = has_news.clone();
        let consumer = Client::prepared(&config, |consumer: &mut BaseConsumer<Context>| {
            consumer.set_nonempty_callback(move || news.notify_one())
        })?;
        Ok(Self {
            consumer,
            partition: partition.clone(),
            has_news,
        })
    }

    /// Forgets what it has fetched, and fetches from this offset.
    pub async fn begin_at(&self, offset: i64) -> Result<(), SourceError> {
        let place = self.partition.at(offset)?;
        let assigned = self
            .consumer
            .call_looking(|_| {}, move |consumer| consumer.assign(&place))
            .await?;
        assigned.map_err(|error| self.consumer.context.explain(&error))
    }

    pub fn poll(&self) -> Result<Polled<'_>, SourceError> {
        use RDKafkaErrorCode::*;
        let context = &self.consumer.context;
        loop {
            let reports = context.count();
            let error = match self.consumer.poll(Duration::ZERO) {
                Some(Ok(record)) => return Ok(Polled::Record(record)),
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(Polled::Tail),
                Some(Err(error)) => error,
                None if context.take_new_topic_id() => return Ok(Polled::Doubt),
                None if context.count() == reports => return Ok(Polled::Nothing),
                None => continue,
            };
            context.check_login()?;
            match error.rdkafka_error_code() {
                Some(
                    AutoOffsetReset
                    | OffsetOutOfRange
                    | LogTruncation
                    | UnknownTopicOrPartition
                    | UnknownTopic
                    | UnknownPartition,
                ) => return Ok(Polled::Doubt),
                // librdkafka connects again by itself, and reading needs no group.
                Some(
                    BrokerTransportFailure | Resolve | OperationTimedOut | GroupAuthorizationFailed,
                ) => {}
                _ => return Err(context.explain(&error)),
            }
        }
    }

    /// The offset after all that has been polled, the markers of transactions included.
    pub fn position(&self) -> Option<i64> {
        let list = self.consumer.position().ok()?;
        list.elements().first()?.offset().to_raw()
    }

    /// Returns when a poll may find something, and within `limit`.
    pub async fn wait(&self, limit: Duration) {
        _ = tokio::time::timeout(limit, self.has_news.notified()).await;
    }
}
