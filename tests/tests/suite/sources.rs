//! One conformance suite, against every source; and the producer that feeds them.

use std::time::Duration;

use flowx::prelude::*;
use flowx_hosting::source::{
    Confirm, Cursor, Limit, Publisher, Read, Reader, Source, SourceError, Traits, async_trait,
};
use flowx_hosting::testkit::{Memory, SourceFixture, check_source};
use flowx_hosting::{Database, Files, Host, Packing, Producer, Redis, partition};
use flowx_tests::TestRedis;

use crate::support::{Notes, World, assert_says, catch_up, tick, ticks, whole};

struct Fixture<S>(S, Option<Box<dyn Fn(&str)>>);

impl<S: Source + Publisher> SourceFixture for Fixture<S> {
    type Source = S;

    fn source(&self) -> &S {
        &self.0
    }

    async fn append(&self, stream: &str, payload: &str) {
        self.0
            .publish(stream, b"payload", &[payload.as_bytes()], Confirm::Accepted)
            .await
            .unwrap();
    }

    async fn delete(&self, stream: &str) -> bool {
        self.1.as_ref().map(|delete| delete(stream)).is_some()
    }
}

#[tokio::test]
async fn redis_conforms() {
    let server = TestRedis::private();
    let redis = Redis::connect(server.url().trim_start_matches("redis://"))
        .await
        .unwrap();
    check_source(&Fixture(
        redis,
        Some(Box::new(move |stream| server.call(&["DEL", stream]))),
    ))
    .await;
}

#[tokio::test]
async fn files_conform() {
    let directory = tempfile::tempdir().unwrap();
    let files = Files::new(directory.path());
    assert_eq!(files.path("../a/b").parent(), Some(directory.path()));
    check_source(&Fixture(
        files.clone(),
        Some(Box::new(move |stream| {
            std::fs::remove_file(files.path(stream)).unwrap()
        })),
    ))
    .await;
}

#[tokio::test]
async fn memory_conforms() {
    check_source(&Fixture(Memory::default(), None)).await;
}

#[tokio::test]
async fn every_packing_gives_the_same_windows() {
    let server = TestRedis::start();
    for (packing, entries) in [
        (Packing::Plain, 5_001..5_002),
        (Packing::JsonLines, 5..10),
        (Packing::MessagePack, 5..10),
    ] {
        let mut world = World::sqlite().await;
        let key = server.key(&format!("{packing:?}"));
        world.config = world
            .config
            .streams(Redis::connect(&server.url()).await.unwrap())
            .map_stream("ticks", &key);
        let mut producer = Producer::new(&world.config, "ticks")
            .unwrap()
            .packing(packing);
        for n in 0..=5_000 {
            // A year back, so that no clock makes these `future`.
            producer
                .send(&tick(n, i64::from(n / 5_000) * 20 - 31_536_000))
                .await
                .unwrap();
        }
        producer.flush().await.unwrap();
        assert!(entries.contains(&server.call::<usize>(&["XLEN", &key])));
        world.catch_up(ticks).await.unwrap();
        assert_eq!(
            world.summaries().await,
            [whole(-31_536_000, &(0..5_000).collect::<Vec<_>>())]
        );
    }
}

#[tokio::test]
async fn the_partitioner_is_frozen_and_the_producer_follows_it() {
    let lanes = ["dev-0001", "dev-0002", "gerät", ""].map(|key| partition(&key, 256).unwrap());
    assert_eq!(lanes, [161, 71, 33, 52]);
    let world = World::sqlite().await;
    let mut producer = Producer::new(&world.config, "ticks")
        .unwrap()
        .partitions(256);
    producer.send_keyed(&"gerät", &1).await.unwrap();
    assert!(producer.send(&2).await.is_err());
    producer.flush().await.unwrap();
    assert_eq!(world.streams.values(&format!("ticks.{}", lanes[2])), [b"1"]);
}

/// Streams in memory whose readers have a state: how many entries they have given.
struct Stateful {
    streams: Memory,
    restored: Notes,
}

struct StatefulReader {
    inner: Box<dyn Reader>,
    given: u64,
    restored: Notes,
}

#[async_trait]
impl Source for Stateful {
    fn traits(&self) -> Traits {
        self.streams.traits()
    }

    async fn open(&self, stream: &str) -> Result<Box<dyn Reader>, SourceError> {
        Ok(Box::new(StatefulReader {
            inner: self.streams.open(stream).await?,
            given: 0,
            restored: self.restored.clone(),
        }))
    }
}

#[async_trait]
impl Reader for StatefulReader {
    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError> {
        let read = self.inner.read(after, limit).await?;
        if let Read::Page(page) = &read {
            self.given = page.end().ordinal;
        }
        Ok(read)
    }

    async fn wait(&mut self, after: Cursor, timeout: Duration) -> Result<(), SourceError> {
        self.inner.wait(after, timeout).await
    }

    fn state(&self) -> Option<String> {
        Some(format!("given {}", self.given))
    }

    fn restore(&mut self, state: &str) -> Result<(), SourceError> {
        self.restored.add(state);
        Ok(())
    }
}

/// A side output that notes the stored checkpoint whenever it is written to.
struct CheckpointsSeen(Database, Notes);

impl SideOutput for CheckpointsSeen {
    async fn write(&self, _: &[Rejected]) -> Result<(), StepError> {
        let rows = self
            .0
            .query("select body from flowx_checkpoint", ())
            .await?;
        self.1.add(rows[0].get::<String>(0)?);
        Ok(())
    }
}

#[tokio::test]
async fn a_readers_state_is_stored_before_its_records_are_acted_on_and_the_next_reader_gets_it() {
    let world = World::sqlite().await;
    let (restored, seen) = (Notes::default(), Notes::default());
    let config = world.config.clone().source(Stateful {
        streams: world.streams.clone(),
        restored: restored.clone(),
    });
    let side_output = CheckpointsSeen(world.database.clone(), seen.clone());
    let host = Host::builder(config).subscribe(ticks, side_output);
    world.streams.push("ticks", b"payload", b"{");
    catch_up(host.clone()).await.unwrap();
    assert_says(&seen.all()[0], &["given 1"]);

    catch_up(host).await.unwrap();
    assert_eq!(restored.all(), ["given 1"]);
}
