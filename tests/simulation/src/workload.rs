//! The simulated flows: records or a fold, keyed or not, with every kind of step.

use std::time::Duration;

use flowx::prelude::*;
use flowx_hosting::Host;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::scenario::{Declared, Layout};
use crate::sink::Shipped;
use crate::store::Rows;
use crate::surroundings::Diverted;
use crate::ticks::Tick;
use crate::varied::vary;
use crate::world::Node;

const BRIEFLY: Retry = Retry::named("briefly")
    .attempts(2)
    .backoff(Duration::from_millis(5), Duration::from_millis(20));

#[derive(Debug, Clone, Event, Serialize, Deserialize, JsonSchema)]
#[event("simulated.closed", version = "1.0.0")]
pub struct Closed {
    window: Window,
    key: String,
    members: Vec<u32>,
    remarks: String,
}

#[derive(Default)]
struct Sift;

#[capability("simulated.sift", version = "1.0.0", effects = none)]
impl Sift {
    fn expand(&self, tick: Tick) -> Result<Vec<Tick>, StepError> {
        match tick.n % 13 {
            0 => Ok(Vec::new()),
            1 => Ok(vec![
                Tick {
                    n: tick.n + 1_000,
                    key: "z".into(),
                    id: None,
                    ..tick.clone()
                },
                tick,
            ]),
            2 => Err("unlucky".into()),
            _ => Ok(vec![tick]),
        }
    }
}

#[derive(Default)]
struct Members;

#[capability("simulated.members", version = "1.0.0", effects = none)]
impl Members {
    fn add(&self, members: &mut Vec<u32>, tick: &Tick) {
        members.push(tick.n);
    }

    fn merge(&self, members: &mut Vec<u32>, later: Vec<u32>) {
        members.extend(later);
    }
}

#[derive(Default)]
struct Describe;

#[capability("simulated.describe", version = "1.0.0", effects = none)]
impl Describe {
    fn run(&self, closed: &Closed) -> Closed {
        closed.clone()
    }
}

#[derive(Default)]
struct IsSaga;

#[capability("simulated.is-saga", version = "1.0.0", effects = none)]
impl IsSaga {
    fn run(&self, closed: &Closed) -> bool {
        closed
            .members
            .first()
            .is_some_and(|first| first.is_multiple_of(2))
    }
}

async fn tell_outside(node: &Node, what: String, context: &StepContext) -> Result<(), StepError> {
    let told = (format!("{what} {}", context.new_id()), context.now());
    node.call("outside", |world| {
        world
            .outside
            .entry(context.idempotency_key())
            .or_default()
            .insert(told)
    })
    .await?;
    Ok(())
}

struct Reserve(Node);

#[capability("simulated.reserve", version = "1.0.0", effects = idempotent)]
impl Reserve {
    async fn run(&self, closed: &Closed, context: &StepContext) -> Result<String, StepError> {
        tell_outside(&self.0, format!("reserve {closed:?}"), context)
            .await
            .map(|()| context.new_id().to_string())
    }
}

struct Release(Node);

#[capability("simulated.release", version = "1.0.0", effects = idempotent)]
impl Release {
    async fn run(&self, reservation: &String, context: &StepContext) -> Result<(), StepError> {
        tell_outside(&self.0, format!("release {reservation}"), context).await
    }
}

struct Count(Node);

#[capability("simulated.count", version = "1.0.0", effects = transactional)]
impl Count {
    async fn run(
        &self,
        member: &u32,
        context: &StepContext,
        rows: &mut Rows,
    ) -> Result<u64, StepError> {
        rows.0
            .push(format!("count {member} {}", context.idempotency_key()));
        self.0.cross("count").await?;
        Ok((*member).into())
    }
}

#[derive(Default)]
struct Uncount;

#[capability("simulated.uncount", version = "1.0.0", effects = transactional)]
impl Uncount {
    fn run(&self, member: &u64, rows: &mut Rows) {
        rows.0.push(format!("uncount {member}"));
    }
}

struct Persist(Node);

#[capability("simulated.persist", version = "1.0.0", effects = transactional)]
impl Persist {
    async fn run(&self, closed: &Closed, rows: &mut Rows) -> Result<(), StepError> {
        rows.0.push(format!("persist {closed:?}"));
        self.0.cross("persist").await?;
        if closed.members.iter().sum::<u32>().is_multiple_of(7) {
            Err(StepError::terminal("poison"))
        } else {
            Ok(())
        }
    }
}

/// A row for each of a window's first two records.
fn rows(closed: &Closed) -> Vec<Shipped> {
    let row = |n: &u32| Shipped {
        n: *n,
        window: closed.window,
        key: closed.key.clone(),
    };
    closed.members.iter().take(2).map(row).collect()
}

macro_rules! simulated_flow {
    ($name:ident($input:ty) [$($keys:tt)*], $members:expr) => {
        #[flow("simulated", version = "1.0.0", profile = Streaming, deadline = "1s")]
        #[stream_trigger("ticks", window = "tumbling:10s", stages = [Sift], $($keys)*)]
        fn $name(flow: Start<$input>) -> Flow<()> {
            flow.step_with::<Describe>(|ctx| {
                let (input, members): (&$input, fn(&$input) -> (Vec<u32>, String)) = (ctx.get(), $members);
                let (members, remarks) = members(input);
                Closed { window: input.window(), key: format!("{:?}", input.key()), members, remarks }
            })
            .when::<IsSaga>(|saga| {
                saga.step::<Reserve>().compensate::<Release>().for_each(
                    |ctx| ctx.get::<Closed>().members.iter().copied().take(3).collect(),
                    2,
                    |item| item.step::<Count>().retry(BRIEFLY).compensate::<Uncount>(),
                )
            })
            .step::<Persist>()
            .retry(BRIEFLY)
            .emit::<Closed>(|ctx| ctx.get::<Closed>().clone())
            .send("out", |ctx| rows(ctx.get()))
            .done()
        }
    };
}

fn of_batch<K>(batch: &WindowBatch<Tick, K>) -> (Vec<u32>, String) {
    (batch.iter().map(|tick| tick.n).collect(), String::new())
}

fn of_aligned<K>(window: &Aligned<(Tick, Tick), K>) -> (Vec<u32>, String) {
    let (first, second) = window.inputs();
    let members = first
        .iter()
        .chain(second.iter())
        .map(|tick| tick.n)
        .collect();
    (
        members,
        format!("{:?} {:?}", window.missing(), second.gaps()),
    )
}

fn of_joined(window: &Joined<Tick, Tick>) -> (Vec<u32>, String) {
    let pairs: Vec<_> = window
        .pairs()
        .map(|(left, right)| (left.n, right.n))
        .collect();
    (
        window.iter().map(|(left, _)| left.n).collect(),
        format!("{pairs:?}"),
    )
}

simulated_flow!(records(WindowBatch<Tick>) [], of_batch);
simulated_flow!(keyed_records(WindowBatch<Tick, String>) [key = key], of_batch);
simulated_flow!(folded(Folded<Members>) [], |fold| (fold.value().clone(), String::new()));
simulated_flow!(keyed_folded(Folded<Members, String>) [key = key], |fold| (fold.value().clone(), String::new()));
simulated_flow!(aligned(Aligned<(Tick, Tick)>) [inputs = [first("ticks"), second("tocks")]], of_aligned);
simulated_flow!(keyed_aligned(Aligned<(Tick, Tick), String>) [key = key, inputs = [first("ticks"), second("tocks")]], of_aligned);
simulated_flow!(
    joined(Joined<Tick, Tick>) [
        on = key, before = "0s", after = "1s", max_matches = 9_999, max_held = 999, max_held_bytes = "1MiB",
        inputs = [left("ticks"), right("tocks")]
    ],
    of_joined
);

pub fn subscribe(host: Host, declared: Declared, node: &Node) -> Host {
    let change = move |trigger: &mut _| declared.apply(trigger);
    let side_output = Diverted(node.clone());
    let host = match (declared.keyed, declared.folded) {
        _ if declared.layout == Layout::Joined => host.subscribe(vary(joined, change), side_output),
        (false, _) if declared.layout == Layout::Aligned => {
            host.subscribe(vary(aligned, change), side_output)
        }
        (true, _) if declared.layout == Layout::Aligned => {
            host.subscribe(vary(keyed_aligned, change), side_output)
        }
        (false, false) => host.subscribe(vary(records, change), side_output),
        (true, false) => host.subscribe(vary(keyed_records, change), side_output),
        (false, true) => host.subscribe(vary(folded, change), side_output),
        (true, true) => host.subscribe(vary(keyed_folded, change), side_output),
    };
    host.provide(Reserve(node.clone()))
        .provide(Release(node.clone()))
        .provide(Count(node.clone()))
        .provide(Persist(node.clone()))
}
