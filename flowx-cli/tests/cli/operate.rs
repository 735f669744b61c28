//! The operator's commands, on a journal that a real host has written.

use flowx::prelude::*;
use flowx_hosting::{Code, Config, Database, Error, Host, Redis};
use flowx_tests::{TestPostgres, TestRedis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Desk, Ran};

#[derive(Event, Serialize, Deserialize, JsonSchema)]
pub struct Tick {
    #[event_time]
    at: EventTime,
}

pub struct Count {
    is_broken: bool,
}

#[capability("ticks.count", version = "1.0.0", effects = none)]
impl Count {
    fn run(&self, ticks: &WindowBatch<Tick>) -> Result<usize, StepError> {
        if self.is_broken { Err(StepError::terminal("out of fingers")) } else { Ok(ticks.len()) }
    }
}

#[flow("ticks.per-minute", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:1m")]
pub fn per_minute(flow: Start<WindowBatch<Tick>>) -> Flow<usize> {
    flow.step::<Count>().returns()
}

struct Unexpected;

impl SideOutput for Unexpected {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        panic!("nothing here is diverted, but {rejected:?} was")
    }
}

struct Site {
    desk: Desk,
    redis: TestRedis,
    key: String,
}

impl Site {
    /// A stream with a tick in each of three minutes.
    fn new() -> Self {
        let redis = TestRedis::start();
        let site =
            Self { desk: Desk { redis: Some(redis.url()), ..Desk::new() }, key: redis.key("ticks"), redis };
        (1..=3).for_each(|minute| site.tick(minute));
        site
    }

    fn tick(&self, minute: u32) {
        let at = format!("2026-01-01T00:{minute:02}:00Z");
        self.redis.call::<String>(&["XADD", &self.key, &format!("{minute}-0"), "at", &at]);
    }

    fn len(&self) -> u64 {
        self.redis.call(&["XLEN", &self.key])
    }

    fn catch_up(&self, is_broken: bool) -> Result<(), Error> {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let journal = Database::sqlite(self.desk.path(".flowx/journal.sqlite")).await?;
            let config = Config::new().streams(Redis::connect(&self.redis.url()).await?).journal(journal);
            let host = Host::builder(config.map_stream("ticks", &self.key)).subscribe(per_minute, Unexpected);
            host.provide(Count { is_broken }).until_caught_up().start().await?.wait().await
        })
    }
}

#[test]
fn a_parked_instance_is_listed_and_runs_again_once_redriven() {
    let site = Site::new();
    site.catch_up(true).unwrap();
    site.desk
        .run("parked --limit 1")
        .exits(0)
        .says("ticks.per-minute/ticks")
        .says("out of fingers")
        .says("raise --limit");
    let parked = site.desk.json("parked");
    assert_eq!(parked.len(), 2);
    let redrive = format!("redrive {}", parked[0]["id"].as_str().unwrap());
    site.desk.run(&redrive).exits(0);
    site.catch_up(false).unwrap();
    assert_eq!(site.desk.json("parked"), parked[1..]);
    site.desk.run(&redrive).exits(4).says("admin.refused");
}

#[test]
fn trimming_needs_consent_and_keeps_what_a_restart_reads() {
    let site = Site::new();
    site.catch_up(false).unwrap();
    site.desk
        .run(&format!("trim {}", site.key))
        .exits(2)
        .says("ticks.per-minute/ticks is furthest behind")
        .says("--yes");
    assert_eq!(site.len(), 3);
    site.desk.run(&format!("trim {} --yes", site.key)).exits(0);
    assert!(site.len() < 3);
    site.catch_up(false).unwrap();
}

#[test]
fn a_subscription_goes_on_only_after_its_loss_is_accepted() {
    let site = Site::new();
    site.catch_up(false).unwrap();
    site.tick(4);
    site.redis.call::<u64>(&["XTRIM", &site.key, "MAXLEN", "1"]);
    assert_eq!(site.catch_up(false).unwrap_err().code(), Code::Trimmed);
    site.desk.run("accept-loss ticks.per-minute/ticks").exits(2).says("nothing was changed");
    assert_eq!(site.catch_up(false).unwrap_err().code(), Code::Trimmed);
    site.desk.run("accept-loss ticks.per-minute/ticks --yes").exits(0).says("stream.trimmed");
    site.catch_up(false).unwrap();
}

#[test]
fn a_postgres_connection_is_used_instead_of_the_embedded_journal() {
    let (desk, postgres) = (Desk::new(), TestPostgres::start());
    let ran = Ran::of(desk.command("parked").env("FLOWX_POSTGRES_CONNECTION", postgres.url()));
    ran.exits(4).says("this database has no FlowX journal");
}

#[test]
fn a_missing_journal_is_not_created() {
    let desk = Desk::new();
    desk.run("parked").exits(2).says("there is no journal at");
    assert!(!desk.path(".flowx").exists());
}
