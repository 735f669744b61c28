//! Runs one seed with faults and without, and compares what the world saw.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use flowx::__private::Checkpoint;
use flowx::{Cursor, EntryId};
use flowx_hosting::__private::State;
use flowx_hosting::testkit::Memory;
use flowx_hosting::{Host, Job};
use tokio::time::{Instant, sleep, timeout};

use super::scenario::{Input, Scenario, tuning};
use super::store::SimulatedStore;
use super::surroundings::Streams;
use super::workload::{EVENTS, subscribe};
use super::world::{Defect, Node};
use crate::support::at;

/// After this much virtual time the faults stop, and the run must end.
const STORM: Duration = Duration::from_secs(60);

struct Outcome {
    /// Everything that must not depend on faults, one fact to a line, sorted.
    facts: Vec<String>,
    advances: Vec<(EntryId, i64)>,
    trace: u64,
}

/// Returns a digest of every call made, or the first difference from a run without faults.
pub fn simulate(seed: u64, defect: Option<Defect>) -> Result<u64, String> {
    let scenario = Scenario::of(seed);
    let runtime =
        || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let stormy = runtime().block_on(async {
        run(&scenario, Node::in_new_world(seed, [2, 10, 30][seed as usize % 3], defect), true).await
    })?;
    let calm = runtime().block_on(async {
        let node = Node::in_new_world(seed, 0, None);
        // Silence is timing, so the calm run is given the advances that the stormy one recorded.
        let preset = Checkpoint { advances: stormy.advances, ..Checkpoint::at(Cursor::default()) };
        node.world().tables.preset = scenario.declared.idles.then_some(preset);
        run(&scenario, node, false).await
    })?;
    assert!(calm.facts.len() > 3, "seed {seed} does next to nothing");
    match (0..=calm.facts.len())
        .map(|line| (calm.facts.get(line), stormy.facts.get(line)))
        .find(|(calm, stormy)| calm != stormy)
    {
        Some((calm, stormy)) => Err(format!("without faults: {calm:?}\nwith faults:    {stormy:?}")),
        None => Ok(stormy.trace),
    }
}

async fn produce(scenario: &Scenario, streams: &Memory, pauses: bool) {
    for input in &scenario.inputs {
        match input {
            Input::Entry(field, value) => streams.push("ticks", field, value),
            Input::Watermark(watermark) => streams.push_watermark("ticks", *watermark),
            Input::Pause(pause) if pauses => sleep(*pause).await,
            Input::Pause(_) => {}
        }
    }
    streams.end("ticks");
}

async fn run(scenario: &Scenario, observer: Node, is_stormy: bool) -> Result<Outcome, String> {
    let (streams, began) = (Memory::default(), Instant::now());
    let start = async || {
        let node = observer.another();
        let config = tuning(&mut node.world().rng).streams(Streams(node.clone(), streams.clone()));
        let config = config.simulated(Arc::new(SimulatedStore(node.clone())), (at(0), began));
        (subscribe(Host::builder(config), scenario.declared, &node).start().await.unwrap(), node)
    };
    let operate = async {
        let mut nodes: [(Job, Node); 2] = [start().await, start().await];
        loop {
            let (pause, victim, fate) = {
                let rng = &mut observer.world().rng;
                (Duration::from_millis(rng.u64(..1_200)), rng.usize(..2), rng.u8(..4))
            };
            tokio::select! {
                biased;
                ended = nodes[0].0.wait() => return ended,
                ended = nodes[1].0.wait() => return ended,
                () = sleep(pause) => {}
            }
            let (job, node) = &nodes[victim];
            match fate {
                _ if !is_stormy || began.elapsed() > STORM => observer.world().fault_rate = 0,
                0 => node.freeze(pause),
                1 => nodes[victim] = job.shutdown().await.map(|()| start())?.await,
                _ => {
                    node.kill();
                    nodes[victim] = start().await;
                }
            }
        }
    };
    let both = futures_util::future::join(produce(scenario, &streams, is_stormy), operate);
    timeout(10 * STORM, both)
        .await
        .map_err(|_| "the run never ends")?
        .1
        .map_err(|error| error.to_string())?;
    outcome(&observer, &streams)
}

fn outcome(observer: &Node, streams: &Memory) -> Result<Outcome, String> {
    let (trace, world) = (observer.trace(), observer.world());
    let (tables, mut seen) = (&world.tables, BTreeSet::new());
    let relayed = streams.values(EVENTS).into_iter().map(|payload| String::from_utf8(payload).unwrap());
    if !relayed.filter(|payload| seen.insert(payload.clone())).eq(tables.events.iter().cloned()) {
        return Err("the events were not all relayed, or not in commit order".into());
    }
    let mut facts: Vec<String> = tables.rows.iter().chain(&tables.events).cloned().collect();
    facts.extend(world.rejected.iter().map(|rejected| format!("rejected {rejected:?}")));
    // An attempt that saw another time or drew another id would make a second line for its key.
    facts.extend(
        world
            .outside
            .iter()
            .flat_map(|(key, told)| told.iter().map(move |(what, _)| format!("outside {key} {what}"))),
    );
    let unfinished = tables.instances.iter().filter(|(_, row)| row.stored.state != State::Finished);
    facts.extend(unfinished.map(|(id, row)| {
        format!("{:?} {id} {:?} {:?}", row.stored.state, row.stored.error, row.stored.input)
    }));
    facts.extend(
        tables.subscriptions[0]
            .checkpoint
            .iter()
            .map(|checkpoint| format!("checkpoint {:?}", checkpoint.mark)),
    );
    facts.sort();
    Ok(Outcome { facts, advances: tables.advances.iter().copied().collect(), trace })
}
