//! Real processes are killed, frozen and cut off from real servers, and every window is still written once.

use std::collections::BTreeSet;

use flowx_tests::{Line, Proxy, TestPostgres, TestRedis, eventually};
use realtime_stream::storage::TABLES;
use realtime_stream::telemetry::STREAM;

use crate::process::Node;

const PER_MINUTE: usize = 20;
/// Holds each window's transaction open, so that a fault finds one in flight.
const SLOW_WRITES: &str = "
    create function dawdle() returns trigger language plpgsql as 'begin perform pg_sleep(0.1); return null; end';
    create trigger dawdle after insert on telemetry_aggregate execute function dawdle()";

struct Site {
    redis: TestRedis,
    postgres: TestPostgres,
    minutes: usize,
}

impl Site {
    fn new(postgres: TestPostgres) -> Self {
        postgres.sql(&format!("{TABLES}; {SLOW_WRITES}"));
        Self {
            redis: TestRedis::private(),
            postgres,
            minutes: 0,
        }
    }

    fn node(&self, name: &str) -> Node {
        Node::start(name, &self.redis.url(), &self.postgres.url())
    }

    /// Publishes whole minutes, each with one malformed entry. The last stays open.
    fn publish(&mut self, minutes: usize) {
        let mut commands = redis::pipe();
        for minute in self.minutes..self.minutes + minutes {
            for index in 0..PER_MINUTE {
                let time = 1_735_689_600 + minute * 60 + index * 7 % PER_MINUTE * 3;
                commands
                    .cmd("XADD")
                    .arg(&[
                        STREAM,
                        "*",
                        "device_id",
                        "a",
                        "temperature_c",
                        "20",
                        "event_time",
                        &time.to_string(),
                    ])
                    .ignore();
            }
            commands
                .cmd("XADD")
                .arg(&[STREAM, "*", "payload", "{"])
                .ignore();
        }
        commands.exec(&mut self.redis.connection()).unwrap();
        self.minutes += minutes;
    }

    fn wait_for_a_write_in_flight(&self) {
        let sleeping = "select 1 from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
        eventually("a write is in flight", || {
            self.postgres.try_sql(sleeping).ok()?.pop()
        });
    }

    #[track_caller]
    fn reaches_exact_results(&self) {
        let closed = self.minutes - 1;
        let counts =
            "select (select count(*) from telemetry_aggregate), count(*) from telemetry_rejected";
        eventually("all is stored", || {
            (self.postgres.try_sql(counts).ok()?
                == [[closed.to_string(), self.minutes.to_string()]])
            .then_some(())
        });
        assert_eq!(
            self.postgres
                .sql("select distinct readings, writes from telemetry_aggregate"),
            [[PER_MINUTE.to_string(), "1".into()]]
        );
        eventually("every event is relayed", || {
            let entries: Vec<redis::Value> =
                self.redis
                    .call(&["XRANGE", "telemetry.aggregate-computed", "-", "+"]);
            let payloads: BTreeSet<String> = entries
                .iter()
                .map(|entry| format!("{:?}", entry.as_sequence().unwrap()[1]))
                .collect();
            (payloads.len() == closed).then_some(())
        });
    }
}

#[test]
fn a_killed_node_and_a_crashed_database_lose_and_repeat_nothing() {
    let mut site = Site::new(TestPostgres::private());
    for round in 0..4 {
        let node = site.node("only");
        site.publish(40);
        site.wait_for_a_write_in_flight();
        if round % 2 == 0 {
            node.signal("KILL");
        } else {
            site.postgres.crash();
            site.reaches_exact_results();
        }
    }
}

#[test]
fn a_node_frozen_inside_a_transaction_is_replaced_and_writes_nothing_stale() {
    let mut site = Site::new(TestPostgres::start());
    let mut frozen = site.node("frozen");
    frozen.says("holds the lease");
    let _other = site.node("other");
    site.publish(60);
    site.wait_for_a_write_in_flight();
    frozen.signal("STOP");
    site.reaches_exact_results();

    site.publish(10);
    frozen.signal("CONT");
    frozen.says("waits for the lease, which other holds");
    site.reaches_exact_results();
}

#[test]
fn a_node_waits_out_servers_that_are_down_at_start_cut_off_or_hung() {
    let mut site = Site::new(TestPostgres::start());
    let lines = [
        Proxy::to(&site.redis.url()),
        Proxy::to(&site.postgres.url()),
    ];
    lines.iter().for_each(|line| line.set(Line::Down));
    let mut node = Node::start("only", &lines[0].url(), &lines[1].url());
    node.says("PostgreSQL is failing");
    lines[1].set(Line::Up);
    node.says("the source is failing");
    site.publish(5);
    lines[0].set(Line::Up);
    site.reaches_exact_results();
    assert_eq!(
        [
            node.log().matches("PostgreSQL is failing").count(),
            node.log().matches("the source is failing").count()
        ],
        [1, 1]
    );

    for (line, subject) in lines.iter().zip(["the source", "the journal's roster"]) {
        for fault in [Line::Down, Line::Hung] {
            let count = |state: &str| node.log().matches(&format!("{subject} {state}")).count();
            eventually("the last outage is over", || {
                (count("is failing") == count("works again")).then_some(())
            });
            let before = count("is failing");
            site.publish(40);
            site.wait_for_a_write_in_flight();
            line.set(fault);
            eventually("the node notices", || {
                (count("is failing") > before).then_some(())
            });
            line.set(Line::Up);
            site.publish(2);
            site.reaches_exact_results();
        }
    }
}

#[test]
fn a_commit_whose_outcome_is_unknown_is_not_repeated() {
    let mut site = Site::new(TestPostgres::start());
    let line = Proxy::to(&site.postgres.url());
    let _node = Node::start("only", &site.redis.url(), &line.url());
    for _ in 0..3 {
        site.publish(30);
        site.wait_for_a_write_in_flight();
        line.set(Line::LosesCommitReply);
        eventually("a reply is lost", || {
            (line.line() == Line::Up).then_some(())
        });
        site.reaches_exact_results();
    }
}

#[test]
fn a_read_only_database_is_waited_for() {
    let mut site = Site::new(TestPostgres::start());
    let mut node = site.node("only");
    site.publish(40);
    site.wait_for_a_write_in_flight();
    site.postgres.set_read_only(true);
    node.says("the journal's roster is failing");
    site.publish(5);
    site.postgres.set_read_only(false);
    site.reaches_exact_results();
    node.says("the journal's roster works again");
}
