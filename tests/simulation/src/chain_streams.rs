//! Streams that flows both write and read, behind a node's faults. They can lose what nobody has read yet.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use flowx_hosting::source::*;
use flowx_hosting::testkit::Memory;
use futures_util::FutureExt;

use crate::world::{Failed, Node};

#[derive(Clone, Default)]
pub struct Server {
    pub streams: Memory,
    books: Arc<Mutex<Books>>,
}

#[derive(Default)]
struct Books {
    /// For each stream of events, a serial for each entry. None is used again.
    serials: BTreeMap<String, Vec<u64>>,
    last_serial: u64,
    /// How many entries of each stream a reader has been given.
    read: BTreeMap<String, usize>,
    promotions: u32,
}

impl Server {
    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    /// The loss of an entry that has been read stops its subscription, which other tests show.
    pub fn lose_unread_events(&self, rng: &mut Rng) {
        let books = &mut *self.books();
        books.promotions += 1;
        for (stream, serials) in &mut books.serials {
            let kept = rng.usize(books.read.get(stream).copied().unwrap_or(0)..=serials.len());
            serials.truncate(kept);
            self.streams.truncate(stream, kept);
        }
    }
}

pub struct Connection(pub Node, pub Server);

#[async_trait]
impl Source for Connection {
    fn traits(&self) -> Traits {
        self.1.streams.traits()
    }

    async fn open(&self, stream: &str) -> Result<Box<dyn Reader>, SourceError> {
        self.0.cross("open").await?;
        Ok(Box::new(FaultyReader {
            node: self.0.clone(),
            server: self.1.clone(),
            stream: stream.into(),
            inner: self.1.streams.open(stream).await?,
        }))
    }
}

struct FaultyReader {
    node: Node,
    server: Server,
    stream: String,
    inner: Box<dyn Reader>,
}

#[async_trait]
impl Reader for FaultyReader {
    async fn read(&mut self, after: Cursor, limit: Limit) -> Result<Read, SourceError> {
        self.node.cross("read").await?;
        let entries = self.node.world().rng.usize(1..=limit.entries.min(9));
        let read = self
            .inner
            .read(after, Limit::new(entries, limit.bytes))
            .await?;
        if let Read::Page(page) = &read {
            let mut books = self.server.books();
            let so_far = books.read.entry(self.stream.clone()).or_default();
            *so_far = (page.end().ordinal as usize).max(*so_far);
        }
        self.node.cross("read").await?;
        Ok(read)
    }

    async fn wait(&mut self, _: Cursor, timeout: Duration) -> Result<(), SourceError> {
        tokio::time::sleep(timeout.min(Duration::from_millis(400))).await;
        Ok(self.node.cross("wait").await?)
    }
}

#[async_trait]
impl Publisher for Connection {
    async fn publish(
        &self,
        _: &str,
        _: &[u8],
        _: &[&[u8]],
        _: Confirm,
    ) -> Result<Option<Receipt>, SourceError> {
        unreachable!("only events are published")
    }

    async fn publish_events(
        &self,
        stream: &str,
        events: &[Stamped<'_>],
    ) -> Result<Option<Receipt>, SourceError> {
        let promotions = self.1.books().promotions;
        let mut last = 0;
        for event in events {
            let append = || {
                let books = &mut *self.1.books();
                // No connection outlives a promotion.
                if books.promotions != promotions {
                    return Err(Failed);
                }
                self.1
                    .streams
                    .publish_events(stream, &[*event])
                    .now_or_never();
                books.last_serial += 1;
                books
                    .serials
                    .entry(stream.into())
                    .or_default()
                    .push(books.last_serial);
                Ok(books.last_serial)
            };
            last = self.0.call("publish", |_| append()).await??;
        }
        Ok(Some(Receipt(last.to_string())))
    }

    async fn has_lost(&self, stream: &str, receipt: &Receipt) -> Result<bool, SourceError> {
        let lacks = || !self.1.books().serials[stream].contains(&receipt.0.parse().unwrap());
        Ok(self.0.call("has lost", |_| lacks()).await?)
    }
}
