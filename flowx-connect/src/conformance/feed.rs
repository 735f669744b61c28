//! The behaviour that the engine needs of every feed.
//!
//! The suite runs a feed on a spool in memory. It crashes the run just before a commit, and just after one
//! that the feed never hears of, and then runs it again with only what the spool has.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use flowx::Delivery;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::SourceError;
use crate::feed::{Batch, Feed, Inbox, Notes, Records, Spool, Tap, Undelivered};
use crate::rows::RowType;

/// It only ends a test that would hang.
const PATIENCE: Duration = Duration::from_secs(90);

/// Feeds under test, and the means to add to what they read.
pub trait FeedFixture {
    /// The feed's type.
    type Feed: Feed;

    /// Makes a feed that reads a new, empty place of this name.
    fn feed(&self, place: &str) -> impl Future<Output = Self::Feed>;

    /// Adds a record like `{"n":1}` to the place for each number. The numbers rise.
    fn add(&self, place: &str, numbers: &[u64]) -> impl Future<Output = ()>;
}

/// Runs the conformance suite, and panics at the first rule that the feed breaks.
///
/// It uses places whose names begin with `conformance_`, and checks the delivery that the feed's traits promise.
pub async fn check_feed(fixture: &impl FeedFixture) {
    for crash in [Crash::BeforeCommit, Crash::AfterCommit] {
        let place = format!("conformance_{}", crash as u8);
        let feed = fixture.feed(&place).await;
        let memory = Memory::default();
        let listening = feed.listen(Arc::new(memory.clone())).await;
        let listening = listening.unwrap_or_else(|error| panic!("it cannot listen: {error}"));
        let trial = Trial {
            fixture,
            place,
            feed,
            memory,
            id: format!("{:032x}", fastrand::u128(..)),
        };
        let outcome = match listening {
            Some(listening) => tokio::select! {
                () = listening => panic!("a feed listens until it is dropped"),
                outcome = timeout(PATIENCE, trial.run(None)) => outcome,
            },
            None => timeout(PATIENCE, trial.run(Some(crash))).await,
        };
        assert!(
            outcome.is_ok(),
            "it gives each record, and says when it has caught up"
        );
    }
}

/// When the first commit that has records fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Crash {
    BeforeCommit,
    AfterCommit,
}

#[derive(Default)]
struct Stored {
    numbers: Vec<u64>,
    staged: Vec<u64>,
    notes: Notes,
    is_caught_up: bool,
    crash: Option<Crash>,
}

#[derive(Clone, Default)]
struct Memory(Arc<Mutex<Stored>>);

impl Memory {
    fn stored(&self) -> MutexGuard<'_, Stored> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn until(&self, holds: impl Fn(&Stored) -> bool) {
        while !holds(&self.stored()) {
            sleep(Duration::from_millis(5)).await;
        }
    }
}

fn numbers_in(records: &Records) -> impl Iterator<Item = u64> {
    Records::read(records.as_bytes()).map(|record| {
        let json: serde_json::Value = serde_json::from_slice(record.payload).unwrap_or_default();
        let number = json["n"].as_u64().filter(|_| record.fault.is_none());
        number.unwrap_or_else(|| panic!("a record is a JSON object with its `n`, not {record:?}"))
    })
}

#[async_trait]
impl Spool for Memory {
    async fn stage(&mut self, records: &Records) -> Result<(), SourceError> {
        self.stored().staged.extend(numbers_in(records));
        Ok(())
    }

    async fn commit(&mut self, batch: &Batch) -> Result<(), SourceError> {
        let mut stored = self.stored();
        let mut numbers = std::mem::take(&mut stored.staged);
        numbers.extend(numbers_in(&batch.records));
        let crash = stored.crash.take_if(|_| !numbers.is_empty());
        if crash != Some(Crash::BeforeCommit) {
            stored.numbers.extend(numbers);
            for (key, note) in batch.notes.clone() {
                match note {
                    Some(note) => stored.notes.insert(key, note),
                    None => stored.notes.remove(&key),
                };
            }
            stored.is_caught_up = batch.is_caught_up;
        }
        crash.map_or(Ok(()), |_| {
            Err(SourceError::unavailable("the suite's crash"))
        })
    }
}

#[async_trait]
impl Inbox for Memory {
    async fn deliver(&self, records: &Records) -> Result<(), Undelivered> {
        self.stored().numbers.extend(numbers_in(records));
        Ok(())
    }
}

struct Trial<'a, F: FeedFixture> {
    fixture: &'a F,
    place: String,
    feed: F::Feed,
    memory: Memory,
    id: String,
}

impl<F: FeedFixture> Trial<'_, F> {
    /// Runs the feed as a host does, again after each outage, until it ends.
    async fn run_feed(&self) {
        let schema = json!({ "properties": { "n": { "type": "integer" } }, "required": ["n"] });
        loop {
            let notes = self.memory.stored().notes.clone();
            let spool = Box::new(self.memory.clone());
            let mut tap = Tap::new(self.id.clone(), RowType::of_schema(&schema), notes, spool);
            let ran = self.feed.run(&mut tap).await;
            let ended = match ran {
                Ok(()) => tap.caught_up().await,
                failed => failed,
            };
            match ended {
                Ok(()) => return,
                Err(error) if error.code().is_none() => self.memory.stored().is_caught_up = false,
                Err(error) => panic!("a healthy feed has stopped: {error}"),
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn run(&self, crash: Option<Crash>) {
        let traits = self.feed.traits();
        self.memory.stored().crash = crash;
        if traits.has_history {
            self.fixture.add(&self.place, &[1, 2, 3]).await;
        }
        if traits.is_finite {
            self.run_feed().await;
            // A job that has ended may be started again.
            self.run_feed().await;
            return self.assert_has(&[1, 2, 3], crash);
        }
        let adding = async {
            if !traits.has_history {
                self.memory.until(|stored| stored.is_caught_up).await;
                self.fixture.add(&self.place, &[1, 2, 3]).await;
            }
            self.memory
                .until(|stored| stored.crash.is_none() && stored.is_caught_up)
                .await;
            self.fixture.add(&self.place, &[4, 5]).await;
            self.memory
                .until(|stored| stored.numbers.contains(&5) && stored.is_caught_up)
                .await;
        };
        tokio::select! {
            () = self.run_feed() => panic!("a feed that is not finite never ends"),
            () = adding => self.assert_has(&[1, 2, 3, 4, 5], crash),
        }
    }

    fn assert_has(&self, expected: &[u64], crash: Option<Crash>) {
        let delivery = self.feed.traits().delivery;
        let mut numbers = self.memory.stored().numbers.clone();
        if delivery < Delivery::EffectivelyOnce {
            numbers.sort_unstable();
            numbers.dedup();
        }
        if delivery == Delivery::BestEffort {
            assert!(
                numbers.iter().all(|number| expected.contains(number))
                    && numbers.last() == expected.last(),
                "it goes on after a crash {crash:?}, and makes up no record: {numbers:?}"
            );
        } else {
            assert_eq!(
                numbers, expected,
                "a crash {crash:?} leaves each record as often as the feed promises"
            );
        }
    }
}
