//! The connectors for files, PostgreSQL, ClickHouse and HTTP, and the spool that their feeds fill.

mod changes;
mod clickhouse;
mod endpoint;
mod examples;
mod file_feed;
mod folder_sink;
mod mock;
mod polling;
mod rows;
mod spools;
mod table_feed;
mod table_sink;
mod webhook;
mod websocket;

use std::collections::BTreeMap;

use flowx::prelude::*;
use flowx::{Date, Decimal, StreamFlow, Uuid};
use flowx_hosting::feed::Feed;
use flowx_hosting::sink::Sink;
use flowx_hosting::{Admin, Code, Error, Job};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::*;

/// Declares a flow that copies records of a type from the stream `in` to the sink `out`.
macro_rules! copying {
    ($flow:ident, $record:ty) => {
        #[flow("test.copy", version = "1.0.0", profile = Streaming)]
        #[stream_trigger("in")]
        fn $flow(flow: Start<Cut<$record>>) -> Flow<()> {
            flow.send("out", |values| {
                Vec::from_iter(values.get::<Cut<$record>>().iter().cloned())
            })
            .done()
        }
    };
}
use copying;

/// A row with every kind of column.
#[derive(Debug, Clone, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
struct Order {
    id: i64,
    #[event_time]
    at: EventTime,
    name: String,
    note: Option<String>,
    price: Decimal,
    day: Date,
    ratio: f64,
    is_paid: bool,
    uuid: Uuid,
    state: State,
    tags: Vec<Option<String>>,
    address: Address,
    rates: BTreeMap<String, Decimal>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Address {
    city: String,
    zip: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
enum State {
    /// Variants with docs have a schema of another shape than those without.
    Open,
    Shipped,
}

/// Text that breaks whatever does not treat it as text.
const AWKWARD: &str = "a'); drop table t; --\t\"b\",\\N\r\n{ü}`😀";

fn orders() -> Vec<Order> {
    let plain = Order {
        id: 1,
        at: "2026-01-31T23:59:59.123456Z".parse().unwrap(),
        name: String::new(),
        note: None,
        price: "12345678901234567.123456789".parse().unwrap(),
        day: "2024-02-29".parse().unwrap(),
        ratio: 0.1 + 0.2,
        is_paid: false,
        uuid: Uuid::from_u128(7),
        state: State::Open,
        tags: Vec::new(),
        address: Address {
            city: "Oslo".into(),
            zip: None,
        },
        rates: BTreeMap::new(),
    };
    let awkward = Order {
        id: i64::MAX,
        at: "2026-02-01T00:00:00Z".parse().unwrap(),
        name: AWKWARD.into(),
        note: Some(" padded ".into()),
        price: "-0.05".parse().unwrap(),
        is_paid: true,
        state: State::Shipped,
        tags: vec![
            Some(AWKWARD.into()),
            None,
            Some("NULL".into()),
            Some(String::new()),
        ],
        address: Address {
            city: AWKWARD.into(),
            zip: Some(u32::MAX),
        },
        rates: BTreeMap::from([("vat".into(), "0.190000001".parse().unwrap())]),
        ..plain.clone()
    };
    vec![plain, awkward]
}

copying!(copy_orders, Order);

#[derive(Debug, Clone, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
struct Reading {
    n: i64,
    text: String,
    #[event_time]
    at: EventTime,
}

fn reading(n: i64, text: &str) -> Reading {
    Reading {
        n,
        text: text.into(),
        at: at(n),
    }
}

copying!(copy_readings, Reading);

/// Sends rows through a host to a sink.
async fn send<T: Serialize>(
    world: &mut World,
    flow: impl StreamFlow,
    sink: impl Sink,
    rows: &[T],
) -> Result<(), Error> {
    for row in rows {
        world
            .streams
            .push("in", b"payload", &serde_json::to_vec(row).unwrap());
    }
    world.config = world.config.clone().sink("out", sink);
    world.catch_up(flow).await
}

async fn refused(world: &World) -> Vec<flowx_hosting::admin::RefusedRow> {
    let admin = Admin::new(world.database.clone());
    admin.refused(&Default::default(), 100).await.unwrap()
}

/// A host whose stream `in` is a feed, and whose sink `out` is in memory.
struct Fed {
    world: World,
    out: Ledger,
}

impl Fed {
    async fn by(feed: impl Feed) -> Self {
        Self::in_world(World::sqlite().await, feed)
    }

    fn in_world(mut world: World, feed: impl Feed) -> Self {
        let out = Ledger::two_phase();
        out.book().takes_many = true;
        world.config = world.config.feed("in", feed).sink("out", out.clone());
        Self { world, out }
    }

    fn replace_feed(&mut self, feed: impl Feed) {
        self.world.config = self.world.config.clone().feed("in", feed);
    }

    fn rows<T: DeserializeOwned>(&self) -> Vec<T> {
        let rows = self.out.book().rows.clone();
        rows.iter()
            .map(|row| serde_json::from_str(row).unwrap())
            .collect()
    }

    fn numbers(&self) -> Vec<i64> {
        self.rows::<Value>()
            .iter()
            .map(|row| row["n"].as_i64().unwrap())
            .collect()
    }

    /// Runs [`copy_readings`] until it has caught up, and gives every number that it has ever sent.
    async fn catch_up(&self) -> Result<Vec<i64>, Error> {
        self.world
            .catch_up(copy_readings)
            .await
            .map(|()| self.numbers())
    }

    async fn start(&self) -> Job {
        self.world.host(copy_readings).start().await.unwrap()
    }

    async fn until_it_has(&self, numbers: &[i64]) {
        until("the rows are sent", async || {
            self.numbers().len() >= numbers.len()
        })
        .await;
        assert_eq!(self.numbers(), numbers);
    }

    fn admin(&self) -> Admin {
        Admin::new(self.world.database.clone())
    }

    async fn accept_loss(&self) {
        self.admin()
            .accept_loss(&self.world.status().await.name)
            .await
            .unwrap();
    }
}
