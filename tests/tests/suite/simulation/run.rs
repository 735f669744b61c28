//! Runs one seed with faults and without, and compares what the world saw.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use flowx_engine::windowing::Checkpoint;
use flowx_hosting::testkit::Memory;
use flowx_hosting::{Config, Host, Job};
use flowx_journal::store::State;
use tokio::time::{Instant, sleep, timeout};

use super::scenario::{Input, NOW, Scenario, tuning};
use super::store::{Advances, SimulatedStore, Tables};
use super::surroundings::Streams;
use super::workload::subscribe;
use super::world::{Defect, Node, World};
use crate::support::at;

/// After this much virtual time the faults stop, and the run must end.
const STORM: Duration = Duration::from_secs(60);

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

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
}

/// Gives the first line in which the facts of the two runs differ.
pub fn compare(calm: &[String], stormy: &[String]) -> Result<(), String> {
    let mut lines = (0..=calm.len()).map(|line| (calm.get(line), stormy.get(line)));
    match lines.find(|(calm, stormy)| calm != stormy) {
        Some((calm, stormy)) => Err(format!(
            "without faults: {calm:?}\nwith faults:    {stormy:?}"
        )),
        None => Ok(()),
    }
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
        subscribe(Host::builder(config), scenario.declared, node)
    };
    let producer = produce(scenario, &streams, is_stormy);
    operate(&observer, weather, host, producer, || {
        lose_events(&mut observer.world())
    })
    .await?;
    outcome(&observer, scenario)
}

#[derive(Clone, Copy)]
pub struct Weather {
    pub is_stormy: bool,
    /// Whether the journal goes back to backups, and streams of events lose their ends.
    pub servers_forget: bool,
    /// How many the hosts have. No backup is taken before the journal has them all.
    pub subscriptions: usize,
}

/// Runs three nodes beside the producer, and kills, freezes and replaces them, until one has come to its end.
pub async fn operate(
    observer: &Node,
    Weather {
        is_stormy,
        servers_forget,
        subscriptions,
    }: Weather,
    host: impl Fn(&Node, Config) -> Host,
    producer: impl Future<Output = ()>,
    lose_events: impl Fn(),
) -> Result<(), String> {
    let began = Instant::now();
    let start = async || {
        let node = observer.another();
        let config = tuning(&mut node.world().rng);
        // Only an event that the journal still has can be sent again.
        let config = if servers_forget {
            config.retention(100 * STORM)
        } else {
            config
        };
        let config = config.simulated(Arc::new(SimulatedStore(node.clone())), (at(NOW), began));
        (host(&node, config).start().await.unwrap(), node)
    };
    let operate = async {
        let mut nodes: [(Job, Node); 3] = [start().await, start().await, start().await];
        let mut backup = None;
        loop {
            let (pause, victim, fate) = {
                let rng = &mut observer.world().rng;
                (
                    Duration::from_millis(rng.u64(..1_200)),
                    rng.usize(..3),
                    rng.u8(..if servers_forget { 8 } else { 4 }),
                )
            };
            tokio::select! {
                biased;
                ended = nodes[0].0.wait() => return ended,
                ended = nodes[1].0.wait() => return ended,
                ended = nodes[2].0.wait() => return ended,
                () = sleep(pause) => {}
            }
            let (job, node) = &nodes[victim];
            match fate {
                _ if !is_stormy || began.elapsed() > STORM => observer.world().fault_rate = 0,
                0 => node.freeze(pause),
                1 => nodes[victim] = job.shutdown().await.map(|()| start())?.await,
                4..7 => back_up_or_restore(&mut observer.world(), &mut backup, subscriptions),
                7 => lose_events(),
                _ => {
                    node.kill();
                    nodes[victim] = start().await;
                }
            }
        }
    };
    let both = futures_util::future::join(producer, operate);
    timeout(10 * STORM, both)
        .await
        .map_err(|_| "the run never ends")?
        .1
        .map_err(|error| error.to_string())?;
    // A server may have forgotten something just as the last node ended. The next start must mend that.
    if servers_forget {
        observer.world().fault_rate = 0;
        let (last, _) = start().await;
        timeout(STORM, last.wait())
            .await
            .map_err(|_| "the last run never ends")?
            .map_err(|error| error.to_string())?;
    }
    Ok(())
}

fn back_up_or_restore(world: &mut World, backup: &mut Option<Tables>, subscriptions: usize) {
    match backup.take() {
        Some(mut tables) => {
            tables.advances = std::mem::take(&mut world.tables.advances);
            world.tables = tables;
            world.restores += 1;
        }
        None => {
            *backup =
                Some(world.tables.clone()).filter(|tables| tables.deploys.len() == subscriptions)
        }
    }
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
