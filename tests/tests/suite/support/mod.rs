//! Records, flows and surroundings that many tests share.

mod ledger;
mod tail;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use flowx::StreamFlow;
use flowx::prelude::*;
use flowx_hosting::status::SubscriptionStatus;
use flowx_hosting::testkit::Memory;
use flowx_hosting::{Admin, Config, Database, Error, Host, Sql};
pub use flowx_simulation::ticks::{Collect, Tick, at, second_of, tick};
pub use flowx_simulation::varied::{shape, vary};
pub use ledger::{Call, Ledger};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use tail::{Tail, publish};
use tempfile::TempDir;

/// A window's start in seconds, its records' numbers, and whether it was partial.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Summary(pub i64, pub Vec<u32>, pub bool);

pub fn whole(start: i64, members: &[u32]) -> Summary {
    Summary(start, members.to_vec(), false)
}

#[derive(Default)]
pub struct Summarise;

#[capability("test.summarise", version = "1.0.0", effects = none)]
impl Summarise {
    fn run(&self, batch: &WindowBatch<Tick>) -> Summary {
        Summary(
            second_of(batch.window().start()),
            batch.iter().map(|tick| tick.n).collect(),
            batch.window().is_partial(),
        )
    }
}

#[derive(Default)]
pub struct Store;

#[capability("test.store", version = "1.0.0", effects = transactional)]
impl Store {
    async fn run(&self, summary: &Summary, tx: &mut Sql) -> Result<(), StepError> {
        tx.execute(
            "insert into summary values ($1)",
            (serde_json::to_string(summary)?,),
        )
        .await?;
        Ok(())
    }
}

/// The usual flow. [`vary`] gives it another trigger.
#[flow("test.ticks", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", lateness = "2s", max_ahead = "5s")]
pub fn ticks(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.step::<Summarise>().step::<Store>().done()
}

/// Copies each tick to the sink `out`.
#[flow("test.copy", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks")]
pub fn copy(flow: Start<Cut<Tick>>) -> Flow<()> {
    flow.send("out", |values| {
        Vec::from_iter(values.get::<Cut<Tick>>().iter().cloned())
    })
    .done()
}

/// A list that a test shares with its capabilities.
#[derive(Debug)]
pub struct Notes<T = String>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Notes<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Notes<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone> Notes<T> {
    /// Returns how many notes there are now.
    pub fn add(&self, note: impl Into<T>) -> usize {
        let mut notes = self.0.lock().unwrap();
        notes.push(note.into());
        notes.len()
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl SideOutput for Notes<Rejected> {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        self.0.lock().unwrap().extend_from_slice(rejected);
        Ok(())
    }
}

/// A journal with the table that [`Store`] writes, and streams in memory.
pub struct World {
    pub config: Config,
    pub database: Database,
    pub streams: Memory,
    pub rejected: Notes<Rejected>,
    pub directory: TempDir,
}

impl World {
    pub async fn sqlite() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self::on(
            Database::sqlite(directory.path().join("journal.sqlite"))
                .await
                .unwrap(),
            directory,
        )
        .await
    }

    pub async fn postgres(url: &str) -> Self {
        Self::on(
            Database::postgres(url).await.unwrap(),
            tempfile::tempdir().unwrap(),
        )
        .await
    }

    async fn on(database: Database, directory: TempDir) -> Self {
        database
            .setup("create table if not exists summary (json text not null)")
            .await
            .unwrap();
        let streams = Memory::default();
        let config = Config::new()
            .streams(streams.clone())
            .journal(database.clone());
        Self {
            config,
            database,
            streams,
            rejected: Notes::default(),
            directory,
        }
    }

    /// Appends a tick for each second, numbered by it.
    pub fn push(&self, seconds: impl IntoIterator<Item = i64>) {
        for second in seconds {
            self.streams.push(
                "ticks",
                b"payload",
                &serde_json::to_vec(&tick(second as u32, second)).unwrap(),
            );
        }
    }

    pub fn host(&self, flow: impl StreamFlow) -> Host {
        Host::builder(self.config.clone()).subscribe(flow, self.rejected.clone())
    }

    pub async fn catch_up(&self, flow: impl StreamFlow) -> Result<(), Error> {
        catch_up(self.host(flow)).await
    }

    pub async fn summaries(&self) -> Vec<Summary> {
        let rows = self
            .database
            .query("select json from summary", ())
            .await
            .unwrap();
        let mut all: Vec<Summary> = rows
            .iter()
            .map(|row| serde_json::from_str(&row.get::<String>(0).unwrap()).unwrap())
            .collect();
        all.sort();
        all
    }

    /// The status of the first subscription.
    pub async fn status(&self) -> SubscriptionStatus {
        Admin::new(self.database.clone())
            .status(None)
            .await
            .unwrap()
            .subscriptions
            .remove(0)
    }

    pub async fn count(&self, query: &'static str) -> i64 {
        self.database.query(query, ()).await.unwrap()[0]
            .get(0)
            .unwrap()
    }
}

pub async fn catch_up(host: Host) -> Result<(), Error> {
    let job = host.until_caught_up().start().await?;
    tokio::time::timeout(Duration::from_secs(90), job.wait())
        .await
        .expect("the job hangs")
}

/// Polls until `holds`. The limit is only there to end a test that would hang.
pub async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    for _ in 0..9_000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("gave up waiting until {what}");
}

#[track_caller]
pub fn assert_says(error: &impl ToString, parts: &[&str]) {
    let text = error.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text}");
    }
}

/// The members of each window, in order of window.
pub fn members(summaries: &[Summary]) -> Vec<u32> {
    summaries
        .iter()
        .flat_map(|summary| summary.1.iter().copied())
        .collect()
}

/// The usual flow as a fold, under the same id.
#[flow("test.ticks", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", lateness = "2s", max_ahead = "5s")]
pub fn folded_ticks(flow: Start<Folded<Collect>>) -> Flow<()> {
    flow.step_with::<Store>(|ctx| {
        let fold: &Folded<Collect> = ctx.get();
        Summary(
            second_of(fold.window().start()),
            fold.value().clone(),
            fold.window().is_partial(),
        )
    })
    .done()
}

/// What this thread, and the flows that it starts, log until the guard is dropped.
pub fn capture_log() -> (impl Fn() -> String, tracing::subscriber::DefaultGuard) {
    #[derive(Clone, Default)]
    struct Log(Notes<u8>);

    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.0.lock().unwrap().extend_from_slice(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    // While there is only one subscriber, tracing asks the thread that first reaches a log line whether it is wanted, and
    // remembers the answer. Another test's thread would say no.
    static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
    SECOND.get_or_init(|| tracing::Dispatch::new(tracing::subscriber::NoSubscriber::default()));
    let log = Log::default();
    let writer = log.clone();
    let guard = tracing::subscriber::set_default(
        tracing_subscriber::fmt()
            .with_writer(move || writer.clone())
            .finish(),
    );
    (move || String::from_utf8(log.0.all()).unwrap(), guard)
}
