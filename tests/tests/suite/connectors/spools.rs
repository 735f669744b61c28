//! The host's side of a feed: its spool in the journal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use flowx::Delivery;
use flowx_connect::feed::Batch;
use flowx_hosting::feed::{FeedTraits, Hold, Records, SourceError, Tap, async_trait};
use flowx_hosting::status::Reason;
use flowx_journal::store::Store as _;
use flowx_tests::TestPostgres;

use super::*;

/// Gives the ticks from 1 up to `end`, a second apart, in one commit.
#[derive(Clone, Default)]
struct Counter {
    end: Arc<AtomicI64>,
    /// The next run fails after it has pushed, and before it commits.
    fails: Arc<AtomicBool>,
    padding: usize,
    is_live: bool,
    is_finite: bool,
}

impl Counter {
    fn up_to(end: i64) -> Self {
        let counter = Self::default();
        counter.end.store(end, SeqCst);
        counter
    }
}

#[async_trait]
impl Feed for Counter {
    fn traits(&self) -> FeedTraits {
        let mut traits = FeedTraits::live(
            "a counter",
            if self.is_live {
                Delivery::AtLeastOnce
            } else {
                Delivery::ExactlyOnce
            },
        );
        traits.has_history = !self.is_live;
        traits.is_finite = self.is_finite;
        traits
    }

    async fn run(&self, tap: &mut Tap) -> Result<(), SourceError> {
        loop {
            let given: i64 = tap.note("given")?.unwrap_or(0);
            let end = self.end.load(SeqCst);
            for n in given + 1..=end {
                let record =
                    json!({ "n": n, "text": "", "at": at(n), "padding": "x".repeat(self.padding) });
                tap.push(record.to_string().as_bytes()).await?;
            }
            tap.set_note("given", &end)?;
            if self.fails.swap(false, SeqCst) {
                return Err(SourceError::unavailable("the counter is down"));
            } else if self.is_finite {
                return Ok(());
            }
            tap.caught_up().await?;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

async fn worlds(postgres: &TestPostgres) -> [World; 2] {
    [
        World::sqlite().await,
        World::postgres(&postgres.url()).await,
    ]
}

fn up_to(end: i64) -> Vec<i64> {
    (1..=end).collect()
}

#[tokio::test]
async fn what_a_failed_run_has_staged_is_never_read_and_what_is_finished_is_removed() {
    let postgres = TestPostgres::start();
    for world in worlds(&postgres).await {
        let counter = Counter {
            padding: 100_000,
            ..Counter::up_to(35)
        };
        counter.fails.store(true, SeqCst);
        let fed = Fed::in_world(world, counter.clone());
        assert_eq!(fed.catch_up().await.unwrap(), up_to(35));
        counter.end.store(250, SeqCst);
        assert_eq!(fed.catch_up().await.unwrap(), up_to(250));

        let status = fed.world.status().await;
        assert_eq!((&*status.feeds[0].name, status.feeds[0].spooled), ("in", 0));
        assert_eq!(status.effective_delivery, Some(Delivery::ExactlyOnce));
        let spools = fed.world.database.spools().unwrap();
        assert_eq!(spools.read_spool(1, 0, 1).await.unwrap().chunks.len(), 0);
    }
}

#[flow("test.windows", version = "1.0.0", profile = Streaming)]
#[stream_trigger("in", window = "tumbling:10s", name = "old")]
fn windows(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>().step::<Store>().done()
}

#[flow("test.windows", version = "1.0.0", profile = Streaming)]
#[stream_trigger("in", window = "tumbling:5s", name = "new", start = After("old"))]
fn shorter_windows(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>().step::<Store>().done()
}

#[tokio::test]
async fn open_windows_are_rebuilt_from_the_spool_across_restarts_and_a_cutover() {
    let postgres = TestPostgres::start();
    for world in worlds(&postgres).await {
        let counter = Counter::default();
        let mut fed = Fed::in_world(world, counter.clone());
        for end in [4, 13, 27] {
            counter.end.store(end, SeqCst);
            fed.world.catch_up(windows).await.unwrap();
        }
        counter.end.store(33, SeqCst);
        fed.world.catch_up(shorter_windows).await.unwrap();
        fed.replace_feed(Counter {
            is_finite: true,
            ..counter
        });
        fed.world.catch_up(shorter_windows).await.unwrap();

        let summaries = fed.world.summaries().await;
        assert_eq!(
            Vec::from_iter(summaries.iter().map(|summary| (summary.0, summary.2))),
            [0, 10, 20, 25, 30].map(|start| (start, false))
        );
        assert_eq!(members(&summaries), Vec::from_iter(1..=33));
    }
}

#[tokio::test]
async fn a_reset_reads_a_history_again_and_keeps_what_exists_nowhere_else() {
    for (is_live, again) in [(false, up_to(3)), (true, Vec::new())] {
        let fed = Fed::by(Counter {
            is_live,
            ..Counter::up_to(3)
        })
        .await;
        fed.catch_up().await.unwrap();
        let name = fed.world.status().await.name;
        fed.admin().reset(&name).await.unwrap();
        assert_eq!(fed.catch_up().await.unwrap(), [up_to(3), again].concat());

        fed.admin().retire(&name).await.unwrap();
        let left = "select (select count(*) from flowx_spool) + (select count(*) from flowx_note)";
        assert_eq!(fed.world.count(left).await, 0);
    }
}

#[tokio::test]
async fn a_new_run_fences_the_old_one_and_a_full_spool_takes_no_delivery() {
    let postgres = TestPostgres::start();
    for world in worlds(&postgres).await {
        world.database.migrate().await.unwrap();
        let spools = world.database.spools().unwrap();
        let [first, second] = [
            spools.open_spool(1, "in", false).await.unwrap(),
            spools.open_spool(2, "in", false).await.unwrap(),
        ];
        let mut batch = Batch::default();
        batch.records.push(b"12345678");
        let tail = async |spool| spools.read_spool(spool, 0, 1).await.unwrap().tail.ordinal;

        let (old, _) = spools.begin_run(second).await.unwrap();
        spools.stage(old, &batch.records).await.unwrap();
        assert_eq!(tail(second).await, 0);
        let (new, _) = spools.begin_run(second).await.unwrap();
        assert!(spools.commit_batch(old, &batch).await.is_err());
        spools.commit_batch(new, &batch).await.unwrap();
        assert_eq!(tail(second).await, 1);

        let deliver = async || {
            spools
                .deliver(&[first, second], &batch.records, 10)
                .await
                .unwrap()
        };
        assert!(!deliver().await);
        assert_eq!([tail(first).await, tail(second).await], [0, 1]);
        spools.release_spool(second, 0, 1, i64::MAX).await.unwrap();
        assert!(deliver().await);
        assert_eq!([tail(first).await, tail(second).await], [1, 2]);
        assert!(
            spools
                .deliver(&[first], &Records::default(), 100)
                .await
                .unwrap()
        );
    }
}

#[tokio::test]
async fn the_status_shows_what_a_feed_has_lost_and_what_it_holds() {
    struct Leaky;

    #[async_trait]
    impl Feed for Leaky {
        fn traits(&self) -> FeedTraits {
            FeedTraits::live("a leak", Delivery::BestEffort)
        }

        async fn run(&self, tap: &mut Tap) -> Result<(), SourceError> {
            tap.count_gap();
            tap.count_dropped(7);
            tap.hold(Hold {
                kind: "bucket".into(),
                name: "b".into(),
                bytes: 3 << 20,
            });
            tap.push_unreadable(b"secret", "it is soaked").await?;
            tap.caught_up().await?;
            std::future::pending().await
        }
    }

    let fed = Fed::by(Leaky).await;
    fed.catch_up().await.unwrap();
    let status = fed.world.status().await;
    assert_eq!((status.feeds[0].gaps, status.feeds[0].dropped), (1, 7));
    assert_eq!(status.effective_delivery, Some(Delivery::BestEffort));
    assert_eq!(
        status.malformed,
        ["its source cannot read it: it is soaked"]
    );
    assert_eq!(fed.world.rejected.all()[0].raw(), b"secret");
    let held = status
        .also
        .iter()
        .find(|wait| wait.reason == Reason::HeldLog)
        .unwrap();
    assert_says(&held.sentence, &["bucket `b`", "3 MiB", "flowx retire"]);
}

#[tokio::test]
async fn a_trigger_that_asks_for_more_than_a_feed_gives_does_not_start() {
    #[flow("test.picky", version = "1.0.0", profile = Streaming, delivery = ExactlyOnce)]
    #[stream_trigger("in", partitions = 2, start = Latest)]
    fn picky(flow: Start<Cut<Tick>>) -> Flow<()> {
        flow.done()
    }

    let refusal = async |counter| {
        Fed::by(counter)
            .await
            .world
            .catch_up(picky)
            .await
            .unwrap_err()
    };
    assert_says(
        &refusal(Counter::default()).await,
        &["has no partitions", "cannot skip to a `start`"],
    );
    assert_says(
        &refusal(Counter {
            is_live: true,
            ..Counter::default()
        })
        .await,
        &["(a counter) gives AtLeastOnce"],
    );
}
