//! Writes rows to a topic exactly once, with a transaction for each epoch.
//!
//! A new producer cannot finish the transaction of an earlier one, and can only abort it. So each
//! transaction also commits its epoch's token, as a marker among the offsets of a consumer group. The marker
//! is there if and only if the rows are. Where it is missing, the host still has the rows and writes them again.

mod row;

use std::sync::Arc;

use async_trait::async_trait;
use flowx::Uuid;
use flowx_connect::sink::{
    Decision, Epoch, Opening, Recovered, Sink, SinkError, SinkTraits, TwoPhase, Writer,
};
use rdkafka::ClientConfig;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::Producer as _;

use crate::client::{Client, Consumer, PATIENCE, code_of};
use crate::cluster::Cluster;
use crate::producer::{Producer, Record, producer_config};
use crate::topic::{self, Partition};
use row::Mapping;

/// A topic to which flows send rows. [`Kafka::sink`](crate::Kafka::sink) makes one.
///
/// A record's value is the row's JSON. Readers see each row once if their `isolation.level` is `read_committed`.
#[derive(Clone)]
pub struct KafkaSink {
    cluster: Arc<Cluster>,
    topic: String,
    mapping: Mapping,
}

impl KafkaSink {
    pub(crate) fn new(cluster: Arc<Cluster>, topic: String) -> Self {
        Self {
            cluster,
            topic,
            mapping: Mapping::default(),
        }
    }

    /// Gives each record this field of its row as its key: a string's text, and the JSON of anything else.
    pub fn key(mut self, field: impl Into<String>) -> Self {
        self.mapping.key = Some(field.into());
        self
    }

    /// Gives each record a header with this field of its row, unless that is null.
    pub fn header(mut self, name: impl Into<String>, field: impl Into<String>) -> Self {
        self.mapping.headers.push((name.into(), field.into()));
        self
    }

    /// Gives each record this field of its row, an `EventTime`, as its timestamp. The default is the time of writing.
    pub fn timestamp(mut self, field: impl Into<String>) -> Self {
        self.mapping.timestamp = Some(field.into());
        self
    }
}

impl std::fmt::Debug for KafkaSink {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("KafkaSink").field(&self.topic).finish()
    }
}

#[async_trait]
impl Sink for KafkaSink {
    fn traits(&self) -> SinkTraits {
        let mut traits = SinkTraits::two_phase("a Kafka topic");
        // A transaction takes tens of milliseconds, however few records it has.
        traits.max_rows = 100_000;
        // A key's latest record is its value, which is all that compaction keeps.
        traits.replaces_rows = self.mapping.key.is_some();
        traits
    }

    async fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Writer>, SinkError> {
        let topic = topic::checked(&self.topic)?;
        let name = self.cluster.name(opening.id);
        let mut config = producer_config(&self.cluster);
        config.set("transactional.id", &name);
        // librdkafka then lets a record wait as long as its transaction may.
        config.remove("message.timeout.ms");
        let producer: Producer = Client::new(&config)?;
        producer.partitions(topic).await?;
        Ok(Box::new(TopicWriter {
            producer,
            config,
            markers: Client::new(&self.cluster.consumer_config(&name, &[]))?,
            marked: Partition {
                topic: topic.to_owned(),
                number: 0,
            },
            mapping: self.mapping.clone(),
        }))
    }
}

struct TopicWriter {
    producer: Producer,
    config: ClientConfig,
    /// A consumer in the group that has the marker.
    markers: Consumer,
    /// The partition whose offset in that group carries the marker.
    marked: Partition,
    mapping: Mapping,
}

fn is_refusal(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        code_of(error),
        Some(MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord | InvalidTimestamp)
    )
}

#[async_trait]
impl Writer for TopicWriter {
    async fn write(&mut self, epoch: Epoch<'_>) -> Result<(), SinkError> {
        let envelopes = epoch.rows.iter().map(|row| self.mapping.envelope(row));
        let mut envelopes = envelopes.collect::<Result<Vec<_>, _>>()?;
        let records = epoch
            .rows
            .iter()
            .zip(&mut envelopes)
            .map(|(row, envelope)| Record {
                headers: envelope.headers.take(),
                key: envelope.key.as_deref().map(str::as_bytes),
                timestamp: envelope.timestamp,
                ..Record::to(&self.marked.topic).payload(row.as_bytes())
            });
        let errors = self.producer.write(records.collect()).await;
        match errors.iter().find(|error| is_refusal(error)) {
            Some(refusal) => Err(SinkError::refused(refusal)),
            None => Ok(self.producer.check(&errors)?),
        }
    }

    fn two_phase(&mut self) -> Option<&mut dyn TwoPhase> {
        Some(self)
    }
}

#[async_trait]
impl TwoPhase for TopicWriter {
    async fn recover(&mut self, decided: Option<Decision<'_>>) -> Result<Recovered, SinkError> {
        // This fences the earlier producers, and returns once their last transaction has ended either way.
        self.producer
            .call(|producer| producer.init_transactions(PATIENCE))
            .await?;
        let Some(decision) = decided else {
            return Ok(Recovered::Discarded);
        };
        let wanted = self.marked.at(0)?;
        let marker = self.markers.call(move |markers| {
            let found = markers.committed_offsets(wanted, PATIENCE)?;
            let elements = found.elements();
            let element = elements
                .first()
                .ok_or(KafkaError::OffsetFetch(RDKafkaErrorCode::Partial))?;
            element.error()?;
            Ok(element.metadata().to_owned())
        });
        Ok(if marker.await? == decision.token.to_string() {
            Recovered::Committed
        } else {
            Recovered::Discarded
        })
    }

    async fn begin(&mut self, _token: Uuid) -> Result<(), SinkError> {
        Ok(self
            .producer
            .call(|producer| producer.begin_transaction())
            .await?)
    }

    async fn pre_commit(&mut self, token: Uuid) -> Result<String, SinkError> {
        let marker = self.marked.at(0)?;
        for mut element in marker.elements() {
            element.set_metadata(token.to_string());
        }
        let group = self
            .markers
            .group_metadata()
            .ok_or_else(|| SinkError::unavailable("the consumer group is not known yet"))?;
        self.producer
            .call(move |producer| producer.send_offsets_to_transaction(&marker, &group, PATIENCE))
            .await?;
        Ok(String::new())
    }

    async fn commit(&mut self, _decision: Decision<'_>) -> Result<(), SinkError> {
        Ok(self
            .producer
            .call(|producer| producer.commit_transaction(PATIENCE))
            .await?)
    }

    async fn abort(&mut self, _token: Uuid) -> Result<(), SinkError> {
        // A producer whose record was refused can fail its next transaction too. A new one aborts this as it starts.
        self.producer = Client::new(&self.config)?;
        self.recover(None).await.map(drop)
    }
}
