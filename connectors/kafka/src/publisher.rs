//! Appends events and other entries to a topic, at least once. Kafka keeps what it has acknowledged, so there are no receipts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use flowx_connect::{Confirm, PAYLOAD, Publisher, Receipt, SourceError, Stamped};
use rdkafka::message::{Header, OwnedHeaders};

use crate::client::{Client, lock};
use crate::cluster::Cluster;
use crate::message::{FIELD_HEADER, STAMP_HEADER};
use crate::producer::{Producer, Record, producer_config};
use crate::{Kafka, topic};

/// How long a broker is given to create a topic on first use.
const CREATION: Duration = Duration::from_millis(500);

/// It is made at the first use, and again after any failure, which an idempotent producer may not survive.
#[derive(Default)]
pub(crate) struct SharedProducer(Mutex<Option<Arc<Open>>>);

struct Open {
    producer: Producer,
    /// The partitions of each topic that has been written to.
    partitions: Mutex<HashMap<String, u16>>,
}

/// A value, and a header to send with it.
type Entry<'a> = (&'a [u8], Option<(&'a str, &'a [u8])>);

impl SharedProducer {
    fn open(&self, cluster: &Cluster) -> Result<Arc<Open>, SourceError> {
        let mut shared = lock(&self.0);
        if let Some(open) = &*shared {
            return Ok(open.clone());
        }
        let open = Open {
            producer: Client::new(&producer_config(cluster))?,
            partitions: Mutex::default(),
        };
        Ok(shared.insert(Arc::new(open)).clone())
    }
}

impl Open {
    /// librdkafka would only wait for a missing topic or partition, and then say that time ran out.
    async fn check_exists(&self, topic: &str, partition: u16) -> Result<(), SourceError> {
        if lock(&self.partitions).get(topic) > Some(&partition) {
            return Ok(());
        }
        let count = match self.producer.partitions(topic).await {
            Err(error) if error.code().is_none() => {
                tokio::time::sleep(CREATION).await;
                self.producer.partitions(topic).await?
            }
            found => found?,
        };
        if count <= partition {
            return Err(SourceError::unusable(format_args!(
                "the topic `{topic}` has {count} partitions, and so none with the number {partition}; give it as many as the event or the producer declares"
            )));
        }
        lock(&self.partitions).insert(topic.to_owned(), count);
        Ok(())
    }
}

impl Kafka {
    /// The entries of a stream with no partition's number may go to any.
    async fn append(
        &self,
        stream: &str,
        entries: Vec<Entry<'_>>,
    ) -> Result<Option<Receipt>, SourceError> {
        let (topic, partition) = topic::split(stream)?;
        let open = self.producer.open(&self.cluster)?;
        open.check_exists(topic, partition.unwrap_or(0)).await?;
        let records = entries.into_iter().map(|(value, header)| Record {
            partition: partition.map(Into::into),
            headers: header.map(|(key, value)| {
                OwnedHeaders::new().insert(Header {
                    key,
                    value: Some(value),
                })
            }),
            ..Record::to(topic).payload(value)
        });
        let errors = open.producer.write(records.collect()).await;
        if !errors.is_empty() {
            lock(&self.producer.0).take();
        }
        open.producer.check(&errors).map(|()| None)
    }
}

#[async_trait]
impl Publisher for Kafka {
    async fn publish(
        &self,
        stream: &str,
        field: &[u8],
        values: &[&[u8]],
        _: Confirm,
    ) -> Result<Option<Receipt>, SourceError> {
        let header = (field != PAYLOAD).then_some((FIELD_HEADER, field));
        self.append(
            stream,
            values.iter().map(|value| (*value, header)).collect(),
        )
        .await
    }

    async fn publish_events(
        &self,
        stream: &str,
        events: &[Stamped<'_>],
    ) -> Result<Option<Receipt>, SourceError> {
        let entries = events.iter().map(|event| {
            (
                event.payload.as_bytes(),
                event.stamp.map(|stamp| (STAMP_HEADER, stamp.as_bytes())),
            )
        });
        self.append(stream, entries.collect()).await
    }
}
