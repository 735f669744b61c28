//! A chain three flows deep, with two flows at its top, under the same faults as a single flow.

use std::time::Duration;

use fastrand::Rng;
use flowx::prelude::*;
use flowx_engine::trigger::{Partitions, Trigger};
use flowx_hosting::{Config, Host};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::chain_streams::{Connection, Server};
use crate::fleet::{Weather, compare, operate, runtime};
use crate::store::Rows;
use crate::surroundings::Diverted;
use crate::ticks::{Collect, Tick, tick};
use crate::varied::{shape, vary};
use crate::world::{Defect, Node};

/// A window's result. Its members are sorted, since the order in which events arrive is up to timing.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
struct Line {
    depth: u8,
    window: Window,
    key: String,
    members: Vec<u32>,
}

impl Line {
    fn new(depth: u8, window: Window, key: &str, members: impl Iterator<Item = u32>) -> Self {
        let mut members: Vec<_> = members.collect();
        members.sort_unstable();
        Self {
            depth,
            window,
            key: key.into(),
            members,
        }
    }
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
#[event("chain.small", version = "1.0.0", key = group, partitions = 2)]
struct Small {
    #[event_time]
    at: EventTime,
    group: String,
    members: Vec<u32>,
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
#[event("chain.large", version = "1.0.0")]
struct Large {
    #[event_time]
    at: EventTime,
    members: Vec<u32>,
}

fn small(line: &Line) -> Small {
    Small {
        at: line.window.start(),
        group: (line.members[0] % 3).to_string(),
        members: line.members.clone(),
    }
}

fn large(line: &Line) -> Large {
    Large {
        at: line.window.start(),
        members: line.members.clone(),
    }
}

/// The one record whose first window is parked.
const POISON: u32 = 37;

struct Keep(Node);

#[capability("chain.keep", version = "1.0.0", effects = transactional)]
impl Keep {
    async fn run(&self, line: &Line, rows: &mut Rows) -> Result<Line, StepError> {
        self.0.cross("keep").await?;
        if line.members.contains(&POISON) {
            return Err(StepError::terminal("poison"));
        }
        rows.0.push(serde_json::to_string(line)?);
        Ok(line.clone())
    }
}

#[derive(Default)]
struct Gather;

#[capability("chain.gather", version = "1.0.0", effects = none)]
impl Gather {
    fn add(&self, members: &mut Vec<u32>, small: &Small) {
        members.extend(&small.members);
    }

    fn merge(&self, members: &mut Vec<u32>, later: Vec<u32>) {
        members.extend(later);
    }
}

#[flow("chain.ticks", version = "1.0.0", profile = Streaming, deadline = "1s")]
#[stream_trigger("ticks", window = "tumbling:10s", lateness = "20s", key = key, partitions = 2)]
fn of_ticks(flow: Start<Folded<Collect, String>>) -> Flow<()> {
    flow.step_with::<Keep>(|ctx| {
        let fold: &Folded<Collect, String> = ctx.get();
        Line::new(1, fold.window(), fold.key(), fold.value().iter().copied())
    })
    .emit::<Small>(|ctx| small(ctx.get()))
    .done()
}

#[flow("chain.tocks", version = "1.0.0", profile = Streaming, deadline = "1s")]
#[stream_trigger("tocks", window = "session:6s", lateness = "20s", key = key)]
fn of_tocks(flow: Start<WindowBatch<Tick, String>>) -> Flow<()> {
    flow.step_with::<Keep>(|ctx| {
        let batch: &WindowBatch<Tick, String> = ctx.get();
        Line::new(
            1,
            batch.window(),
            batch.key(),
            batch.iter().map(|tick| tick.n),
        )
    })
    .emit::<Small>(|ctx| small(ctx.get()))
    .done()
}

#[flow("chain.middle", version = "1.0.0", profile = Streaming, deadline = "1s")]
#[stream_trigger("chain.small", window = "tumbling:30s", key = group, partitions = ByKey(2), idle = "100ms")]
fn middle_of_records(flow: Start<WindowBatch<Small, String>>) -> Flow<()> {
    flow.step_with::<Keep>(|ctx| {
        let batch: &WindowBatch<Small, String> = ctx.get();
        Line::new(
            2,
            batch.window(),
            batch.key(),
            batch.iter().flat_map(|small| small.members.clone()),
        )
    })
    .emit::<Large>(|ctx| large(ctx.get()))
    .done()
}

#[flow("chain.middle", version = "1.0.0", profile = Streaming, deadline = "1s")]
#[stream_trigger("chain.small", window = "tumbling:30s", key = group, partitions = ByKey(2))]
fn middle_of_all_keys(flow: Start<AllKeys<Gather, String>>) -> Flow<()> {
    flow.step_with::<Keep>(|ctx| {
        let all: &AllKeys<Gather, String> = ctx.get();
        Line::new(
            2,
            all.window(),
            "",
            all.iter().flat_map(|(_, members)| members.clone()),
        )
    })
    .emit::<Large>(|ctx| large(ctx.get()))
    .done()
}

#[flow("chain.bottom", version = "1.0.0", profile = Streaming, deadline = "1s")]
#[stream_trigger("chain.large", window = "tumbling:1m")]
fn bottom(flow: Start<WindowBatch<Large>>) -> Flow<()> {
    flow.step_with::<Keep>(|ctx| {
        let batch: &WindowBatch<Large> = ctx.get();
        Line::new(
            3,
            batch.window(),
            "",
            batch.iter().flat_map(|large| large.members.clone()),
        )
    })
    .done()
}

fn subscribe(host: Host, seed: u64, node: &Node) -> Host {
    let side_output = || Diverted(node.clone());
    let partitions = if seed & 2 == 0 {
        Partitions::ByKey(2)
    } else {
        Partitions::Any(2)
    };
    let last_shape = if seed & 4 == 0 {
        "tumbling:1m"
    } else {
        "hopping:2m/1m"
    };
    let host = host
        .provide(Keep(node.clone()))
        .subscribe(
            vary(bottom, move |trigger: &mut Trigger| {
                trigger.shape = shape(last_shape)
            }),
            side_output(),
        )
        .subscribe(
            vary(of_ticks, move |trigger: &mut Trigger| {
                trigger.inputs[0].partitions = partitions
            }),
            side_output(),
        )
        .subscribe(of_tocks, side_output());
    if seed & 8 == 0 {
        host.subscribe(middle_of_records, side_output())
    } else {
        host.subscribe(middle_of_all_keys, side_output())
    }
}

async fn produce(seed: u64, server: &Server, is_stormy: bool) {
    let rng = &mut Rng::with_seed(seed);
    for n in 0..70 {
        let record = Tick {
            key: rng.char('a'..='c').into(),
            ..tick(n, i64::from(n) * 4 + rng.i64(0..10))
        };
        let stream = match rng.u8(..3) {
            0 => "tocks".into(),
            _ => format!(
                "ticks.{}",
                flowx_hosting::partition(&record.key, 2).unwrap()
            ),
        };
        server
            .streams
            .push(&stream, b"payload", &serde_json::to_vec(&record).unwrap());
        let pause = Duration::from_millis(rng.u64(..400));
        if is_stormy {
            sleep(pause).await;
        }
    }
    ["ticks.0", "ticks.1", "tocks"]
        .iter()
        .for_each(|stream| server.streams.end(stream));
}

/// Returns every result, sorted.
fn run(
    seed: u64,
    weather: Weather,
    fault_rate: u32,
    defect: Option<Defect>,
) -> Result<Vec<String>, String> {
    runtime().block_on(async {
        let observer = Node::in_new_world(seed, fault_rate, defect);
        let server = Server::default();
        let host = |node: &Node, config: Config| {
            subscribe(
                Host::builder(config.streams(Connection(node.clone(), server.clone()))),
                seed,
                node,
            )
        };
        let lose_events = || server.lose_unread_events(&mut observer.world().rng);
        operate(
            &observer,
            weather,
            host,
            produce(seed, &server, weather.is_stormy),
            lose_events,
        )
        .await?;
        let world = observer.world();
        let diverted = world
            .rejected
            .iter()
            .map(|rejected| format!("rejected {rejected:?}"));
        let mut facts: Vec<String> = world.tables.rows.iter().cloned().chain(diverted).collect();
        facts.sort();
        Ok(facts)
    })
}

/// Without faults, each depth has every record that was not parked, and the parked window has left its mark on each.
fn check_totals(facts: &[String]) {
    let lines: Vec<Line> = facts
        .iter()
        .map(|fact| serde_json::from_str(fact).expect(fact))
        .collect();
    let at_depth = |depth| lines.iter().filter(move |line| line.depth == depth);
    let members = |depth| {
        let mut members: Vec<u32> = at_depth(depth)
            .flat_map(|line| line.members.clone())
            .collect();
        members.sort_unstable();
        members
    };
    let mut last = members(3);
    last.dedup();
    assert!(members(1).len() > 60);
    assert_eq!((members(2), last), (members(1), members(1)));
    assert!(at_depth(3).any(|line| line.window.is_partial()));
    assert!(at_depth(3).any(|line| !line.window.is_partial()));
}

/// Returns the first difference between a run with faults and one without.
pub fn simulate(seed: u64, defect: Option<Defect>) -> Result<(), String> {
    fastrand::seed(seed);
    let calm = Weather {
        is_stormy: false,
        servers_forget: false,
        subscriptions: 4,
    };
    let stormy = Weather {
        is_stormy: true,
        servers_forget: seed & 1 == 1,
        ..calm
    };
    let with_faults = run(seed, stormy, [2, 5, 10][seed as usize % 3], defect)?;
    let without = run(seed, calm, 0, None)?;
    check_totals(&without);
    compare(&without, &with_faults)
}
