//! Format 1, with a parked instance, an unsent event, an unfinished instance, an open window, accumulators and a partial.

use flowx::prelude::*;
use flowx_hosting::{Admin, Config, Files, Host, Producer, RejectedTable, Sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;
use crate::support::{Notes, assert_says, at, catch_up, second_of};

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

#[derive(Default)]
struct Book;

#[capability("v1.book", version = "1.0.0", effects = transactional)]
impl Book {
    async fn run(&self, booking: &Booking, tx: &mut Sql) -> Result<(), StepError> {
        let row = (&booking.name, booking.cents);
        tx.execute("insert into booking values ($1, $2)", row)
            .await?;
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

    async fn resume(self, directory: &Path) {
        let admin = Admin::new(self.database.clone());
        admin.migrate().await.unwrap();
        admin.redrive(PARKED).await.unwrap();
        self.sell("sales", &[(32, 16), (41, 0)]).await;
        self.sell("sales.0", &[(12, 20), (13, 80), (20, 0)]).await;
        self.sell("sales.1", &[(4, 160), (20, 0)]).await;
        let host = Host::builder(self.config.clone())
            .provide(Quote(self.quoted.clone()))
            .subscribe(folds, RejectedTable::new(&self.config).unwrap())
            .subscribe(batches, Notes::<Rejected>::default());
        catch_up(host).await.unwrap();

        let wanted = [
            "north 0 of 3: 210",
            "north 10 of 2: 100",
            "window 0: 1",
            "window 10: 2",
            "window 20: 4",
            "window 30: 24",
        ];
        assert_eq!(
            column(
                &self.database,
                "select name || ': ' || cents from booking order by name"
            )
            .await,
            wanted
        );
        assert_eq!(
            self.quoted.all(),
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

#[tokio::test]
async fn a_sqlite_journal_resumes() {
    let streams = stored_streams("v1");
    let database = stored_sqlite("v1", streams.path()).await;
    Shop::new(streams.path(), database)
        .resume(streams.path())
        .await;
}

#[tokio::test]
async fn a_postgres_journal_resumes() {
    let (streams, server) = (stored_streams("v1"), TestPostgres::start());
    let database = stored_postgres("v1", &server).await;
    Shop::new(streams.path(), database)
        .resume(streams.path())
        .await;
}

#[tokio::test]
async fn an_operator_is_told_that_the_journal_is_older_and_does_not_migrate_it_by_looking() {
    let folder = tempfile::tempdir().unwrap();
    let admin = Admin::new(stored_sqlite("v1", folder.path()).await);
    for _ in 0..2 {
        let refusal = admin.parked(1).await.unwrap_err();
        assert_says(&refusal, &["version 1", "flowx migrate"]);
    }
}
