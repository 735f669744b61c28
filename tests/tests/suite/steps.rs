//! Policies, compensation, parking, stored values, the outbox and the two-phase sink.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use flowx::prelude::*;
use flowx::{Principal, Uuid};
use flowx_hosting::testkit::Harness;
use flowx_hosting::{Admin, Code, FileContent, FileSink, Host, PgConnection, Redis};
use flowx_tests::{TestPostgres, TestRedis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::Connection;

use crate::support::{
    Notes, Store, Summarise, Summary, Tick, World, assert_says, catch_up, tick, until, whole,
};

const MS: Duration = Duration::from_millis(1);
const THRICE: Retry = Retry::named("thrice").attempts(3).backoff(MS, MS);

/// Does what its closure says, given the window's start.
struct Scripted(Box<dyn Fn(i64, &StepContext) -> Result<(), StepError> + Send + Sync>);

fn scripted(
    script: impl Fn(i64, &StepContext) -> Result<(), StepError> + Send + Sync + 'static,
) -> Scripted {
    Scripted(Box::new(script))
}

#[capability("test.scripted", version = "1.0.0", effects = idempotent)]
impl Scripted {
    fn run(&self, summary: &Summary, context: &StepContext) -> Result<(), StepError> {
        self.0(summary.0, context)
    }
}

macro_rules! noting {
    ($($name:ident $id:literal),*) => {$(
        struct $name(Notes);

        #[capability($id, version = "1.0.0", effects = idempotent)]
        impl $name {
            fn run(&self, _: &Summary, context: &StepContext) {
                self.0.add(context.idempotency_key().split_once('/').unwrap().1);
            }
        }
    )*};
}

noting!(Book "book", Cancel "cancel", Notify "notify");

#[flow("test.saga", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s")]
fn saga(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>()
        .step::<Book>()
        .compensate::<Cancel>()
        .step::<Notify>()
        .step::<Book>()
        .compensate::<Cancel>()
        .step::<Scripted>()
        .retry(THRICE)
        .step::<Store>()
        .done()
}

fn saga_host(world: &World, notes: &Notes, script: Scripted) -> Host {
    world
        .host(saga)
        .provide(Book(notes.clone()))
        .provide(Cancel(notes.clone()))
        .provide(Notify(notes.clone()))
        .provide(script)
}

#[tokio::test]
async fn a_terminal_error_or_panic_compensates_in_reverse_and_parks_and_a_redrive_runs_what_was_undone()
 {
    let server = TestPostgres::start();
    for (world, panics) in [
        (World::sqlite().await, true),
        (World::postgres(&server.url()).await, false),
    ] {
        let notes = Notes::default();
        let admin = Admin::new(world.database.clone());
        world.push([1, 10]);
        let refuse = scripted(move |_, _| {
            if panics {
                panic!("no\0 room")
            } else {
                Err(StepError::terminal("no\0 room"))
            }
        });
        catch_up(saga_host(&world, &notes, refuse)).await.unwrap();
        assert_eq!(
            notes.all(),
            [
                "0/book",
                "0/notify",
                "0/book#2",
                "0/book#2/undo",
                "0/book/undo"
            ]
        );
        let [parked] = &admin.parked(10).await.unwrap()[..] else {
            panic!("one is parked")
        };
        assert_says(
            parked.error.as_ref().unwrap(),
            &["test.scripted", "no  room"],
        );

        // The checkpoint has passed the window, so the redrive has only the stored input.
        admin.redrive(parked.id).await.unwrap();
        assert_eq!(
            admin.redrive(parked.id).await.unwrap_err().code(),
            Code::Refused
        );
        catch_up(saga_host(&world, &notes, scripted(|_, _| Ok(()))))
            .await
            .unwrap();
        assert_eq!(notes.all()[5..], ["1/book", "1/book#2"]);
        assert_eq!(
            (world.summaries().await, admin.parked(10).await.unwrap()),
            (vec![whole(0, &[1])], vec![])
        );
    }
}

#[tokio::test]
async fn a_failure_that_outlasts_its_policy_holds_the_stream_and_a_shutdown_does_not_compensate() {
    let world = World::sqlite().await;
    let notes = Notes::default();
    let seen = Notes::<(u32, EventTime, Uuid)>::default();
    let script = |works: bool| {
        let seen = seen.clone();
        scripted(move |start, context| {
            if start == 0 {
                seen.add((context.attempt(), context.now(), context.new_id()));
            }
            if works { Ok(()) } else { Err("down".into()) }
        })
    };
    world.push([1, 10, 20]);
    let job = saga_host(&world, &notes, script(false))
        .start()
        .await
        .unwrap();
    until("a second try", async || seen.all().len() >= 6).await;
    job.shutdown().await.unwrap();
    assert_eq!(
        notes.all(),
        ["0/book", "0/notify", "0/book#2"],
        "nothing is undone, and the next window has not begun"
    );

    catch_up(saga_host(&world, &notes, script(true)))
        .await
        .unwrap();
    assert_eq!((world.summaries().await.len(), notes.all().len()), (2, 6));
    let seen = seen.all();
    assert_eq!(
        seen,
        (1..=seen.len() as u32)
            .map(|attempt| (attempt, seen[0].1, seen[0].2))
            .collect::<Vec<_>>(),
        "one clock and id across the restart"
    );
}

#[flow("test.parking", version = "1.0.0", profile = Streaming, on_exhausted = Park)]
#[stream_trigger("ticks", window = "tumbling:10s")]
fn parking(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>()
        .step::<Scripted>()
        .retry(THRICE)
        .step::<Store>()
        .done()
}

#[tokio::test]
async fn parking_lets_the_stream_go_on_until_too_many_are_parked_in_a_row() {
    let mut world = World::sqlite().await;
    world.config = world.config.max_parked_run(3);
    world.push((0..10).map(|window| window * 10));
    let script = scripted(|start, _| {
        if start == 20 {
            Ok(())
        } else {
            Err("down".into())
        }
    });
    assert_eq!(
        catch_up(world.host(parking).provide(script))
            .await
            .unwrap_err()
            .code(),
        Code::TooManyParked
    );
    assert_eq!(
        (
            world.summaries().await.len(),
            Admin::new(world.database.clone())
                .parked(100)
                .await
                .unwrap()
                .len()
        ),
        // The third in a row reaches the limit, and the one that had closed behind it still has its chance.
        (1, 6)
    );
}

#[derive(Default)]
struct Gauge {
    now: AtomicUsize,
    peak: AtomicUsize,
}

/// Sleeps for as many milliseconds as it is told, and fails on zero.
struct Nap(&'static Gauge, Notes<u64>);

#[capability("test.nap", version = "1.0.0", effects = idempotent)]
impl Nap {
    async fn run(&self, millis: &u64) -> Result<String, StepError> {
        self.1.add(*millis);
        self.0
            .peak
            .fetch_max(self.0.now.fetch_add(1, SeqCst) + 1, SeqCst);
        tokio::time::sleep(Duration::from_millis(*millis)).await;
        self.0.now.fetch_sub(1, SeqCst);
        if *millis == 0 {
            Err("no nap".into())
        } else {
            Ok("rested".into())
        }
    }
}

#[derive(Default)]
struct Coffee;

#[capability("test.coffee", version = "1.0.0", effects = none)]
impl Coffee {
    fn run(&self, _: &u64) -> String {
        "coffee".into()
    }
}

#[flow("test.guarded", version = "1.0.0", profile = Ephemeral)]
fn guarded(flow: Start<u64>) -> Flow<String> {
    flow.step::<Nap>()
        .timeout(Timeout::named("short", Duration::from_secs(1)))
        .circuit_breaker(CircuitBreaker::named("naps", 2, Duration::from_secs(60)))
        .concurrency(Concurrency::named("beds", 2))
        .fallback::<Coffee>()
        .returns()
}

#[flow("test.hurried", version = "1.0.0", profile = Ephemeral, deadline = "10s")]
fn hurried(flow: Start<u64>) -> Flow<String> {
    flow.step::<Nap>()
        .retry(
            Retry::named("slowly")
                .attempts(100)
                .backoff(Duration::from_secs(2), Duration::from_secs(4)),
        )
        .returns()
}

#[tokio::test(start_paused = true)]
async fn timeouts_breakers_limits_fallbacks_and_deadlines_apply() {
    let gauge = &*Box::leak(Box::default());
    let calls = Notes::default();
    let job = Host::builder(Default::default())
        .register(guarded)
        .register(hurried)
        .provide(Nap(gauge, calls.clone()))
        .start()
        .await
        .unwrap();
    let run = async |millis| {
        job.run(guarded, "x", millis, Principal::anonymous())
            .await
            .unwrap()
    };

    assert_eq!(
        futures_util::future::join_all([5, 5, 5, 5, 5].map(&run)).await,
        ["rested"; 5]
    );
    assert_eq!(gauge.peak.load(SeqCst), 2);
    assert_eq!(
        [run(5_000).await, run(0).await, run(1).await],
        ["coffee"; 3]
    );
    assert_eq!(
        calls.all()[5..],
        [5_000, 0],
        "the open breaker lets no call through"
    );
    tokio::time::sleep(Duration::from_secs(61)).await;
    assert_eq!([run(1).await, run(2).await], ["rested"; 2]);

    assert_says(
        &job.run(hurried, "x", 11_000, Principal::anonymous())
            .await
            .unwrap_err(),
        &["flow.failed", "deadline of 10s"],
    );
    let before = calls.all().len();
    assert_says(
        &job.run(hurried, "x", 0, Principal::anonymous())
            .await
            .unwrap_err(),
        &["no nap"],
    );
    assert!(
        (4..=6).contains(&(calls.all().len() - before)),
        "pauses of 1 to 2 s, then 2 to 4 s, fit 4 to 6 attempts in 10 s"
    );
}

#[derive(Debug, Clone, Event, Serialize, Deserialize, JsonSchema)]
#[event("test.odd", version = "1.0.0")]
struct Odd {
    text: String,
    ratio: Option<f64>,
    huge: u128,
}

#[derive(Default)]
struct Echo;

#[capability("test.echo", version = "1.0.0", effects = idempotent)]
impl Echo {
    fn run(&self, odd: &Odd) -> Odd {
        Odd {
            text: odd.text.repeat(if odd.huge == 1 { 17 << 20 } else { 1 }),
            ..odd.clone()
        }
    }
}

#[flow("test.echo", version = "1.0.0", profile = Durable)]
fn echo(flow: Start<Odd>) -> Flow<Odd> {
    flow.update::<Echo>().returns()
}

#[flow("test.announce", version = "1.0.0", profile = Durable)]
fn announce(flow: Start<Odd>) -> Flow<()> {
    flow.emit::<Odd>(|ctx| ctx.get::<Odd>().clone()).done()
}

#[tokio::test]
async fn odd_values_survive_the_journal_exactly_or_fail_at_their_step() {
    let server = TestPostgres::start();
    let world = World::postgres(&server.url()).await;
    let job = Host::builder(world.config.clone())
        .register(echo)
        .register(announce)
        .start()
        .await
        .unwrap();
    let odd = Odd {
        text: "a\0b".into(),
        ratio: Some(f64::NAN),
        huge: u128::MAX,
    };

    let back = job
        .run(echo, "1", odd.clone(), Principal::anonymous())
        .await
        .unwrap();
    assert_eq!(format!("{back:?}"), format!("{odd:?}"));
    let too_large = job
        .run(
            echo,
            "2",
            Odd {
                text: "x".into(),
                huge: 1,
                ..odd.clone()
            },
            Principal::anonymous(),
        )
        .await;
    assert_says(&too_large.unwrap_err(), &["step `test.echo`", "16 MiB"]);
    assert_says(
        &job.run(announce, "3", odd.clone(), Principal::anonymous())
            .await
            .unwrap_err(),
        &["emit:test.odd", "NaN"],
    );

    job.run(
        announce,
        "4",
        Odd {
            ratio: Some(0.1 + 0.2),
            ..odd
        },
        Principal::anonymous(),
    )
    .await
    .unwrap();
    job.shutdown().await.unwrap();
    let sent: Odd = serde_json::from_slice(&world.streams.values("test.odd")[0]).unwrap();
    assert_eq!(
        (&sent.text[..], sent.ratio, sent.huge),
        ("a\0b", Some(0.1 + 0.2), u128::MAX)
    );
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
#[event("test.closed", version = "1.0.0")]
struct WindowClosed {
    start: i64,
}

#[flow("test.emitting", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:1s")]
fn emitting(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>()
        .emit::<WindowClosed>(|ctx| WindowClosed {
            start: ctx.get::<Summary>().0,
        })
        .done()
}

#[tokio::test]
async fn events_reach_redis_in_commit_order_with_ids_and_under_the_cap() {
    let mut world = World::sqlite().await;
    let redis = TestRedis::start();
    let config = world
        .config
        .streams(Redis::connect(&redis.url()).await.unwrap())
        .source(world.streams.clone());
    world.config = config
        .map_stream("test.closed", redis.key("closed"))
        .max_event_stream_len(100);
    world.push(0..=400);
    world.catch_up(emitting).await.unwrap();

    let entries: Vec<redis::Value> = redis.call(&["XRANGE", &redis.key("closed"), "-", "+"]);
    let payload = |entry| {
        serde_json::from_str(
            &<(String, Vec<String>) as redis::FromRedisValue>::from_redis_value(entry)
                .unwrap()
                .1[1],
        )
        .unwrap()
    };
    let events: Vec<serde_json::Value> = entries.into_iter().map(payload).collect();
    assert!(
        (100..=200).contains(&events.len()),
        "{} events",
        events.len()
    );
    assert!(
        events
            .iter()
            .map(|event| event["start"].as_i64().unwrap())
            .eq(400 - events.len() as i64..400)
    );
    assert_eq!(
        events
            .iter()
            .map(|event| event["event_id"].as_str().unwrap())
            .collect::<std::collections::HashSet<_>>()
            .len(),
        events.len()
    );
}

#[flow("test.filing", version = "1.0.0", profile = Streaming, delivery = ExactlyOnce)]
#[stream_trigger("ticks", window = "tumbling:10s")]
fn filing(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.sink_with::<FileSink>(|ctx| {
        FileContent::json_lines(ctx.get::<WindowBatch<Tick>>().iter().map(|tick| tick.n))
    })
    .retry(THRICE)
    .done()
}

#[tokio::test]
async fn the_file_sink_writes_one_file_for_each_window_wherever_it_crashes() {
    for calls in 0..4 {
        let directory = tempfile::tempdir().unwrap();
        let kit = Harness::new(filing)
            .await
            .provide(FileSink::new(directory.path()))
            .run_steps_twice();
        [(1, 1), (2, 2), (3, 10), (4, 20)]
            .iter()
            .for_each(|(n, second)| kit.push(&tick(*n, *second)));
        kit.crash_after_steps(calls);
        kit.run().await.unwrap();

        let mut paths: Vec<_> = std::fs::read_dir(directory.path())
            .unwrap()
            .map(|file| file.unwrap().path())
            .collect();
        paths.sort();
        assert_eq!(
            std::fs::read_dir(&paths[0]).unwrap().count(),
            0,
            "nothing stays staged"
        );
        assert_eq!(
            paths[1..]
                .iter()
                .map(|path| std::fs::read_to_string(path).unwrap())
                .collect::<Vec<_>>(),
            ["1\n2\n", "3\n"]
        );
        assert!(
            paths[2]
                .file_name()
                .unwrap()
                .to_str()
                .unwrap()
                .starts_with("20260101T000010Z-")
        );
    }
}

struct Fussy(Notes);

#[capability("test.fussy", version = "1.0.0", effects = idempotent)]
impl Fussy {
    fn stage(&self, refuse: &bool, context: &StepContext) -> Result<bool, StepError> {
        self.0.add(format!("stage {}", context.idempotency_key()));
        if context.attempt() == 1 {
            Err("not yet".into())
        } else {
            Ok(*refuse)
        }
    }

    fn commit(&self, refuse: &bool) -> Result<(), StepError> {
        if *refuse {
            Err(StepError::terminal("refused"))
        } else {
            Ok(())
        }
    }

    fn recover(&self, context: &StepContext) {
        self.0.add(format!("recover {}", context.idempotency_key()));
    }
}

#[flow("test.fussy", version = "1.0.0", profile = Durable)]
fn fussy(flow: Start<bool>) -> Flow<()> {
    flow.sink::<Fussy>()
        .retry(THRICE)
        .step_with::<Scripted>(|_| whole(0, &[]))
        .done()
}

#[tokio::test]
async fn a_sink_recovers_before_it_stages_again_and_when_it_never_commits() {
    for (refuse, wanted) in [
        (true, &["stage", "recover", "stage", "recover"][..]),
        (false, &["stage", "recover", "stage"]),
    ] {
        let notes = Notes::default();
        let kit = Harness::new(fussy)
            .await
            .provide(Fussy(notes.clone()))
            .provide(scripted(|_, _| Err(StepError::terminal("later"))));
        kit.call("1", refuse, Principal::anonymous())
            .await
            .unwrap_err();
        let key = notes.all()[0].split_once(' ').unwrap().1.to_owned();
        assert_eq!(
            notes.all(),
            wanted
                .iter()
                .map(|phase| format!("{phase} {key}"))
                .collect::<Vec<_>>()
        );
    }
}

#[derive(Default)]
struct Careless;

#[capability("test.careless", version = "1.0.0", effects = transactional)]
impl Careless {
    async fn run(&self, summary: &Summary, tx: &mut PgConnection) -> Result<(), StepError> {
        let mut nested = tx.begin().await?;
        sqlx::query("insert into summary values ($1)")
            .bind(serde_json::to_string(summary)?)
            .execute(&mut *nested)
            .await?;
        nested.commit().await?;
        match summary.0 % 40 {
            13 => Err(StepError::terminal("unlucky")),
            17 => sqlx::query("select 1 / 0")
                .execute(tx)
                .await
                .map_or(Ok(()), |_| Ok(())),
            19 => Ok(sqlx::query("insert into checked_late values (1), (1)")
                .execute(tx)
                .await
                .map(|_| ())?),
            23 => panic!("a bug"),
            _ => Ok(()),
        }
    }
}

#[flow("test.careless", version = "1.0.0", profile = Streaming, on_exhausted = Park)]
#[stream_trigger("ticks", window = "tumbling:1s", parallelism = 32)]
fn careless(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>().step::<Careless>().done()
}

#[tokio::test(flavor = "multi_thread")]
async fn steps_that_share_a_transaction_do_not_share_a_failure() {
    let server = TestPostgres::start();
    server.sql("create table checked_late (n int unique deferrable initially deferred)");
    let world = World::postgres(&server.url()).await;
    world.push(0..=400);
    world.catch_up(careless).await.unwrap();

    let stored: Vec<i64> = world
        .summaries()
        .await
        .iter()
        .map(|summary| summary.0)
        .collect();
    assert_eq!(
        stored,
        (0..400)
            .filter(|start| ![13, 17, 19, 23].contains(&(start % 40)))
            .collect::<Vec<_>>()
    );
    assert_eq!(
        Admin::new(world.database.clone())
            .parked(100)
            .await
            .unwrap()
            .len(),
        40
    );
}
