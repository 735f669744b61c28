//! Which server has each key, kept current by a task on the reader's thread.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use redis::Pipeline;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::dialer::{Dialer, Role};
use super::discovery::{Discovery, Layout};
use super::link::Redirect;
use super::node::Node;
use super::slots::LAST_SLOT;
use flowx_connect::SourceError;

/// How often a cluster or the sentinels are asked when nothing fails, and how often at most.
const USUAL_PAUSE: Duration = Duration::from_secs(1);
const LEAST_PAUSE: Duration = Duration::from_millis(100);
/// How long the sentinels' word holds. A primary that they cannot confirm may have been replaced.
const ELECTION_HOLDS: Duration = Duration::from_secs(5);
/// How many redirections one request follows.
const MAX_HOPS: u32 = 8;

pub(super) struct Topology {
    pub dialer: Arc<Dialer>,
    state: Mutex<State>,
    /// How the latest discovery went.
    outcome: watch::Sender<Result<(), SourceError>>,
}

#[derive(Default)]
struct State {
    nodes: HashMap<Address, Arc<Node>>,
    /// Each range of slots by its last, with its first.
    ranges: BTreeMap<u16, (u16, Arc<Node>)>,
    /// What redirections have said since the last discovery.
    moved: HashMap<u16, Arc<Node>>,
    visited: HashSet<Address>,
    expires: Option<Instant>,
}

/// Where one request goes.
#[derive(Clone)]
pub(super) struct Route {
    pub node: Arc<Node>,
    /// The node is importing the slot, and serves only a request that begins with `ASKING`.
    pub is_asking: bool,
    hops: u32,
}

impl Route {
    /// The start of a request.
    pub fn pipeline(&self) -> Pipeline {
        let mut commands = Pipeline::new();
        if self.is_asking {
            commands.cmd("ASKING");
        }
        commands
    }
}

impl State {
    fn node(&mut self, dialer: &Arc<Dialer>, address: &Address, is_shard: bool) -> Arc<Node> {
        let known = self
            .nodes
            .get(address)
            .filter(|node| !node.is_retired())
            .cloned();
        known.unwrap_or_else(|| {
            let node = Node::start(dialer, address.clone(), is_shard);
            self.nodes.insert(address.clone(), node.clone());
            node
        })
    }

    fn owner(&self, slot: u16) -> Option<Arc<Node>> {
        let listed = || {
            self.ranges
                .range(slot..)
                .next()
                .filter(|(_, (first, _))| *first <= slot)
        };
        let node = self
            .moved
            .get(&slot)
            .or_else(|| listed().map(|(_, (_, node))| node))?;
        (!node.is_retired() && self.expires.is_none_or(|expires| Instant::now() < expires))
            .then(|| node.clone())
    }
}

impl Topology {
    pub fn start(dialer: Dialer) -> Arc<Self> {
        let topology = Arc::new(Self {
            dialer: Arc::new(dialer),
            state: Mutex::default(),
            outcome: watch::Sender::new(Ok(())),
        });
        topology
            .dialer
            .runtime
            .spawn(topology.clone().keep_current());
        topology
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn route(&self, slot: u16) -> Result<Route, SourceError> {
        let mut owner = self.state().owner(slot);
        if owner.is_none() {
            self.rediscover().await?;
            owner = self.state().owner(slot);
        }
        owner
            .map(|node| Route {
                node,
                is_asking: false,
                hops: 0,
            })
            .ok_or_else(|| self.outage("no primary has the key"))
    }

    /// Where to send a request that `from` has redirected.
    pub async fn follow(
        &self,
        slot: u16,
        from: &Route,
        to: &Redirect,
    ) -> Result<Route, SourceError> {
        if !from.node.is_shard {
            let origin = &self.dialer.origin;
            return Err(SourceError::unusable(format_args!(
                "{origin}: the server has joined a cluster; restart"
            )));
        } else if from.hops == MAX_HOPS {
            return Err(self.outage("the cluster's nodes disagree about which of them has the key"));
        } else if from.hops >= 2 {
            // The nodes hear of a slot's new owner one after another.
            sleep(Duration::from_millis(1 << from.hops)).await;
        }
        let address = from.node.address.announced(&to.host, to.port);
        let mut state = self.state();
        let node = state.node(&self.dialer, &address, true);
        state.visited.insert(address);
        if !to.is_ask {
            state.moved.insert(slot, node.clone());
            self.dialer.doubt.notify_one();
        }
        Ok(Route {
            node,
            is_asking: to.is_ask,
            hops: from.hops + 1,
        })
    }

    /// Passes on a loss only from a server that still has the last word on the key.
    pub async fn confirm(&self, slot: u16, route: &Route, loss: SourceError) -> SourceError {
        if route.is_asking {
            return self.outage("the stream cannot be checked while its slot migrates");
        } else if self.dialer.settings.sentinel.is_none() {
            // A node of a cluster redirects what is not its own.
            return loss;
        }
        match self.rediscover().await.map(|()| self.state().owner(slot)) {
            Ok(Some(owner)) if Arc::ptr_eq(&owner, &route.node) => loss,
            Ok(_) => self.outage("the primary has changed"),
            Err(error) => error,
        }
    }

    pub fn outage(&self, why: &str) -> SourceError {
        SourceError::unavailable(format_args!("{}: {why}", self.dialer.origin))
    }

    async fn rediscover(&self) -> Result<(), SourceError> {
        let mut outcome = self.outcome.subscribe();
        self.dialer.doubt.notify_one();
        outcome.changed().await.map_err(SourceError::unavailable)?;
        outcome.borrow().clone()
    }

    async fn keep_current(self: Arc<Self>) {
        let mut discovery = Discovery::new(self.dialer.clone());
        let mut stands_alone = false;
        self.dialer.doubt.notified().await;
        while !stands_alone {
            let found = discovery.run().await;
            stands_alone = matches!(found, Ok(Layout::Standalone(_)));
            let elected = found.as_ref().ok().and_then(|layout| self.adopt(layout));
            drop(self.outcome.send_replace(found.map(drop)));
            if let Some(elected) = elected {
                retire_if_demoted(&elected).await;
            }
            sleep(LEAST_PAUSE).await;
            drop(timeout(USUAL_PAUSE, self.dialer.doubt.notified()).await);
        }
        // A lone server stays what it is. Whoever asked just as it was found still needs an answer.
        loop {
            drop(self.outcome.send_replace(Ok(())));
            self.dialer.doubt.notified().await;
        }
    }

    /// Gives the primary, if sentinels have named it.
    fn adopt(&self, layout: &Layout) -> Option<Arc<Node>> {
        let mut state = self.state();
        let dialer = &self.dialer;
        state.ranges = match layout {
            Layout::Standalone(address) | Layout::Elected(address) => {
                [(LAST_SLOT, (0, state.node(dialer, address, false)))].into()
            }
            Layout::Cluster(shards) => shards
                .iter()
                .map(|shard| {
                    (
                        *shard.slots.end(),
                        (
                            *shard.slots.start(),
                            state.node(dialer, &shard.primary, true),
                        ),
                    )
                })
                .collect(),
        };
        state.moved.clear();
        // A node that imports its first slot is in no range yet.
        let mut in_use = std::mem::take(&mut state.visited);
        in_use.extend(state.ranges.values().map(|(_, node)| node.address.clone()));
        state
            .nodes
            .extract_if(|address, _| !in_use.contains(address))
            .for_each(|(_, node)| node.retire());
        state.expires =
            matches!(layout, Layout::Elected(_)).then(|| Instant::now() + ELECTION_HOLDS);
        state.expires.and_then(|_| state.owner(0))
    }
}

/// A primary that is made a replica by hand keeps its connections, and goes on serving reads.
async fn retire_if_demoted(node: &Arc<Node>) {
    if let Ok(Ok(Ok(replies))) =
        timeout(USUAL_PAUSE, node.call(Role::ask(&mut redis::pipe()))).await
        && let Ok(Role::Replica) = Role::answer(&replies)
    {
        node.retire();
    }
}
