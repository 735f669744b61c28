//! Three nodes on a cluster are cut off from each server in turn, and give the results of one node without faults.

use std::time::Duration;

use flowx_tests::{Line, Proxy, TestCluster, TestPostgres, eventually};
use realtime_stream::fleet::PARTITIONS;
use realtime_stream::storage::TABLES;
use realtime_stream::telemetry::STREAM;

use crate::process::{Node, on_servers};

const NAMES: [&str; 3] = ["a", "b", "c"];
/// A node's lines are those to the three shards, and then this one.
const POSTGRES: usize = 3;
const PER_MINUTE: usize = 6;
const CONSUME: [&str; 3] = ["consume", "--flow", "fleet"];

struct Fleet {
    nodes: Vec<Node>,
    lines: Vec<Vec<Proxy>>,
    cluster: TestCluster,
    postgres: TestPostgres,
    /// Each partition's key, and a connection to its shard.
    partitions: Vec<(String, redis::Connection)>,
    minutes: usize,
}

impl Fleet {
    fn start() -> Self {
        // Several fleets would use up the connections of a shared server.
        let cluster = TestCluster::start();
        let postgres = TestPostgres::private();
        postgres.sql(TABLES);
        let node = |name| {
            let (redis, mut lines) = cluster.proxied();
            let journal = Proxy::to(&postgres.url());
            let node = Node::run(name, on_servers(&redis, &journal.url()).args(CONSUME));
            lines.push(journal);
            (node, lines)
        };
        let partition = |number| {
            let key = format!("{STREAM}.{number}");
            let shard = redis::Client::open(cluster.primary(cluster.shard_of(&key)).url()).unwrap();
            (key, shard.get_connection().unwrap())
        };
        let (nodes, lines) = NAMES.map(node).into_iter().unzip();
        let partitions = (0..PARTITIONS).map(partition).collect();
        Self {
            nodes,
            lines,
            cluster,
            postgres,
            partitions,
            minutes: 0,
        }
    }

    /// Gives each partition a minute of readings, and then a late one and a malformed one.
    fn publish(&mut self) {
        let start = 1_735_689_600 + self.minutes * 60;
        for (lane, (key, shard)) in self.partitions.iter_mut().enumerate() {
            let mut commands = redis::pipe();
            for time in (0..PER_MINUTE)
                .map(|index| start + index * 10 + lane)
                .chain([start - 120])
            {
                // Sevenths, so that a sum in another order would differ in its last digits.
                let degrees = (time * 31 % 257) as f64 / 7.0;
                let reading =
                    format!(r#"{{"device_id":"a","temperature_c":{degrees},"event_time":{time}}}"#);
                commands.cmd("XADD").arg(&[key, "*", "payload", &reading]);
            }
            commands
                .cmd("XADD")
                .arg(&[key, "*", "payload", "{"])
                .exec(shard)
                .unwrap();
        }
        self.minutes += 1;
    }

    /// Publishes until a query gives a row, and returns its first cell.
    ///
    /// It slows down as it waits. On a busy machine, a steady pace would bury the nodes in a backlog.
    #[track_caller]
    fn flow_until(&mut self, what: &str, query: &str) -> String {
        let mut pause = Duration::from_millis(40);
        eventually(what, || {
            self.nodes.iter_mut().for_each(Node::assert_is_running);
            self.publish();
            std::thread::sleep(pause);
            pause = pause.mul_f64(1.2).min(Duration::from_secs(1));
            self.postgres.try_sql(query).ok()?.pop()?.pop()
        })
    }

    /// Waits for a live lease that meets a condition, and returns the node that holds it.
    #[track_caller]
    fn holder(&mut self, condition: &str) -> usize {
        let query = format!(
            "select node from flowx.lease where expires_at > extract(epoch from now()) * 1e6 and {condition}"
        );
        let name = self.flow_until(&format!("a lease has {condition}"), &query);
        NAMES.iter().position(|known| *known == name).unwrap()
    }

    /// Waits for the results of records that are yet to be published.
    #[track_caller]
    fn goes_on(&mut self, despite: &str) {
        let query = format!(
            "select 1 from fleet_aggregate having count(*) > {} + 2",
            self.minutes
        );
        self.flow_until(&format!("the work goes on while {despite}"), &query);
    }

    #[track_caller]
    fn ends_with_the_results_of_one_node(&self) {
        let alone = self.postgres.sibling();
        let mut command = on_servers(&self.cluster.url(), &alone.url());
        command
            .args(CONSUME)
            .arg("--until-caught-up")
            .env("FLOWX_LEASE_TTL", "60s")
            .env("FLOWX_IO_TIMEOUT", "60s");
        assert!(Node::run("alone", &mut command).exits_cleanly());

        let lanes = usize::from(PARTITIONS);
        let closed = (self.minutes - 1).to_string();
        let each = (self.minutes * lanes).to_string();
        assert_eq!(
            alone.sql("select count(*), readings, writes from fleet_aggregate group by 2, 3"),
            [[closed, (PER_MINUTE * lanes).to_string(), "1".into()]]
        );
        assert_eq!(
            alone.sql("select reason, count(*) from fleet_rejected group by 1 order by 1"),
            [["late", &each], ["malformed", &each]]
        );
        for table in ["fleet_aggregate", "fleet_rejected"] {
            let query = format!("select * from {table} order by 1, 2");
            let wanted = alone.sql(&query);
            let stored = eventually(&format!("{table} is complete"), || {
                Some(self.postgres.sql(&query)).filter(|rows| rows.len() >= wanted.len())
            });
            assert_eq!(stored, wanted);
        }
    }
}

fn cut_each_node_from_each_server(fault: Line) {
    let mut fleet = Fleet::start();
    for server in 0..=POSTGRES {
        for (node, name) in NAMES.iter().enumerate() {
            // A cut would prove nothing of a node that has no work.
            fleet.holder(&format!("node = '{name}' and share >= 0"));
            fleet.lines[node][server].set(fault);
            fleet.goes_on(&format!("{name} is cut off from server {server}"));
            if server == POSTGRES {
                // Ends the backends behind a black hole, which would add up to the server's limit.
                fleet.lines[node][server].set(Line::Down);
            }
            fleet.lines[node][server].set(Line::Up);
        }
    }
    fleet.ends_with_the_results_of_one_node();
}

#[test]
fn closed_connections_to_each_server_change_no_result() {
    cut_each_node_from_each_server(Line::Down);
}

#[test]
fn black_holes_before_each_server_change_no_result() {
    cut_each_node_from_each_server(Line::Hung);
}

#[test]
fn the_others_finish_the_work_of_nodes_that_stay_cut_off() {
    for fault in [Line::Down, Line::Hung] {
        let mut fleet = Fleet::start();
        fleet.flow_until(
            "all nodes have work",
            "select 1 from flowx.lease having count(distinct node) = 3",
        );
        fleet.goes_on("nothing is wrong");

        let merger = fleet.holder("share = -1");
        fleet.lines[merger][POSTGRES].set(fault);
        fleet.goes_on("the node with the merge is cut off from PostgreSQL");

        let reader = fleet.holder("share = 0");
        assert_ne!(reader, merger);
        fleet.lines[reader][..POSTGRES]
            .iter()
            .for_each(|line| line.set(fault));
        fleet.goes_on("another is cut off from Redis");
        fleet.nodes[reader].says("is failing");
        fleet.ends_with_the_results_of_one_node();
    }
}
