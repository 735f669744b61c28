//! A Redis Cluster for a test.

use std::collections::HashMap;
use std::sync::Mutex;

use redis::FromRedisValue;

use super::RedisProcess;
use crate::{Proxy, eventually};

const SHARDS: usize = 3;
const SLOTS_EACH: usize = 5_462;

/// Three shards, numbered from 0, with or without a replica each.
pub struct TestCluster {
    /// The first primaries, and then their replicas.
    nodes: Vec<RedisProcess>,
    /// The node that leads each shard now.
    leaders: Mutex<[usize; SHARDS]>,
    /// The shard of each slot that has migrated.
    moved: Mutex<HashMap<usize, usize>>,
}

fn id(node: &RedisProcess) -> String {
    node.call(&["CLUSTER", "MYID"])
}

impl TestCluster {
    /// Three primaries.
    pub fn start() -> Self {
        Self::configured(false, &[])
    }

    /// Three primaries, each with a replica.
    pub fn with_replicas() -> Self {
        Self::configured(true, &[])
    }

    /// A cluster whose nodes have these further lines of [configuration](RedisProcess::start).
    pub fn configured(has_replicas: bool, lines: &[&str]) -> Self {
        let own = [
            "cluster-enabled yes",
            "cluster-port {port}",
            "repl-diskless-sync-delay 0",
        ];
        let lines = [&own, lines].concat();
        let count = if has_replicas { 2 * SHARDS } else { SHARDS };
        let nodes: Vec<_> = (0..count).map(|_| RedisProcess::start(&lines)).collect();
        for (index, node) in nodes.iter().enumerate() {
            node.call::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(count - index).to_string()]);
            if index < SHARDS {
                let first = index * SLOTS_EACH;
                let last = ((index + 1) * SLOTS_EACH).min(16_384) - 1;
                node.call::<()>(&[
                    "CLUSTER",
                    "ADDSLOTSRANGE",
                    &first.to_string(),
                    &last.to_string(),
                ]);
            }
            for earlier in &nodes[..index] {
                let port = node.port().to_string();
                let bus = node.second_port().to_string();
                earlier.call::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]);
            }
        }
        for node in &nodes {
            eventually("the cluster forms", || {
                let info: String = node.call(&["CLUSTER", "INFO"]);
                let known: String = node.call(&["CLUSTER", "NODES"]);
                let knows_all = known.lines().count() == count && !known.contains("handshake");
                (info.contains("cluster_state:ok") && knows_all).then_some(())
            });
        }
        for (primary, replica) in nodes.iter().zip(&nodes[SHARDS..]) {
            replica.call::<()>(&["CLUSTER", "REPLICATE", &id(primary)]);
        }
        nodes
            .iter()
            .zip(&nodes[SHARDS..])
            .for_each(|(primary, replica)| replica.catch_up_with(primary));
        Self {
            nodes,
            leaders: Mutex::new([0, 1, 2]),
            moved: Mutex::default(),
        }
    }

    /// The URL of shard 0's first primary.
    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// A URL by which a client reaches every node through a proxy of its own, and those proxies:
    /// one for each shard's first primary, and then one for each replica.
    pub fn proxied(&self) -> (String, Vec<Proxy>) {
        let proxies: Vec<Proxy> = self
            .nodes
            .iter()
            .map(|node| Proxy::to(&node.url()))
            .collect();
        let map = |(node, proxy): (&RedisProcess, &Proxy)| {
            format!("map={}={}", node.address(), super::address_in(&proxy.url()))
        };
        let seeds: Vec<String> = self.nodes.iter().map(RedisProcess::address).collect();
        let maps: Vec<String> = self.nodes.iter().zip(&proxies).map(map).collect();
        (
            format!("redis://{}?{}", seeds.join(","), maps.join("&")),
            proxies,
        )
    }

    /// The node that leads a shard now.
    pub fn primary(&self, shard: usize) -> &RedisProcess {
        &self.nodes[self.leaders.lock().unwrap()[shard]]
    }

    /// The nodes that lead the shards now.
    pub fn primaries(&self) -> impl Iterator<Item = &RedisProcess> {
        (0..SHARDS).map(|shard| self.primary(shard))
    }

    /// The node that began as a shard's replica.
    pub fn replica(&self, shard: usize) -> &RedisProcess {
        &self.nodes[SHARDS + shard]
    }

    fn slot(&self, key: &str) -> usize {
        self.primary(0).call(&["CLUSTER", "KEYSLOT", key])
    }

    /// The shard that has a key's slot.
    pub fn shard_of(&self, key: &str) -> usize {
        let slot = self.slot(key);
        self.moved
            .lock()
            .unwrap()
            .get(&slot)
            .copied()
            .unwrap_or(slot / SLOTS_EACH)
    }

    /// Runs one command on the shard that has this key.
    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, key: &str, words: &[&str]) -> T {
        self.primary(self.shard_of(key)).call(words)
    }

    /// Closes every client's connections to the primaries.
    pub fn drop_clients(&self) {
        self.primaries()
            .for_each(|node| node.call(&["CLIENT", "KILL", "TYPE", "normal"]));
    }

    /// Moves a key's slot to the next shard.
    pub fn migrate(&self, key: &str) {
        self.begin_migration(key);
        self.move_keys(key);
        self.finish_migration(key);
    }

    /// The slot, and the nodes that it migrates from and to.
    fn migration(&self, key: &str) -> (String, &RedisProcess, &RedisProcess) {
        let shard = self.shard_of(key);
        (
            self.slot(key).to_string(),
            self.primary(shard),
            self.primary((shard + 1) % SHARDS),
        )
    }

    /// Marks a key's slot as migrating to the next shard.
    pub fn begin_migration(&self, key: &str) {
        let (slot, old, new) = self.migration(key);
        new.call::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(old)]);
        old.call::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(new)]);
    }

    /// Moves the keys of a migrating slot, after which clients are sent on by `ASK`.
    pub fn move_keys(&self, key: &str) {
        let (slot, old, new) = self.migration(key);
        for key in old.call::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "1000"]) {
            old.call::<()>(&[
                "MIGRATE",
                "127.0.0.1",
                &new.port().to_string(),
                &key,
                "0",
                "30000",
            ]);
        }
    }

    /// Gives a migrating slot to its new shard, after which clients are sent on by `MOVED`.
    pub fn finish_migration(&self, key: &str) {
        let (slot, _, new) = self.migration(key);
        let shard = self.shard_of(key) + 1;
        for node in (shard..shard + SHARDS).map(|shard| self.primary(shard % SHARDS)) {
            node.call::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &id(new)]);
        }
        self.moved
            .lock()
            .unwrap()
            .insert(slot.parse().unwrap(), shard % SHARDS);
        // Until all know the new owner's epoch, the slot's next migration could lose to this one.
        let epoch = |node: &RedisProcess, field: &str| {
            let info: String = node.call(&["CLUSTER", "INFO"]);
            info.lines()
                .find_map(|line| line.strip_prefix(field)?.parse::<u64>().ok())
        };
        let claimed = epoch(new, "cluster_my_epoch:");
        eventually("the shards hear of it", || {
            self.primaries()
                .all(|node| epoch(node, "cluster_current_epoch:") >= claimed)
                .then_some(())
        });
    }

    /// Makes a shard's replica its primary at once, with whatever it has. The old primary may be dead.
    pub fn promote(&self, shard: usize) {
        self.replica(shard)
            .call::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
        self.leaders.lock().unwrap()[shard] = SHARDS + shard;
    }
}
