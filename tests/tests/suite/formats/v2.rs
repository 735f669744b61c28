//! Format 2, with a feed's spool, windows that take corrections, a chain, a bundle, and rows that wait for a sink.
//!
//! A stamp names its journal, so each kind of journal has streams of its own.

use flowx::Delivery;
use flowx::fold::IntegerSum;
use flowx::prelude::*;
use flowx_hosting::feed::{Feed, FeedTraits, SourceError, Tap, async_trait};
use flowx_hosting::{Admin, Config, Files, Host, RejectedTable, Sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;
use crate::support::{Call, Ledger, at, catch_up, second_of};

/// Each sale's shop, second and cents. The fixtures have the first `STORED`.
const SALES: [(&str, i64, i64); 9] = [
    ("north", 1, 1),
    ("south", 2, 2),
    ("north", 11, 4),
    ("north", 21, 8),
    ("north", 31, 16),
    ("north", 1, 1),
    ("north", 3, 32),
    ("north", 32, 64),
    ("north", 41, 128),
];
const STORED: usize = 5;

#[derive(Event, Serialize, Deserialize, JsonSchema)]
struct Sale {
    shop: String,
    #[event_id]
    cents: i64,
    #[event_time]
    at: EventTime,
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
#[event("v2.takings", version = "1.0.0")]
struct Takings {
    cents: i64,
    #[event_time]
    at: EventTime,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Line {
    text: String,
    revision: u32,
}

fn line(name: &str, window: Window, cents: &IntegerSum) -> Line {
    let (start, revision) = (second_of(window.start()), window.revision());
    let text = format!("{name} {start} #{revision}: {}", cents.value().unwrap());
    Line { text, revision }
}

/// Gives so many of the sales.
struct Till(usize);

#[async_trait]
impl Feed for Till {
    fn traits(&self) -> FeedTraits {
        FeedTraits::with_history("a till", Delivery::ExactlyOnce)
    }

    async fn run(&self, tap: &mut Tap) -> Result<(), SourceError> {
        let given: usize = tap.note("given")?.unwrap_or(0);
        for (shop, second, cents) in &SALES[given..self.0] {
            let sale = Sale {
                shop: shop.to_string(),
                cents: *cents,
                at: at(*second),
            };
            tap.push(&serde_json::to_vec(&sale).unwrap()).await?;
        }
        tap.set_note("given", &self.0)?;
        tap.caught_up().await?;
        std::future::pending().await
    }
}

#[derive(Default)]
struct AddSales;

#[capability("v2.add-sales", version = "1.0.0", effects = none)]
impl AddSales {
    fn add(&self, cents: &mut IntegerSum, sale: &Sale) {
        cents.add(sale.cents);
    }
}

#[derive(Default)]
struct AddTakings;

#[capability("v2.add-takings", version = "1.0.0", effects = none)]
impl AddTakings {
    fn add(&self, cents: &mut IntegerSum, takings: &Takings) {
        cents.add(takings.cents);
    }
}

#[derive(Default)]
struct Book;

#[capability("v2.book", version = "1.0.0", effects = transactional)]
impl Book {
    async fn run(&self, line: &Line, tx: &mut Sql) -> Result<(), StepError> {
        tx.execute("insert into booking values ($1)", (&line.text,))
            .await?;
        Ok(())
    }
}

#[flow("v2.shops", version = "1.0.0", profile = Streaming)]
#[stream_trigger("sales", window = "tumbling:10s", key = shop, corrections = "1m", revisions = Append)]
fn shops(flow: Start<Folded<AddSales, String>>) -> Flow<()> {
    flow.emit::<Takings>(|ctx| {
        let fold: &Folded<AddSales, String> = ctx.get();
        Takings {
            cents: fold.value().value().unwrap_or(0),
            at: fold.window().start(),
        }
    })
    .send("out", |ctx| {
        let fold: &Folded<AddSales, String> = ctx.get();
        [line(fold.key(), fold.window(), fold.value())]
    })
    .done()
}

#[flow("v2.totals", version = "1.0.0", profile = Streaming)]
#[stream_trigger("v2.takings", window = "tumbling:20s", corrections = "1m", revisions = Append)]
fn totals(flow: Start<Folded<AddTakings>>) -> Flow<()> {
    flow.step_with::<Book>(|ctx| {
        let fold: &Folded<AddTakings> = ctx.get();
        line("all", fold.window(), fold.value())
    })
    .done()
}

/// Its many small windows finish together.
#[flow("v2.hops", version = "1.0.0", profile = Streaming)]
#[stream_trigger("sales", window = "hopping:10s/100ms", parallelism = 256)]
fn hops(flow: Start<WindowBatch<Sale>>) -> Flow<()> {
    flow.done()
}

fn host(database: &Database, streams: &Path, sales: usize, ledger: &Ledger) -> Host {
    let config = Config::new().node("node").streams(Files::new(streams));
    let config = config.journal(database.clone()).feed("sales", Till(sales));
    let config = config.sink("out", ledger.clone());
    let table = || RejectedTable::new(&config).unwrap();
    let host = Host::builder(config.clone()).subscribe(shops, table());
    host.subscribe(totals, table()).subscribe(hops, table())
}

/// The sink fails for good just before its first commit, so that a decided epoch is left.
async fn begin(database: &Database, streams: &Path) {
    let table = database.setup("create table booking (text text)");
    table.await.unwrap();
    let ledger = Ledger::two_phase();
    ledger.book().stays_down_from = Some(Call::Commit);
    let job = host(database, streams, STORED, &ledger).start().await;
    let job = job.unwrap();
    let is_done = async || {
        let booked = column(database, "select text from booking").await;
        let status = job.status().await;
        let mut all = status.subscriptions.iter();
        let has_read_all = all.all(|own| !own.fed_by.is_empty() || own.watermark >= Some(at(30)));
        !booked.is_empty() && has_read_all && ledger.book().is_down
    };
    crate::support::until("the sink has failed, and the rest has run", is_done).await;
    job.checkpoint().await.unwrap();
    job.cancel().await.unwrap();
}

async fn resume(database: &Database, streams: &Path) {
    let ledger = Ledger::two_phase();
    ledger.book().cannot_resume = true;
    catch_up(host(database, streams, SALES.len(), &ledger))
        .await
        .unwrap();

    let text = |row: &String| serde_json::from_str::<Line>(row).unwrap().text;
    let mut sent = Vec::from_iter(ledger.book().rows.iter().map(text));
    sent.sort();
    let wanted = [
        "north 0 #0: 1",
        "north 0 #1: 33",
        "north 10 #0: 4",
        "north 20 #0: 8",
        "north 30 #0: 80",
        "south 0 #0: 2",
    ];
    assert_eq!(sent, wanted);
    assert_eq!(
        column(database, "select text from booking order by text").await,
        ["all 0 #0: 7", "all 0 #1: 39", "all 20 #0: 88"]
    );
    let admin = Admin::new(database.clone());
    let rejected = admin.rejected(&Default::default(), 9).await.unwrap();
    let mut reasons = Vec::from_iter(rejected.iter().map(|row| &*row.record.reason));
    reasons.sort_unstable();
    assert_eq!(reasons, ["duplicate", "late", "late"]);
    let instances = admin.instances(&Default::default(), 999).await.unwrap();
    let is_hop = |name: &str| name.starts_with("v2.hops");
    let hops_run = instances.iter().filter(|run| is_hop(&run.subscription));
    assert_eq!(hops_run.count(), 400);
}

#[tokio::test]
async fn a_sqlite_journal_resumes() {
    let streams = stored_streams("v2/sqlite");
    let database = stored_sqlite("v2/sqlite", streams.path()).await;
    resume(&database, streams.path()).await;
}

#[tokio::test]
async fn a_postgres_journal_resumes() {
    let (streams, server) = (stored_streams("v2/postgres"), TestPostgres::start());
    let database = stored_postgres("v2/postgres", &server).await;
    resume(&database, streams.path()).await;
}

#[tokio::test]
async fn the_same_journal_resumes_as_this_version_writes_it() {
    let streams = tempfile::tempdir().unwrap();
    let database = Database::sqlite(streams.path().join(SQLITE)).await.unwrap();
    begin(&database, streams.path()).await;
    keep_sqlite(&database, streams.path()).await;
    resume(&database, streams.path()).await;

    let (streams, server) = (tempfile::tempdir().unwrap(), TestPostgres::start());
    let database = Database::postgres(&server.url()).await.unwrap();
    begin(&database, streams.path()).await;
    keep_postgres(&server, streams.path());
    resume(&database, streams.path()).await;
}
