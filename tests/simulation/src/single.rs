//! Runs one flow with faults and without, and compares what the world saw.

use std::collections::BTreeSet;

use flowx_engine::windowing::Checkpoint;
use flowx_hosting::testkit::Memory;
use flowx_hosting::{Config, Host};
use flowx_journal::store::State;
use tokio::time::sleep;

use crate::fleet::{Weather, compare, operate, runtime};
use crate::scenario::{Input, Scenario};
use crate::sink::Outlet;
use crate::store::Advances;
use crate::surroundings::Streams;
use crate::workload::subscribe;
use crate::world::{Defect, Node, World};

struct Outcome {
    /// Everything that must not depend on faults, one fact to a line, sorted.
    facts: Vec<String>,
    advances: Advances,
    trace: u64,
}

/// Returns a digest of every call made, or the first difference from a run without faults.
pub fn simulate(seed: u64, defect: Option<Defect>) -> Result<u64, String> {
    let scenario = Scenario::of(seed);
    // The engine draws its jitter from this thread's generator.
    fastrand::seed(seed);

    let stormy = runtime().block_on(async {
        run(
            &scenario,
            Node::in_new_world(seed, [2, 10, 30][seed as usize % 3], defect),
            true,
        )
        .await
    })?;
    let calm = runtime().block_on(async {
        let node = Node::in_new_world(seed, 0, None);
        // Silence is timing, so the calm run is given the advances that the stormy one recorded.
        node.world().tables.preset = stormy.advances;
        run(&scenario, node, false).await
    })?;
    assert!(calm.facts.len() > 3, "seed {seed} does next to nothing");
    compare(&calm.facts, &stormy.facts).map(|()| stormy.trace)
}

async fn produce(scenario: &Scenario, streams: &Memory, pauses: bool) {
    for (stream, input) in &scenario.inputs {
        match input {
            Input::Entry(field, value) => streams.push(stream, field, value),
            Input::Watermark(watermark) => streams.push_watermark(stream, *watermark),
            Input::Pause(pause) if pauses => sleep(*pause).await,
            Input::Pause(_) => {}
            Input::End => streams.end(stream),
        }
    }
}

async fn run(scenario: &Scenario, observer: Node, is_stormy: bool) -> Result<Outcome, String> {
    let streams = Memory::default();
    let weather = Weather {
        is_stormy,
        servers_forget: scenario.servers_forget,
        subscriptions: 1,
    };
    let host = |node: &Node, config: Config| {
        let config = config.streams(Streams(node.clone(), streams.clone()));
        let config = config.sink("out", Outlet(node.clone(), scenario.sink));
        subscribe(Host::builder(config), scenario.declared, node)
    };
    let producer = produce(scenario, &streams, is_stormy);
    operate(&observer, weather, host, producer, || {
        lose_events(&mut observer.world())
    })
    .await?;
    outcome(&observer, scenario)
}

fn lose_events(world: &mut World) {
    let kept = world.rng.usize(..=world.published.len());
    world.published.truncate(kept);
    world.promotions += 1;
}

fn outcome(observer: &Node, scenario: &Scenario) -> Result<Outcome, String> {
    let trace = observer.trace();
    let world = observer.world();
    let tables = &world.tables;
    let mut seen = BTreeSet::new();
    let relayed = world.published.iter().map(|(_, payload)| payload.clone());
    let relayed: Vec<String> = relayed
        .filter(|payload| seen.insert(payload.clone()))
        .collect();
    for share in tables.shares.keys().filter(|_| !scenario.servers_forget) {
        let own: Vec<&String> = tables
            .events
            .iter()
            .filter(|(of, _)| *of == share.number)
            .map(|(_, event)| event)
            .collect();
        if !relayed
            .iter()
            .filter(|payload| own.contains(payload))
            .eq(own.iter().copied())
        {
            return Err("a share's events were not all relayed, or not in commit order".into());
        }
    }
    let mut facts: Vec<String> = tables.rows.iter().cloned().chain(relayed).collect();
    facts.push(format!("{} partials are left", tables.partials.len()));
    facts.extend(
        world
            .rejected
            .iter()
            .map(|rejected| format!("rejected {rejected:?}")),
    );
    // An attempt that saw another time or drew another id would make a second line for its key.
    for (key, told) in &world.outside {
        let mut lines: Vec<_> = told
            .iter()
            .map(|(what, _)| format!("outside {key} {what}"))
            .collect();
        // A journal that has lost a step's first attempt has lost its time too.
        if scenario.servers_forget {
            lines.dedup();
        }
        facts.extend(lines);
    }
    let mut shipped = Vec::from_iter(world.destination.rows()?);
    // Where the journal loses commits, their rows are sent again.
    if scenario.servers_forget {
        shipped.sort();
        shipped.dedup();
    }
    facts.extend(shipped.iter().map(|row| format!("shipped {row}")));
    let refused = tables.sinks.refused.iter();
    facts.extend(refused.map(|row| format!("refused {row}")));
    let unfinished = tables
        .instances
        .iter()
        .filter(|(_, row)| row.stored.state != State::Finished);
    facts.extend(unfinished.map(|(id, row)| {
        format!(
            "{:?} {id} {:?} {:?}",
            row.stored.state, row.stored.error, row.stored.input
        )
    }));
    for Checkpoint {
        lanes,
        released,
        joined,
    } in tables
        .shares
        .values()
        .filter_map(|row| row.checkpoint.as_ref())
    {
        facts.push(format!(
            "checkpoint {:?} {released:?} {joined:?}",
            lanes.iter().map(|lane| &lane.mark).collect::<Vec<_>>()
        ));
    }
    facts.sort();
    Ok(Outcome {
        facts,
        advances: tables.advances.clone(),
        trace,
    })
}
