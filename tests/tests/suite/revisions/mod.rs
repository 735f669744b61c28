//! Windows that run more than once: early, as corrections, and in repairs.

mod chains;
mod corrections;
mod cutovers;
mod early;
mod loss;
mod refusals;
mod repairs;

use std::ops::Range;

use flowx::prelude::*;
use flowx_engine::trigger::Trigger;
use flowx_hosting::{Admin, Host, RejectedTable, Sql};
use flowx_tests::TestPostgres;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::{Collect, Tick, World, at, catch_up, second_of, tick};

const SECOND: i64 = 1_000_000;

/// One run of one window.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Line {
    /// The window's length and start in seconds, and its key.
    place: (i64, i64, String),
    window: Window,
    members: Vec<u32>,
}

impl Line {
    fn new(window: Window, key: &str, members: impl IntoIterator<Item = u32>) -> Self {
        let start = second_of(window.start());
        let mut members = Vec::from_iter(members);
        members.sort_unstable();
        Self {
            place: (second_of(window.end()) - start, start, key.into()),
            window,
            members,
        }
    }

    /// As in `10a 1 correction [3, 4]`.
    fn spelt(&self) -> String {
        let (_, start, key) = &self.place;
        let window = self.window;
        format!(
            "{start}{key} {} {} {:?}",
            window.revision(),
            window.run(),
            self.members
        )
    }
}

#[derive(Default)]
struct Note;

#[capability("revisions.note", version = "1.0.0", effects = transactional)]
impl Note {
    async fn run(&self, line: &Line, tx: &mut Sql) -> Result<(), StepError> {
        let json = serde_json::to_string(line)?;
        tx.execute("insert into summary values ($1)", (json,))
            .await?;
        Ok(())
    }
}

type Small = Folded<Collect, String>;

#[derive(Event, Serialize, Deserialize, JsonSchema)]
#[event("revisions.small", version = "1.0.0")]
struct Members {
    #[event_time]
    at: EventTime,
    members: Vec<u32>,
}

fn line_of(fold: &Small) -> Line {
    Line::new(fold.window(), fold.key(), fold.value().clone())
}

fn members_of(fold: &Small) -> Members {
    Members {
        at: fold.window().start(),
        members: fold.value().clone(),
    }
}

#[flow("revisions.small", version = "1.0.0", profile = Streaming)]
#[stream_trigger("ticks", window = "tumbling:10s", key = key, corrections = "30s", revisions = Replace)]
fn small(flow: Start<Folded<Collect, String>>) -> Flow<()> {
    flow.step_with::<Note>(|ctx| line_of(ctx.get()))
        .emit::<Members>(|ctx| members_of(ctx.get()))
        .done()
}

#[derive(Default)]
struct AddMembers;

#[capability("revisions.add-members", version = "1.0.0", effects = none)]
impl AddMembers {
    fn add(&self, all: &mut Vec<u32>, fold: &Members) {
        all.extend(&fold.members);
    }

    fn merge(&self, all: &mut Vec<u32>, later: Vec<u32>) {
        all.extend(later);
    }
}

#[flow("revisions.large", version = "1.0.0", profile = Streaming)]
#[stream_trigger("revisions.small", window = "tumbling:20s", corrections = "30s", revisions = Replace)]
fn large(flow: Start<Folded<AddMembers>>) -> Flow<()> {
    flow.step_with::<Note>(|ctx| {
        let fold: &Folded<AddMembers> = ctx.get();
        Line::new(fold.window(), "", fold.value().clone())
    })
    .done()
}

fn without_corrections(trigger: &mut Trigger) {
    trigger.corrections = None;
}

fn keyed(key: &str, n: u32, second: i64) -> Tick {
    Tick {
        key: key.into(),
        ..tick(n, second)
    }
}

/// Runs a test on each kind of journal.
async fn on_each_journal(test: impl AsyncFn(World)) {
    test(World::sqlite().await).await;
    let postgres = TestPostgres::start();
    test(World::postgres(&postgres.url()).await).await;
}

impl World {
    fn send(&self, stream: &str, ticks: impl IntoIterator<Item = Tick>) {
        for tick in ticks {
            self.streams
                .push(stream, b"payload", &serde_json::to_vec(&tick).unwrap());
        }
    }

    fn admin(&self) -> Admin {
        Admin::new(self.database.clone())
    }

    fn table(&self) -> RejectedTable {
        RejectedTable::new(&self.config).unwrap()
    }

    /// A host whose side output is the table.
    fn tabled(&self, flow: impl flowx::StreamFlow) -> Host {
        Host::builder(self.config.clone()).subscribe(flow, self.table())
    }

    async fn run(&self, flow: impl flowx::StreamFlow) {
        catch_up(self.tabled(flow)).await.unwrap();
    }

    async fn recompute(&self, seconds: Range<i64>) {
        let plan = self
            .admin()
            .plan_repair("revisions.small", None)
            .await
            .unwrap();
        self.admin()
            .recompute(&plan, at(seconds.start)..at(seconds.end))
            .await
            .unwrap();
    }

    /// Every run, by its window's length, start and key, and then by revision.
    async fn lines(&self) -> Vec<Line> {
        let rows = self
            .database
            .query("select json from summary", ())
            .await
            .unwrap();
        let read = |row: &flowx_hosting::Row| {
            serde_json::from_str::<Line>(&row.get::<String>(0).unwrap()).unwrap()
        };
        let mut lines = Vec::from_iter(rows.iter().map(read));
        lines.sort_by_key(|line| (line.place.clone(), line.window.revision()));
        lines
    }

    /// The runs of the windows that have this length.
    async fn runs(&self, length: i64) -> Vec<String> {
        let mut lines = self.lines().await;
        lines.retain(|line| line.place.0 == length);
        lines.iter().map(Line::spelt).collect()
    }

    /// The reason of each record in the table side output.
    async fn listed(&self) -> Vec<String> {
        let rows = self
            .admin()
            .rejected(&Default::default(), 100)
            .await
            .unwrap();
        rows.into_iter().map(|row| row.record.reason).collect()
    }
}
