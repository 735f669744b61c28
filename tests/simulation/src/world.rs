//! Everything outside the nodes, and the faults that come between it and them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use flowx::{EventTime, Reason};
use tokio::time::{Instant, sleep, sleep_until};

use crate::sink::Destination;
use crate::store::Tables;

/// A defect planted on purpose, to show that the simulation would notice it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Defect {
    NoFence,
    NoWitness,
    DeniesLostEvents,
    IgnoresOpenWindows,
    SkipsFailedSideOutput,
    VouchesForLostCommits,
    ForgetsClosedIds,
    ForgetsBundles,
    DeniesCommittedEpochs,
}

pub struct World {
    pub rng: Rng,
    /// In thousandths, for each call.
    pub fault_rate: u32,
    pub defect: Option<Defect>,
    pub began: Instant,
    /// A digest of every call and its time.
    pub trace: DefaultHasher,
    pub tables: Tables,
    /// How many windows must finish in one commit for the journal to bundle them.
    pub bundles_from: usize,
    /// How often the journal has gone back to a backup.
    pub restores: u32,
    /// The stream of events: each entry's id and payload. Ids are never used again.
    pub published: Vec<(u64, String)>,
    pub last_published: u64,
    /// How often that stream has lost its end.
    pub promotions: u32,
    pub destination: Destination,
    pub rejected: BTreeMap<String, BTreeSet<Reason>>,
    /// What an outside service was told under each idempotency key, and at what journaled time.
    pub outside: BTreeMap<String, BTreeSet<(String, EventTime)>>,
}

#[derive(Default)]
struct Health {
    is_dead: bool,
    frozen_until: Option<Instant>,
}

/// One process's way to the world.
#[derive(Clone)]
pub struct Node {
    world: Arc<Mutex<World>>,
    health: Arc<Mutex<Health>>,
}

#[derive(Debug)]
pub struct Failed;

impl Node {
    pub fn in_new_world(seed: u64, fault_rate: u32, defect: Option<Defect>) -> Self {
        let world = World {
            rng: Rng::with_seed(!seed),
            fault_rate,
            defect,
            began: Instant::now(),
            trace: Default::default(),
            tables: Default::default(),
            bundles_from: 8,
            restores: 0,
            published: Vec::new(),
            last_published: 0,
            promotions: 0,
            destination: Default::default(),
            rejected: Default::default(),
            outside: Default::default(),
        };
        Self {
            world: Arc::new(Mutex::new(world)),
            health: Arc::default(),
        }
    }

    pub fn another(&self) -> Self {
        Self {
            world: self.world.clone(),
            health: Arc::default(),
        }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn kill(&self) {
        self.health.lock().unwrap().is_dead = true;
    }

    pub fn freeze(&self, duration: Duration) {
        self.health.lock().unwrap().frozen_until = Some(Instant::now() + duration);
    }

    /// Makes a call. The request or its reply may be slow, lost or hung, and the node may freeze around it.
    pub async fn call<T>(
        &self,
        name: &str,
        act: impl FnOnce(&mut World) -> T,
    ) -> Result<T, Failed> {
        self.cross(name).await?;
        let reply = act(&mut self.world());
        self.cross(name).await.map(|()| reply)
    }

    pub async fn cross(&self, name: &str) -> Result<(), Failed> {
        let (latency, fault) = {
            let world = &mut *self.world();
            (name, world.began.elapsed()).hash(&mut world.trace);
            (
                world.rng.u64(..3),
                (world.rng.u32(..1_000) < world.fault_rate).then(|| world.rng.u8(..8)),
            )
        };
        if latency > 0 {
            sleep(Duration::from_millis(latency)).await;
        }
        match fault {
            Some(0) => sleep(Duration::from_millis(1_500)).await,
            Some(1) => self.freeze(Duration::from_millis(900)),
            _ => {}
        }
        while let Some(thaw) = self.thaw() {
            sleep_until(thaw).await;
        }
        if self.health.lock().unwrap().is_dead {
            std::future::pending::<()>().await;
        }
        if fault.is_none_or(|kind| kind == 1) {
            Ok(())
        } else {
            Err(Failed)
        }
    }

    fn thaw(&self) -> Option<Instant> {
        self.health
            .lock()
            .unwrap()
            .frozen_until
            .filter(|thaw| *thaw > Instant::now())
    }

    pub fn trace(&self) -> u64 {
        self.world().trace.finish()
    }
}
