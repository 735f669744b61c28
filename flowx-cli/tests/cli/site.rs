//! A deployment for the operator's commands to work on: a flow, a Redis stream and a journal.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use flowx::prelude::*;
use flowx_hosting::{Config, Database, Error, Host, Redis, RejectedTable};
use flowx_tests::{TestPostgres, TestRedis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Desk;

/// In every record and step output, and so in nothing that `show` prints.
pub const SECRET: &str = "open-sesame";
const QUICKLY: Retry = Retry::named("quickly")
    .attempts(3)
    .backoff(Duration::from_millis(1), Duration::from_millis(1));

#[derive(Event, Serialize, Deserialize, JsonSchema)]
pub struct Tick {
    clock: String,
    word: String,
    #[event_time]
    at: EventTime,
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
#[event("ticks.counted", version = "1.0.0")]
pub struct Counted {
    words: String,
}

#[derive(Default)]
pub struct Join;

#[capability("ticks.join", version = "1.0.0", effects = none)]
impl Join {
    fn run(&self, ticks: &WindowBatch<Tick, String>) -> String {
        ticks.iter().map(|tick| &*tick.word).collect()
    }
}

/// Its first call fails for now; if it is broken, the others fail for good.
pub struct Report {
    is_broken: bool,
    calls: AtomicU32,
}

#[capability("ticks.report", version = "1.0.0", effects = idempotent)]
impl Report {
    async fn run(&self, _words: &String) -> Result<(), StepError> {
        tokio::time::sleep(Duration::from_millis(2)).await;
        match self.calls.fetch_add(1, Ordering::Relaxed) {
            0 => Err("busy \x1b[2J".into()),
            _ if self.is_broken => Err(StepError::terminal("out of fingers")),
            _ => Ok(()),
        }
    }
}

#[flow("ticks.per-minute", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:1m", key = clock, parallelism = 1)]
pub fn per_minute(flow: Start<WindowBatch<Tick, String>>) -> Flow<()> {
    flow.step::<Join>()
        .step::<Report>()
        .retry(QUICKLY)
        .emit::<Counted>(|ctx| Counted {
            words: ctx.get::<String>().clone(),
        })
        .done()
}

pub struct Site {
    pub desk: Desk,
    pub redis: TestRedis,
    pub key: String,
    pub postgres: Option<TestPostgres>,
}

impl Site {
    /// One on SQLite, and one on PostgreSQL.
    pub fn both() -> impl Iterator<Item = Self> {
        [false, true]
            .into_iter()
            .map(|postgres| Self::new(TestRedis::start(), postgres.then(TestPostgres::start)))
    }

    /// A stream with a tick in each of three minutes, so that two windows close.
    pub fn new(redis: TestRedis, postgres: Option<TestPostgres>) -> Self {
        let desk = Desk {
            redis: Some(redis.url()),
            postgres: postgres.as_ref().map(TestPostgres::url),
            ..Desk::new()
        };
        let site = Self {
            desk,
            key: redis.key("ticks"),
            redis,
            postgres,
        };
        (1..=3).for_each(|minute| site.tick(minute, minute));
        site
    }

    pub fn tick(&self, id: u32, minute: u32) {
        let id = format!("{id}-0");
        let at = format!("2026-01-01T00:{minute:02}:00Z");
        let clock = format!("c{minute}");
        self.redis.call::<String>(&[
            "XADD", &self.key, &id, "at", &at, "clock", &clock, "word", SECRET,
        ]);
    }

    pub fn len(&self) -> u64 {
        self.redis.call(&["XLEN", &self.key])
    }

    async fn journal(&self) -> Result<Database, Error> {
        match &self.desk.postgres {
            Some(url) => Database::postgres(url).await,
            None => Database::sqlite(self.desk.path(".flowx/journal.sqlite")).await,
        }
    }

    /// Runs a statement in which `flowx.` leads a table's name, and returns the number that it gives, if any.
    pub fn sql(&self, statement: &str) -> Option<i64> {
        let statement = statement.replace(
            "flowx.",
            if self.postgres.is_some() {
                "flowx."
            } else {
                "flowx_"
            },
        );
        let rows = block_on(async {
            self.journal()
                .await
                .unwrap()
                .query(statement.leak(), ())
                .await
                .unwrap()
        });
        rows.first().map(|row| row.get(0).unwrap())
    }

    pub fn catch_up(&self, is_broken: bool) -> Result<(), Error> {
        block_on(async {
            let config = Config::new()
                .streams(Redis::connect(&self.redis.url()).await?)
                .journal(self.journal().await?);
            let config = config
                .map_stream("ticks", &self.key)
                .map_stream("ticks.counted", self.redis.key("counted"));
            let host =
                Host::builder(config.clone()).subscribe(per_minute, RejectedTable::new(&config)?);
            host.provide(Report {
                is_broken,
                calls: 0.into(),
            })
            .until_caught_up()
            .start()
            .await?
            .wait()
            .await
        })
    }

    /// The recorded changes, the oldest first.
    pub fn actions(&self) -> Vec<String> {
        self.desk
            .json("operations")
            .iter()
            .rev()
            .map(|line| line["action"].as_str().unwrap().into())
            .collect()
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(work)
}
