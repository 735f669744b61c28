//! Writes numbers to a Redis stream and reads them back, waiting out outages as a host does.

use std::ops::Range;
use std::time::Duration;

use flowx_hosting::Redis;
use flowx_hosting::source::{Confirm, Cursor, Limit, Publisher, Read, Reader, Source, SourceError};

/// Only there to end a test that would hang.
const LIMIT: Duration = Duration::from_secs(90);

async fn patiently<T>(
    mut call: impl AsyncFnMut() -> Result<T, SourceError>,
) -> Result<T, SourceError> {
    let mut outage = None;
    let tries = async {
        loop {
            match call().await {
                Err(error) if error.code().is_none() => outage = Some(error),
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let outcome = tokio::time::timeout(LIMIT, tries).await;
    outcome.unwrap_or_else(|_| panic!("the call hangs; its last outage was {outage:?}"))
}

pub async fn publish(redis: &Redis, key: &str, numbers: Range<u32>) {
    let texts: Vec<String> = numbers.map(|number| number.to_string()).collect();
    let values: Vec<&[u8]> = texts.iter().map(String::as_bytes).collect();
    patiently(async || {
        redis
            .publish(key, b"payload", &values, Confirm::Accepted)
            .await
    })
    .await
    .unwrap();
}

pub struct Tail {
    pub reader: Box<dyn Reader>,
    pub cursor: Cursor,
    pub limit: Limit,
}

impl Tail {
    pub async fn of(redis: &Redis, key: &str) -> Self {
        let mut reader = patiently(async || redis.open(key).await).await.unwrap();
        let cursor = patiently(async || reader.earliest().await)
            .await
            .unwrap()
            .cursor;
        Self {
            reader,
            cursor,
            limit: Limit::new(16, 1 << 20).with_room_for_next(),
        }
    }

    pub async fn read(&mut self) -> Result<Vec<u32>, SourceError> {
        let Read::Page(page) = self.reader.read(self.cursor, self.limit).await? else {
            return Ok(Vec::new());
        };
        self.cursor = page.end();
        Ok(page
            .entries()
            .map(|entry| serde_json::from_slice(entry.payload().unwrap()).unwrap())
            .collect())
    }

    /// Returns only if the reader is woken, as its own time limit is out of reach.
    pub async fn woken(&mut self) {
        let wait = self.reader.wait(self.cursor, 10 * LIMIT);
        tokio::time::timeout(LIMIT, wait)
            .await
            .expect("the reader is not woken")
            .unwrap();
    }

    /// Begins a wait, and drops it.
    pub fn doze(&mut self) {
        drop(futures_util::FutureExt::now_or_never(
            self.reader.wait(self.cursor, LIMIT),
        ));
    }

    /// The next page that has entries.
    pub async fn next(&mut self) -> Result<Vec<u32>, SourceError> {
        patiently(async || {
            loop {
                match self.read().await? {
                    page if page.is_empty() => self.woken().await,
                    page => return Ok(page),
                }
            }
        })
        .await
    }

    /// Asserts that these numbers come next.
    pub async fn expect(&mut self, numbers: Range<u32>) {
        let mut read = Vec::new();
        while read.len() < numbers.len() {
            read.extend(self.next().await.unwrap());
        }
        assert_eq!(read, numbers.collect::<Vec<_>>());
    }
}
