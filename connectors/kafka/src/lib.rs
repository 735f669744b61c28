//! Apache Kafka as a source of streams, and as a destination for events and rows. It uses librdkafka.
//!
//! A topic's partition is the stream `topic/3`, and an entry's id is its offset.

mod avro;
mod client;
mod cluster;
mod connection_string;
mod message;
mod producer;
mod publisher;
mod reader;
mod registry;
mod sink;
mod topic;

use std::sync::Arc;

use async_trait::async_trait;
use flowx_connect::{Code, Error, Partitioner, Reader, Release, Source, SourceError, Traits};

use cluster::Cluster;
use publisher::SharedProducer;
use reader::PartitionReader;
use registry::Registry;
pub use sink::KafkaSink;
use topic::Partition;

/// A Kafka cluster, as a source of streams and a target for events. Clones share their connections.
#[derive(Clone)]
pub struct Kafka {
    cluster: Arc<Cluster>,
    registry: Option<Arc<Registry>>,
    producer: Arc<SharedProducer>,
}

impl Kafka {
    /// Connects by one of these forms, each of which takes several brokers with commas between them.
    ///
    /// ```text
    /// broker:9092
    /// kafka://broker:9092?registry=http://registry:8081
    /// kafkas://user:password@broker:9093?mechanism=SCRAM-SHA-512&ca=ca.pem
    /// ```
    ///
    /// A string that does not parse, a refused password and a refused certificate are errors. A cluster that is down is not.
    pub async fn connect(connection: &str) -> Result<Self, Error> {
        Self::connect_as("the Kafka connection string", connection).await
    }

    /// The same. Errors call the string `origin`, such as the name of the variable that had it.
    pub async fn connect_as(origin: &str, connection: &str) -> Result<Self, Error> {
        let invalid = |why: String| Error::new(Code::Config, format_args!("{origin}: {why}"));
        let settings = connection_string::parse(connection).map_err(invalid)?;
        let registry = settings
            .registry
            .as_ref()
            .map(Registry::new)
            .transpose()
            .map_err(invalid)?;
        let cluster = Cluster::new(settings).map_err(|error| invalid(error.to_string()))?;
        match cluster.reach().await {
            Err(error) if error.code().is_some() => Err(invalid(error.to_string())),
            _ => Ok(Self {
                cluster: Arc::new(cluster),
                registry: registry.map(Arc::new),
                producer: Arc::default(),
            }),
        }
    }

    /// A sink that writes each row to this topic, as JSON and exactly once.
    pub fn sink(&self, topic: impl Into<String>) -> KafkaSink {
        KafkaSink::new(self.cluster.clone(), topic.into())
    }

    /// Asks the cluster how many brokers are up.
    pub async fn brokers(&self) -> Result<usize, SourceError> {
        self.cluster.reach().await
    }

    /// Asks the cluster for a setting of a topic, such as `retention.ms`. It is `None` if this user may not see it.
    pub async fn topic_setting(
        &self,
        topic: &str,
        name: &str,
    ) -> Result<Option<String>, SourceError> {
        self.cluster
            .topic_setting(topic::checked(topic)?, name)
            .await
    }
}

#[async_trait]
impl Source for Kafka {
    fn traits(&self) -> Traits {
        let mut traits = Traits::new("Kafka topics");
        traits.gives_arrivals = true;
        traits.keeps_stamps = true;
        traits.partitioner = Some(Partitioner::Kafka);
        traits.compacts = true;
        traits
    }

    async fn open(&self, stream: &str) -> Result<Box<dyn Reader>, SourceError> {
        Ok(Box::new(PartitionReader::new(
            self.cluster.clone(),
            self.registry.clone(),
            Partition::parse(stream)?,
        )))
    }

    async fn partitions(&self, stream: &str) -> Result<Option<u16>, SourceError> {
        self.cluster.partitions(topic::checked(stream)?).await
    }

    async fn release(&self, stream: &str, release: Release<'_>) -> Result<(), SourceError> {
        let offset = topic::offset_after(release.settled)?;
        self.cluster
            .commit(release.subscription, &Partition::parse(stream)?, offset)
            .await
    }
}

impl std::fmt::Debug for Kafka {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Kafka").finish_non_exhaustive()
    }
}
