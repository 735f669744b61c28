//! Asks a cluster about its topics, and sets up its clients.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flowx_connect::{SourceError, within};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;

use crate::client::{Client, Consumer, Context, PATIENCE, lock};
use crate::connection_string::Settings;
use crate::topic::Partition;

/// How long the first contact may take, after which the cluster counts as down.
const FIRST_CONTACT: Duration = Duration::from_secs(5);

pub(crate) struct Cluster {
    settings: Settings,
    /// It fetches no records, so its requests wait behind no fetch.
    asker: Consumer,
    /// One for each subscription whose offsets are committed.
    groups: Mutex<HashMap<String, Arc<Consumer>>>,
}

/// The properties that were passed through replace `defaults`.
fn config(settings: &Settings, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    let common = [
        ("client.id", "flowx"),
        ("enable.metrics.push", "false"),
        ("reconnect.backoff.max.ms", "2000"),
        ("socket.keepalive.enable", "true"),
        ("socket.nagle.disable", "true"),
    ];
    for (name, value) in common.iter().chain(defaults) {
        config.set(*name, *value);
    }
    config.extend(settings.properties.clone());
    config
}

/// How many partitions the one topic in an answer has; `None` if it does not exist.
pub(crate) fn partitions_in(metadata: &Metadata) -> Result<Option<u16>, KafkaError> {
    let topic = metadata
        .topics()
        .first()
        .ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::Partial))?;
    match topic.error().map(RDKafkaErrorCode::from) {
        None => Ok(Some(
            u16::try_from(topic.partitions().len()).unwrap_or(u16::MAX),
        )),
        Some(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic) => {
            Ok(None)
        }
        Some(code) => Err(KafkaError::MetadataFetch(code)),
    }
}

impl Cluster {
    pub fn new(settings: Settings) -> Result<Self, SourceError> {
        let mut config = config(&settings, &[("isolation.level", "read_committed")]);
        config.set("allow.auto.create.topics", "false");
        Ok(Self {
            asker: Client::new(&config)?,
            settings,
            groups: Mutex::default(),
        })
    }

    pub fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        config(&self.settings, defaults)
    }

    /// The name of a consumer group or a transactional id.
    pub fn name(&self, own: &str) -> String {
        format!("{}.{}", self.settings.group, own.replace('/', "."))
    }

    /// The settings of a consumer that never joins its group, and never moves by itself.
    pub fn consumer_config(&self, group: &str, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.config(defaults);
        config
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("auto.offset.reset", "error")
            .set("isolation.level", "read_committed")
            .set("allow.auto.create.topics", "false");
        config
    }

    /// Returns how many brokers are up.
    pub async fn reach(&self) -> Result<usize, SourceError> {
        // Asking for any one topic keeps the answer small.
        self.asker
            .call(|asker| {
                Ok(asker
                    .fetch_metadata(Some("__consumer_offsets"), FIRST_CONTACT)?
                    .brokers()
                    .len())
            })
            .await
    }

    pub async fn partitions(&self, topic: &str) -> Result<Option<u16>, SourceError> {
        let topic = topic.to_owned();
        self.asker
            .call(move |asker| partitions_in(&asker.fetch_metadata(Some(&topic), PATIENCE)?))
            .await
    }

    pub async fn has(&self, partition: &Partition) -> Result<bool, SourceError> {
        Ok(self.partitions(&partition.topic).await? > Some(partition.number))
    }

    /// From a partition's first offset to the end of what is committed.
    pub async fn offsets(&self, partition: &Partition) -> Result<Range<i64>, SourceError> {
        let Partition { topic, number } = partition.clone();
        let (low, high) = self
            .asker
            .call(move |asker| asker.fetch_watermarks(&topic, number.into(), PATIENCE))
            .await?;
        Ok(low..high)
    }

    /// The offset of the first record whose timestamp is at least this, if there is one.
    pub async fn offset_at(
        &self,
        partition: &Partition,
        millis: i64,
    ) -> Result<Option<i64>, SourceError> {
        let wanted = partition.at(millis.max(0))?;
        self.asker
            .call(move |asker| {
                let found = asker.offsets_for_times(wanted, PATIENCE)?;
                let elements = found.elements();
                let element = elements
                    .first()
                    .ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::Partial))?;
                element.error()?;
                Ok(element.offset().to_raw().filter(|offset| *offset >= 0))
            })
            .await
    }

    pub async fn topic_setting(
        &self,
        topic: &str,
        name: &str,
    ) -> Result<Option<String>, SourceError> {
        let admin = Client::<AdminClient<Context>>::new(&self.config(&[]))?;
        let options = AdminOptions::new().request_timeout(Some(PATIENCE));
        let resources = [ResourceSpecifier::Topic(topic)];
        let asking = admin.describe_configs(&resources, &options);
        let answers = within(PATIENCE, async {
            asking.await.map_err(|error| admin.context.explain(&error))
        })
        .await?;
        Ok(answers
            .into_iter()
            .flatten()
            .find_map(|settings| settings.get(name)?.value.clone()))
    }

    /// Commits an offset to a subscription's group, for the tools that show lag.
    pub async fn commit(
        &self,
        subscription: &str,
        partition: &Partition,
        offset: i64,
    ) -> Result<(), SourceError> {
        let offsets = partition.at(offset)?;
        self.group(subscription)?
            .call(move |group| group.commit(&offsets, CommitMode::Sync))
            .await
    }

    fn group(&self, subscription: &str) -> Result<Arc<Consumer>, SourceError> {
        let mut groups = lock(&self.groups);
        if let Some(group) = groups.get(subscription) {
            return Ok(group.clone());
        }
        let group: Arc<Consumer> = Arc::new(Client::new(
            &self.consumer_config(&self.name(subscription), &[]),
        )?);
        groups.insert(subscription.to_owned(), group.clone());
        Ok(group)
    }
}
