//! A chain of three folds that take corrections and run early, under faults, compared with a model.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use flowx::prelude::*;
use flowx_engine::trigger::{Partitions, Trigger};
use flowx_hosting::{Config, Host};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::chain_streams::{Connection, Server};
use crate::fleet::{Weather, operate, runtime};
use crate::store::Rows;
use crate::surroundings::Diverted;
use crate::ticks::{Collect, Tick, second_of, tick};
use crate::varied::{shape, vary};
use crate::world::{Defect, Node};

/// These are the top trigger's, in seconds.
const LATENESS: i64 = 2;
const CORRECTIONS: i64 = 40;

/// A window's depth, start and key.
type Place = (u8, i64, String);
type Results = BTreeMap<Place, Vec<u32>>;

/// One run of one window.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Line {
    place: Place,
    window: Window,
    members: Vec<u32>,
}

fn line(depth: u8, window: Window, key: &str, members: &[u32]) -> Line {
    let mut members = members.to_vec();
    members.sort_unstable();
    Line {
        place: (depth, second_of(window.start()), key.into()),
        window,
        members,
    }
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
#[event("corrected.small", version = "1.0.0", key = key, partitions = 2)]
struct Small {
    #[event_time]
    at: EventTime,
    key: String,
    members: Vec<u32>,
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
#[event("corrected.large", version = "1.0.0")]
struct Large {
    #[event_time]
    at: EventTime,
    members: Vec<u32>,
}

struct Keep(Node);

#[capability("corrected.keep", version = "1.0.0", effects = transactional)]
impl Keep {
    async fn run(&self, line: &Line, rows: &mut Rows) -> Result<(), StepError> {
        self.0.cross("keep").await?;
        rows.0.push(serde_json::to_string(line)?);
        Ok(())
    }
}

#[derive(Default)]
struct AddSmall;

#[capability("corrected.add-small", version = "1.0.0", effects = none)]
impl AddSmall {
    fn add(&self, members: &mut Vec<u32>, small: &Small) {
        members.extend(&small.members);
    }

    fn merge(&self, members: &mut Vec<u32>, later: Vec<u32>) {
        members.extend(later);
    }
}

#[derive(Default)]
struct AddLarge;

#[capability("corrected.add-large", version = "1.0.0", effects = none)]
impl AddLarge {
    fn add(&self, members: &mut Vec<u32>, large: &Large) {
        members.extend(&large.members);
    }

    fn merge(&self, members: &mut Vec<u32>, later: Vec<u32>) {
        members.extend(later);
    }
}

#[flow("corrected.top", version = "1.0.0", profile = Streaming, deadline = "1s")]
#[stream_trigger("ticks", window = "tumbling:10s", lateness = "2s", key = key, partitions = 2, corrections = "40s", early = "300ms", revisions = Replace)]
fn top(flow: Start<Folded<Collect, String>>) -> Flow<()> {
    flow.step_with::<Keep>(|ctx| {
        let fold: &Folded<Collect, String> = ctx.get();
        line(1, fold.window(), fold.key(), fold.value())
    })
    .emit::<Small>(|ctx| {
        let fold: &Folded<Collect, String> = ctx.get();
        Small {
            at: fold.window().start(),
            key: fold.key().clone(),
            members: fold.value().clone(),
        }
    })
    .done()
}

fn all_members(all: &AllKeys<AddSmall, String>) -> Vec<u32> {
    all.iter()
        .flat_map(|(_, members)| members.clone())
        .collect()
}

#[flow("corrected.middle", version = "1.0.0", profile = Streaming, deadline = "1s")]
#[stream_trigger("corrected.small", window = "tumbling:30s", key = key, partitions = ByKey(2), corrections = "40s", early = "500ms", revisions = Replace)]
fn middle(flow: Start<AllKeys<AddSmall, String>>) -> Flow<()> {
    flow.emit::<Large>(|ctx| {
        let all: &AllKeys<AddSmall, String> = ctx.get();
        Large {
            at: all.window().start(),
            members: all_members(all),
        }
    })
    .step_with::<Keep>(|ctx| {
        let all: &AllKeys<AddSmall, String> = ctx.get();
        line(2, all.window(), "", &all_members(all))
    })
    .done()
}

#[flow("corrected.bottom", version = "1.0.0", profile = Streaming, deadline = "1s")]
#[stream_trigger("corrected.large", window = "tumbling:1m", corrections = "40s", revisions = Replace)]
fn bottom(flow: Start<Folded<AddLarge>>) -> Flow<()> {
    flow.step_with::<Keep>(|ctx| {
        let fold: &Folded<AddLarge> = ctx.get();
        line(3, fold.window(), "", fold.value())
    })
    .done()
}

/// The length of the top's windows, of which one starts every ten seconds.
fn length(seed: u64) -> i64 {
    if seed & 4 == 0 { 10 } else { 20 }
}

fn subscribe(host: Host, seed: u64, node: &Node) -> Host {
    let side_output = || Diverted(node.clone());
    let change = move |trigger: &mut Trigger| {
        trigger.shape = shape(&format!("hopping:{}s/10s", length(seed)));
        if seed & 2 == 0 {
            trigger.inputs[0].partitions = Partitions::ByKey(2);
        }
    };
    // Behind hopping windows, each flow takes corrections for as much longer as it has to.
    let lengthen = move |trigger: &mut Trigger| {
        let more = if length(seed) > 10 { length(seed) } else { 0 };
        trigger.corrections = Some((CORRECTIONS + more) * 1_000_000);
    };
    host.provide(Keep(node.clone()))
        .subscribe(vary(top, change), side_output())
        .subscribe(vary(middle, lengthen), side_output())
        .subscribe(vary(bottom, lengthen), side_output())
}

/// A third are late, some of those too late, and some repeat an earlier record.
fn records(seed: u64) -> Vec<Tick> {
    let rng = &mut Rng::with_seed(seed);
    let mut records = Vec::<Tick>::new();
    for n in 0..80 {
        let delay = if rng.u8(..3) == 0 { rng.i64(0..70) } else { 0 };
        let fresh = Tick {
            key: rng.char('a'..='d').into(),
            id: Some(n),
            ..tick(n, 100 + i64::from(n) * 3 - delay)
        };
        let repeated = records.len().checked_sub(rng.usize(1..15));
        records.push(match repeated.filter(|_| rng.u8(..5) == 0) {
            Some(earlier) => Tick {
                n,
                ..records[earlier].clone()
            },
            None => fresh,
        });
    }
    records
}

fn lane_of(record: &Tick) -> usize {
    flowx_hosting::partition(&record.key, 2).unwrap().into()
}

/// What each window is to have in the end, and how many records are diverted.
fn model(seed: u64) -> (Results, usize) {
    let mut results = Results::new();
    let mut watermarks = [i64::MIN; 2];
    let mut counted = BTreeSet::new();
    let mut diverted = 0;
    for record in records(seed) {
        let second = second_of(record.at);
        let watermark = &mut watermarks[lane_of(&record)];
        let starts = (0..length(seed) / 10).map(|back| second / 10 * 10 - back * 10);
        let in_time = starts.filter(|start| start + length(seed) + CORRECTIONS > *watermark);
        let mut in_time = Vec::from_iter(in_time);
        if !in_time.is_empty() && !counted.insert(record.id) {
            in_time.clear();
        }
        diverted += usize::from((in_time.len() as i64) < length(seed) / 10);
        for start in in_time {
            let places = [
                (1, start, record.key.clone()),
                (2, start / 30 * 30, String::new()),
                (3, start / 60 * 60, String::new()),
            ];
            for place in places {
                results.entry(place).or_default().push(record.n);
            }
        }
        *watermark = (second - LATENESS).max(*watermark);
    }
    (results, diverted)
}

async fn produce(seed: u64, server: &Server) {
    let rng = &mut Rng::with_seed(!seed);
    for record in records(seed) {
        let stream = format!("ticks.{}", lane_of(&record));
        let payload = serde_json::to_vec(&record).unwrap();
        server.streams.push(&stream, b"payload", &payload);
        sleep(Duration::from_millis(rng.u64(..300))).await;
    }
    server.streams.end("ticks.0");
    server.streams.end("ticks.1");
}

/// Each window's last result, unless one of its runs came out of turn.
fn last_revisions(lines: &[Line]) -> Result<Results, String> {
    let mut last = BTreeMap::<&Place, &Line>::new();
    for line in lines {
        let before = last.insert(&line.place, line);
        let is_in_turn = before.is_none_or(|before| {
            let follows_early = before.window.is_early();
            before.window.revision() < line.window.revision()
                && follows_early != (line.window.run() == Run::Correction)
        });
        if !is_in_turn {
            return Err(format!("{line:?} follows {before:?}"));
        }
    }
    match last.values().find(|line| line.window.is_early()) {
        Some(line) => Err(format!("nothing follows {line:?}")),
        None => Ok(Results::from_iter(
            last.into_values()
                .map(|line| (line.place.clone(), line.members.clone())),
        )),
    }
}

/// Returns the depth and the kind of each run, or the first difference from the model.
pub fn simulate(seed: u64, defect: Option<Defect>) -> Result<Vec<(u8, Run)>, String> {
    fastrand::seed(seed);
    let weather = Weather {
        is_stormy: true,
        servers_forget: seed & 1 == 1,
        subscriptions: 3,
    };
    let (lines, diverted) = runtime().block_on(async {
        let observer = Node::in_new_world(seed, [0, 2, 5][seed as usize % 3], defect);
        let server = Server::default();
        let host = |node: &Node, config: Config| {
            let config = config.streams(Connection(node.clone(), server.clone()));
            subscribe(Host::builder(config), seed, node)
        };
        let lose_events = || server.lose_unread_events(&mut observer.world().rng);
        operate(
            &observer,
            weather,
            host,
            produce(seed, &server),
            lose_events,
        )
        .await?;
        let world = observer.world();
        let read = |row: &String| serde_json::from_str::<Line>(row).unwrap();
        let lines = Vec::from_iter(world.tables.rows.iter().map(read));
        Ok::<_, String>((lines, world.rejected.clone()))
    })?;
    let results = last_revisions(&lines)?;
    let (wanted, wanted_diverted) = model(seed);
    let mut places = wanted.keys().chain(results.keys());
    if let Some(place) = places.find(|place| results.get(place) != wanted.get(place)) {
        let [got, wanted] = [&results, &wanted].map(|all| all.get(place));
        return Err(format!("{place:?} has {got:?}, and should have {wanted:?}"));
    }
    if diverted.len() != wanted_diverted || diverted.values().any(|reasons| reasons.len() > 1) {
        return Err(format!(
            "{wanted_diverted} should be diverted, and these are: {diverted:?}"
        ));
    }
    Ok(Vec::from_iter(
        lines.iter().map(|line| (line.place.0, line.window.run())),
    ))
}
