//! Hosts that keep running on real Redis and PostgreSQL, with faults to switch on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use flowx::StreamFlow;
use flowx::prelude::*;
use flowx_hosting::status::{Reason, Status, SubscriptionStatus};
use flowx_hosting::{Config, Database, Host, Job, Outcome, Redis};
use flowx_tests::{TestPostgres, TestRedis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::Desk;
use crate::site::SECRET;

pub const NAME: &str = "beats.count/beats";

#[derive(Event, Serialize, Deserialize, JsonSchema)]
pub struct Beat {
    word: String,
    #[event_time]
    at: EventTime,
}

/// What the hosts of a stage act on. Every error quotes a payload.
#[derive(Clone, Default)]
pub struct Scene {
    pub step_fails: Arc<AtomicBool>,
    pub side_output_fails: Arc<AtomicBool>,
    /// Each window that ran, as `start+length:records` in seconds, with `?` if it was partial.
    ran: Arc<Mutex<Vec<String>>>,
}

#[capability("beats.note", version = "1.0.0", effects = none)]
impl Scene {
    fn run(&self, beats: &WindowBatch<Beat, String>) -> Result<(), StepError> {
        if self.step_fails.load(Ordering::SeqCst) {
            return Err(format!("cannot say {}", beats.key()).into());
        }
        let window = beats.window();
        let hour = |time: EventTime| time.as_millis() / 1_000 % 3_600;
        let start = hour(window.start());
        let end = hour(window.end());
        let doubt = if window.is_partial() { "?" } else { "" };
        self.ran.lock().unwrap().push(format!(
            "{start}+{}:{}{doubt}",
            end - start,
            beats.iter().count()
        ));
        Ok(())
    }
}

impl SideOutput for Scene {
    async fn write(&self, _: &[Rejected]) -> Result<(), StepError> {
        if self.side_output_fails.load(Ordering::SeqCst) {
            Err(format!("no room for {SECRET}").into())
        } else {
            Ok(())
        }
    }
}

#[flow("beats.count", version = "1.0.0", profile = Streaming)]
#[stream_trigger("beats", window = "tumbling:1m", lateness = "10s", key = word, parallelism = 1)]
pub fn by_minute(flow: Start<WindowBatch<Beat, String>>) -> Flow<()> {
    flow.step::<Scene>().done()
}

#[flow("beats.count", version = "1.0.0", profile = Streaming)]
#[stream_trigger("beats", window = "hopping:1m/30s", lateness = "10s", key = word, parallelism = 1)]
pub fn hopping(flow: Start<WindowBatch<Beat, String>>) -> Flow<()> {
    flow.step::<Scene>().done()
}

pub struct Stage {
    pub desk: Desk,
    pub redis: TestRedis,
    pub key: String,
    pub scene: Scene,
    _postgres: TestPostgres,
}

/// A host on a runtime of its own. Dropping it is a crash: nothing is released.
pub struct Node {
    runtime: Runtime,
    job: Job,
}

impl Node {
    pub fn outcome(self) -> Outcome {
        self.runtime.block_on(self.job.outcome())
    }

    pub fn shut_down(self) {
        self.runtime.block_on(self.job.shutdown()).unwrap();
    }

    pub fn checkpoint(&self) {
        self.runtime.block_on(self.job.checkpoint()).unwrap();
    }
}

impl Stage {
    pub fn new() -> Self {
        let redis = TestRedis::start();
        let postgres = TestPostgres::start();
        let desk = Desk {
            redis: Some(redis.url()),
            postgres: Some(postgres.url()),
            ..Desk::new()
        };
        desk.run("migrate").exits(0);
        Self {
            desk,
            key: redis.key("beats"),
            redis,
            scene: Scene::default(),
            _postgres: postgres,
        }
    }

    /// Appends a beat for each of these seconds of 2026, as if it had arrived `ago` seconds ago.
    pub fn beat(&self, seconds: impl IntoIterator<Item = u32>, ago: u64) {
        let id = format!(
            "{}-*",
            EventTime::from(SystemTime::now() - Duration::from_secs(ago)).as_millis()
        );
        for second in seconds {
            let at = format!("2026-01-01T00:{:02}:{:02}Z", second / 60, second % 60);
            self.redis
                .call::<String>(&["XADD", &self.key, &id, "at", &at, "word", SECRET]);
        }
    }

    pub fn start(&self, name: &str, flow: impl StreamFlow, tune: fn(Config) -> Config) -> Node {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let job = runtime.block_on(async {
            let config = Config::new()
                .streams(Redis::connect(&self.redis.url()).await?)
                .journal(Database::postgres(self.desk.postgres.as_ref().unwrap()).await?);
            let config = config
                .map_stream("beats", &self.key)
                .node(name)
                .lease_ttl(Duration::from_secs(3));
            Host::builder(tune(config))
                .subscribe(flow, self.scene.clone())
                .provide(self.scene.clone())
                .start()
                .await
        });
        Node {
            job: job.unwrap(),
            runtime,
        }
    }

    /// Runs `flowx status --json` until it says so.
    pub fn until(
        &self,
        what: &str,
        holds: impl Fn(&SubscriptionStatus) -> bool,
    ) -> SubscriptionStatus {
        let mut last = String::new();
        for _ in 0..600 {
            last = self.desk.run("status --json").exits(0).out;
            assert!(!last.contains(SECRET), "{last}");
            if let Some(status) = serde_json::from_str::<Status>(&last)
                .unwrap()
                .subscriptions
                .pop()
                .filter(&holds)
            {
                return status;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        panic!("gave up waiting until {what}: {last}");
    }

    /// Waits for this reason, and sees that a person is told these things.
    #[track_caller]
    pub fn diagnose(&self, reason: Reason, says: &[&str]) -> SubscriptionStatus {
        let status = self.until(&format!("{reason:?}"), |status| {
            status.waiting_for.reason == reason
        });
        let shown = says
            .iter()
            .fold(self.desk.run("status").exits(0), |shown, part| {
                shown.says(part)
            });
        assert!(!shown.out.contains(SECRET), "{}", shown.out);
        status
    }

    /// Waits until these windows have run, and nothing is wrong.
    pub fn is_mended(&self, windows: &str) {
        self.until(windows, |status| {
            let is_well = matches!(
                status.waiting_for.reason,
                Reason::Input | Reason::SilentStream
            );
            is_well && self.scene.ran.lock().unwrap().join(" ") == windows
        });
    }
}
