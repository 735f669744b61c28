//! What only start-up can know is reported there, all at once, before any source opens.

use flowx::prelude::*;
use flowx_engine::trigger::WatermarkRule;
use flowx_hosting::source::{Reader, Source, SourceError, Traits, async_trait};
use flowx_hosting::{Config, Database, Host, PgConnection, Redis};
use flowx_tests::{TestPostgres, TestRedis};

use crate::support::{Notes, Summarise, Summary, Tick, World, assert_says, ticks, vary};

pub struct NeverOpened;

#[async_trait]
impl Source for NeverOpened {
    fn traits(&self) -> Traits {
        let mut traits = Traits::new("a socket");
        traits.replays = false;
        traits.min_batch = 10;
        traits
    }

    async fn open(&self, _: &str) -> Result<Box<dyn Reader>, SourceError> {
        panic!("the source was opened");
    }
}

struct Mail(#[expect(dead_code)] String);

#[capability("test.mail", version = "1.0.0", effects = at_least_once)]
impl Mail {
    fn run(&self, _: &Summary) {}
}

#[derive(Default)]
struct OnPostgres;

#[capability("test.summarise", version = "1.0.0", effects = transactional)]
impl OnPostgres {
    fn run(&self, _: &Summary, _: &mut PgConnection) {}
}

#[flow("test.ticks", version = "2.0.0", profile = Streaming, delivery = ExactlyOnce)]
#[stream_trigger("ticks", window = "tumbling:1m", statics = ["prices"])]
fn muddled(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>()
        .step::<OnPostgres>()
        .retry(Retry::named("again"))
        .step::<OnPostgres>()
        .retry(Retry::named("again").attempts(9))
        .step::<Mail>()
        .subflow::<endless>()
        .done()
}

#[flow("test.endless", version = "1.0.0", profile = Durable)]
fn endless(flow: Start<Summary>) -> Flow<()> {
    flow.subflow::<endless>().done()
}

#[tokio::test]
async fn every_mistake_is_reported_at_once() {
    let mut world = World::sqlite().await;
    world.config = world
        .config
        .source(NeverOpened)
        .channel_capacity(4)
        .parallelism(0);
    let host = world
        .host(vary(ticks, |trigger| {
            trigger.inputs[0].watermark = WatermarkRule::Source
        }))
        .subscribe(muddled, world.rejected.clone());
    assert_says(
        &host.static_input("rates", "1").start().await.unwrap_err(),
        &[
            "host.cannot_start",
            "FLOWX_PARALLELISM",
            "two flows have the id `test.ticks`",
            "both have the id `test.summarise`",
            "two different policies are called `retry:again`",
            "the static input `prices` is missing",
            "the static input `rates` is unexpected",
            "the subflow `test.endless` calls itself",
            "the step `test.mail` gives AtLeastOnce",
            "its source (a socket) gives BestEffort",
            "the capability `test.mail` is not provided",
            "PgConnection`, but the journal is SQLite",
            "gives no watermarks",
            "`min_batch`",
        ],
    );
}

#[tokio::test]
async fn a_streaming_flow_with_no_journal_does_not_start() {
    let host = Host::builder(Config::new().source(NeverOpened))
        .subscribe(ticks, Notes::<Rejected>::default());
    assert_says(
        &host.start().await.unwrap_err(),
        &["`test.ticks` needs a journal"],
    );
}

#[tokio::test]
async fn a_subscription_added_twice_is_refused() {
    let world = World::sqlite().await;
    assert_says(
        &world
            .host(ticks)
            .subscribe(ticks, world.rejected.clone())
            .start()
            .await
            .unwrap_err(),
        &["`test.ticks/ticks` is added twice"],
    );
}

#[tokio::test]
async fn odd_passwords_work_and_wrong_ones_fail_at_once_unquoted() {
    let redis = TestRedis::private();
    let postgres = TestPostgres::private();
    redis.call::<()>(&["ACL", "SETUSER", "ann", "on", ">p@ss;w/rd", "~*", "+@all"]);
    postgres.sql("create role ann login password 'p@ss;w/rd'");
    let redis_as = |password: &str| {
        redis
            .url()
            .replace("redis://", &format!("redis://ann:{password}@"))
            + "/3"
    };
    let address = postgres
        .url()
        .rsplit_once('@')
        .unwrap()
        .1
        .split('/')
        .next()
        .unwrap()
        .replace(':', ";Port=");
    let postgres_as = |password: &str| {
        format!("Host={address};Username=ann;Password='{password}';Database=postgres")
    };

    Redis::connect(&redis_as("p%40ss;w%2Frd"))
        .await
        .unwrap()
        .open("any")
        .await
        .unwrap()
        .earliest()
        .await
        .unwrap();
    Database::postgres(&postgres_as("p@ss;w/rd"))
        .await
        .unwrap()
        .execute("select 1", ())
        .await
        .unwrap();
    for error in [
        Redis::connect(&redis_as("hunter2")).await.unwrap_err(),
        Redis::connect(&redis_as("hunter2/x")).await.unwrap_err(),
        Redis::connect("hunter2").await.unwrap_err(),
        Database::postgres(&postgres_as("hunter2"))
            .await
            .unwrap_err(),
    ] {
        assert!(
            error.to_string().starts_with("config.invalid")
                && !error.to_string().contains("hunter2"),
            "{error}"
        );
    }
}
