//! Resumes from journals that format version 1 wrote. Neither the fixtures nor these flows may ever change.
//!
//! `FLOWX_WRITE_FIXTURES=DIRECTORY` has the last test leave its journals there, to make the fixtures of a new version.

use std::fs;
use std::path::{Path, PathBuf};

use flowx::prelude::*;
use flowx_hosting::{Admin, Config, Database, Files, Host, Producer, RejectedTable, Sql};
use flowx_tests::TestPostgres;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::{Notes, assert_says, at, catch_up, second_of, until};

const STREAMS: [&str; 3] = ["sales.jsonl", "sales.0.jsonl", "sales.1.jsonl"];

#[derive(Event, Serialize, Deserialize, JsonSchema)]
struct Sale {
    shop: String,
    #[event_id]
    cents: i64,
    #[event_time]
    at: EventTime,
}

#[derive(Clone, Event, Serialize, Deserialize, JsonSchema)]
#[event("booked", version = "1.0.0")]
struct Booking {
    name: String,
    cents: i64,
}

struct Quote(Notes);

#[capability("v1.quote", version = "1.0.0", effects = idempotent)]
impl Quote {
    fn run(&self, sales: &WindowBatch<Sale>) -> Booking {
        let name = format!("window {}", second_of(sales.window().start()));
        self.0.add(name.clone());
        Booking {
            name,
            cents: sales.iter().map(|sale| sale.cents).sum(),
        }
    }
}

struct Book {
    is_broken: bool,
}

#[capability("v1.book", version = "1.0.0", effects = transactional)]
impl Book {
    async fn run(&self, booking: &Booking, tx: &mut Sql) -> Result<(), StepError> {
        match &booking.name[..] {
            "window 0" if self.is_broken => return Err(StepError::terminal("it is to be parked")),
            "window 20" if self.is_broken => {
                return Err(StepError::retryable("it is to stay unfinished"));
            }
            _ => {
                tx.execute(
                    "insert into booking values ($1, $2)",
                    (&booking.name, booking.cents),
                )
                .await?
            }
        };
        Ok(())
    }
}

#[derive(Default)]
struct Takings;

#[capability("v1.takings", version = "1.0.0", effects = none)]
impl Takings {
    fn add(&self, (count, sum): &mut (flowx::fold::Count, flowx::fold::IntegerSum), sale: &Sale) {
        count.add();
        sum.add(sale.cents);
    }
}

#[flow("v1.batches", version = "1.0.0", profile = Streaming)]
#[stream_trigger("sales", window = "tumbling:10s")]
fn batches(flow: Start<WindowBatch<Sale>>) -> Flow<()> {
    flow.step::<Quote>()
        .step::<Book>()
        .emit::<Booking>(|ctx| ctx.get::<Booking>().clone())
        .done()
}

#[flow("v1.folds", version = "1.0.0", profile = Streaming)]
#[stream_trigger("sales", partitions = 2, key = shop, window = "tumbling:10s")]
fn folds(flow: Start<Folded<Takings, String>>) -> Flow<()> {
    flow.step_with::<Book>(|ctx| {
        let fold: &Folded<Takings, String> = ctx.get();
        let name = format!(
            "{} {} of {}",
            fold.key(),
            second_of(fold.window().start()),
            fold.value().0.value()
        );
        Booking {
            name,
            cents: fold.value().1.value().unwrap_or(0),
        }
    })
    .done()
}

struct Shop {
    config: Config,
    database: Database,
    quoted: Notes,
}

impl Shop {
    fn new(directory: &Path, database: Database) -> Self {
        let config = Config::new()
            .streams(Files::new(directory))
            .journal(database.clone());
        Self {
            config,
            database,
            quoted: Notes::default(),
        }
    }

    async fn sell(&self, stream: &str, sales: &[(i64, i64)]) {
        let mut producer = Producer::new(&self.config, stream).unwrap();
        for (second, cents) in sales {
            producer
                .send(&Sale {
                    shop: "north".into(),
                    cents: *cents,
                    at: at(*second),
                })
                .await
                .unwrap();
        }
        producer.flush().await.unwrap();
    }

    fn host(&self, is_broken: bool) -> Host {
        let host = Host::builder(self.config.clone())
            .provide(Quote(self.quoted.clone()))
            .provide(Book { is_broken });
        host.subscribe(folds, RejectedTable::new(&self.config).unwrap())
    }

    async fn column(&self, query: &'static str) -> Vec<String> {
        self.database
            .query(query, ())
            .await
            .unwrap()
            .iter()
            .map(|row| row.get(0).unwrap())
            .collect()
    }

    /// Leaves a parked instance, an unsent event, an unfinished instance, an open window, accumulators and a partial.
    async fn begin(&self, directory: &Path) {
        self.database
            .setup("create table booking (name text primary key, cents bigint)")
            .await
            .unwrap();
        self.sell("sales", &[(1, 1), (11, 2), (21, 4), (31, 8)])
            .await;
        self.sell("sales.0", &[(1, 10), (12, 20), (2, 640)]).await;
        self.sell("sales.1", &[(3, 40)]).await;
        catch_up(self.host(true)).await.unwrap();

        let blocked = directory.join("booked.jsonl");
        fs::create_dir(&blocked).unwrap();
        let job = self
            .host(true)
            .subscribe(batches, Notes::<Rejected>::default())
            .start()
            .await
            .unwrap();
        // An instance is listed as soon as its first step has begun, and a shutdown may cut that off.
        until("the third window fails in its second step", async || {
            job.status()
                .await
                .subscriptions
                .iter()
                .any(|subscription| subscription.windows.pending == 1)
        })
        .await;
        job.shutdown().await.unwrap();
        fs::remove_dir(blocked).unwrap();
    }

    async fn resume(self, directory: &Path) {
        let shop = Self {
            quoted: Notes::default(),
            ..self
        };
        let admin = Admin::new(shop.database.clone());
        admin.migrate().await.unwrap();
        admin.redrive(PARKED).await.unwrap();
        shop.sell("sales", &[(32, 16), (41, 0)]).await;
        shop.sell("sales.0", &[(12, 20), (13, 80), (20, 0)]).await;
        shop.sell("sales.1", &[(4, 160), (20, 0)]).await;
        catch_up(
            shop.host(false)
                .subscribe(batches, Notes::<Rejected>::default()),
        )
        .await
        .unwrap();

        let wanted = [
            "north 0 of 3: 210",
            "north 10 of 2: 100",
            "window 0: 1",
            "window 10: 2",
            "window 20: 4",
            "window 30: 24",
        ];
        assert_eq!(
            shop.column("select name || ': ' || cents from booking order by name")
                .await,
            wanted
        );
        assert_eq!(
            shop.quoted.all(),
            ["window 30"],
            "a committed step ran again"
        );
        let events = fs::read_to_string(directory.join("booked.jsonl")).unwrap();
        assert_eq!(
            (
                events.lines().count(),
                events.lines().next().unwrap().contains("window 10")
            ),
            (4, true)
        );
        assert_eq!(
            admin.rejected(&Default::default(), 9).await.unwrap().len(),
            2,
            "the late sale, and the duplicate"
        );
    }
}

/// The id that version 1 derives for the first window.
const PARKED: flowx::Uuid = flowx::Uuid::from_u128(0x232267ef_f861_50c8_b3d4_e6272b8299e6);

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fixtures/v1")
        .join(name)
}

fn copied(names: &[&str]) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    for name in STREAMS.iter().chain(names) {
        fs::copy(fixture(name), directory.path().join(name)).unwrap();
    }
    directory
}

#[tokio::test]
async fn a_sqlite_journal_of_version_1_resumes() {
    let directory = copied(&["journal.sqlite"]);
    let database = Database::sqlite(directory.path().join("journal.sqlite"))
        .await
        .unwrap();
    Shop::new(directory.path(), database)
        .resume(directory.path())
        .await;
}

#[tokio::test]
async fn an_operator_is_told_that_the_journal_is_older_and_does_not_migrate_it_by_looking() {
    let directory = copied(&["journal.sqlite"]);
    let database = Database::sqlite(directory.path().join("journal.sqlite"));
    let admin = Admin::new(database.await.unwrap());
    for _ in 0..2 {
        let refusal = admin.parked(1).await.unwrap_err();
        assert_says(&refusal, &["version 1", "flowx migrate"]);
    }
}

#[tokio::test]
async fn a_postgres_journal_of_version_1_resumes() {
    let directory = copied(&[]);
    let server = TestPostgres::start();
    server.sql(&fs::read_to_string(fixture("postgres.sql")).unwrap());
    Shop::new(
        directory.path(),
        Database::postgres(&server.url()).await.unwrap(),
    )
    .resume(directory.path())
    .await;
}

#[tokio::test]
async fn the_same_journal_resumes_as_this_version_writes_it() {
    let kept = std::env::var_os("FLOWX_WRITE_FIXTURES").map(PathBuf::from);
    let server = TestPostgres::start();
    let [one, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let sqlite = Shop::new(
        one.path(),
        Database::sqlite(one.path().join("journal.sqlite"))
            .await
            .unwrap(),
    );
    let postgres = Shop::new(
        other.path(),
        Database::postgres(&server.url()).await.unwrap(),
    );
    sqlite.begin(one.path()).await;
    postgres.begin(other.path()).await;
    if let Some(kept) = kept {
        STREAMS
            .iter()
            .for_each(|name| assert!(fs::copy(one.path().join(name), kept.join(name)).is_ok()));
        let file = kept.join("journal.sqlite");
        sqlite
            .database
            .execute("vacuum into $1", (file.to_str().unwrap(),))
            .await
            .unwrap();
        let dump = std::process::Command::new("pg_dump")
            .args(["--inserts", "--no-owner", &server.url()])
            .output()
            .unwrap();
        let dump = String::from_utf8(dump.stdout).unwrap();
        // Comments, and what only psql reads, are left out.
        let statements = dump
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with(['-', '\\']));
        fs::write(
            kept.join("postgres.sql"),
            statements.flat_map(|line| [line, "\n"]).collect::<String>(),
        )
        .unwrap();
    }
    sqlite.resume(one.path()).await;
    postgres.resume(other.path()).await;
}
