//! What tests do to a Kafka cluster apart from FlowX.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::{TestKafka, off_runtime, unique};
use crate::eventually;

const PATIENCE: Duration = Duration::from_secs(60);

type Admin = AdminClient<DefaultClientContext>;

fn block_on<T: Send>(work: impl Future<Output = T> + Send) -> T {
    off_runtime(|| {
        tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(work)
    })
}

impl TestKafka {
    /// The settings of a client of this cluster, with these added.
    pub fn client(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", self.url())
            .set("allow.auto.create.topics", "false");
        config.extend(
            settings
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string())),
        );
        config
    }

    fn admin(&self) -> Admin {
        self.client(&[]).create().unwrap()
    }

    /// Creates a topic with a new name.
    pub fn topic(&self, partitions: i32, settings: &[(&str, &str)]) -> String {
        let name = unique();
        self.create(&name, partitions, settings);
        name
    }

    /// Creates a topic, and waits until each partition has a leader that answers.
    pub fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(-1));
        new.config = settings.to_vec();
        block_on(self.admin().create_topics([&new], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        self.wait_for(topic, partitions);
    }

    /// Gives a topic this many partitions in all.
    pub fn grow(&self, topic: &str, partitions: i32) {
        let new = NewPartitions::new(topic, partitions as usize);
        block_on(self.admin().create_partitions([&new], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        self.wait_for(topic, partitions);
    }

    fn wait_for(&self, topic: &str, partitions: i32) {
        eventually("a topic has its leaders", || {
            let admin = self.admin();
            let answers = |number| {
                admin
                    .inner()
                    .fetch_watermarks(topic, number, Duration::from_secs(1))
                    .is_ok()
            };
            (0..partitions).all(answers).then_some(())
        });
    }

    /// Deletes a topic, and waits until it has gone.
    pub fn delete(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[topic], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        eventually("a topic has gone", || {
            self.leaders(topic).is_empty().then_some(())
        });
    }

    /// The number of the broker that leads each partition.
    pub fn leaders(&self, topic: &str) -> Vec<i32> {
        let metadata = self
            .admin()
            .inner()
            .fetch_metadata(Some(topic), PATIENCE)
            .unwrap();
        metadata.topics()[0]
            .partitions()
            .iter()
            .map(|partition| partition.leader())
            .collect()
    }

    /// A partition's first offset, and the one after its last.
    pub fn offsets(&self, topic: &str, partition: i32) -> (i64, i64) {
        self.admin()
            .inner()
            .fetch_watermarks(topic, partition, PATIENCE)
            .unwrap()
    }

    /// Moves the start of a topic's first partition to an offset.
    pub fn delete_before(&self, topic: &str, offset: i64) {
        let mut place = TopicPartitionList::new();
        place
            .add_partition_offset(topic, 0, Offset::Offset(offset))
            .unwrap();
        block_on(self.admin().delete_records(&place, &AdminOptions::new())).unwrap();
    }

    /// A producer that places keys as the Java client does.
    pub fn producer(&self, settings: &[(&str, &str)]) -> FutureProducer {
        let mut config = self.client(settings);
        config
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("linger.ms", "1");
        config.create().unwrap()
    }

    /// Writes records in order, and waits until the cluster has them.
    pub fn send_with<'a>(
        producer: &FutureProducer,
        records: impl IntoIterator<Item = FutureRecord<'a, [u8], [u8]>>,
    ) {
        let sent = records.into_iter().map(|record| {
            producer
                .send_result(record)
                .map_err(|(error, _)| error)
                .unwrap()
        });
        let deliveries: Vec<_> = sent.collect();
        block_on(async {
            for delivery in deliveries {
                delivery.await.unwrap().unwrap();
            }
        });
    }

    /// The same, with a new producer.
    pub fn send<'a>(&self, records: impl IntoIterator<Item = FutureRecord<'a, [u8], [u8]>>) {
        Self::send_with(&self.producer(&[]), records);
    }

    /// Every committed record of a topic, partition by partition.
    pub fn read(&self, topic: &str) -> Vec<OwnedMessage> {
        let settings = [
            ("group.id", "test"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
        ];
        let consumer: BaseConsumer = self.client(&settings).create().unwrap();
        let mut unfinished = self.leaders(topic).len() as i32;
        let mut all = TopicPartitionList::new();
        all.add_partition_range(topic, 0, unfinished - 1);
        all.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&all).unwrap();
        let mut records = Vec::new();
        let mut ended = Vec::new();
        while unfinished > 0 {
            match consumer.poll(PATIENCE).expect("the topic cannot be read") {
                Ok(record) => records.push(record.detach()),
                Err(KafkaError::PartitionEOF(number)) if !ended.contains(&number) => {
                    ended.push(number);
                    unfinished -= 1;
                }
                // One broker of several may be down.
                Err(_) => {}
            }
        }
        records.sort_by_key(|record| record.partition());
        records
    }

    /// The value of each committed record.
    pub fn values(&self, topic: &str) -> Vec<String> {
        let value = |record: &OwnedMessage| {
            String::from_utf8_lossy(record.payload().unwrap_or_default()).into_owned()
        };
        self.read(topic).iter().map(value).collect()
    }
}
