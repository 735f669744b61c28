//! Runs three nodes on virtual time, and treats them as badly as an operator's worst day would.

use std::sync::Arc;
use std::time::Duration;

use flowx_hosting::{Config, Host, Job};
use tokio::time::{Instant, sleep, timeout};

use crate::scenario::{NOW, tuning};
use crate::store::{SimulatedStore, Tables};
use crate::ticks::at;
use crate::world::{Node, World};

/// After this much virtual time the faults stop, and the run must end.
const STORM: Duration = Duration::from_secs(60);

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
    // Few simulated commits have as many windows as the real journal asks for.
    observer.world().bundles_from = 2;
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
