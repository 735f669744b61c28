//! Projects on real servers.

use flowx_tests::{TestClickHouse, TestKafka, TestPostgres, TestRedis};

use super::CHECKOUT;
use crate::{Desk, Ran};

fn with_sample(name: &str) -> Desk {
    Desk::with(
        "p.toml",
        std::fs::read(format!("{CHECKOUT}/samples/projects/{name}.toml")).unwrap(),
    )
}

#[test]
fn the_per_device_sample_reads_every_layout_from_redis_and_writes_its_table() {
    let (redis, postgres) = (TestRedis::private(), TestPostgres::start());
    let desk = Desk {
        redis: Some(redis.url()),
        postgres: Some(postgres.url()),
        ..with_sample("per-device")
    };
    let add = |fields: &[&str]| {
        redis.call::<String>(&[&["XADD", "device.telemetry", "*"], fields].concat())
    };
    let reading = |celsius: &str, time: &str| {
        format!(
            r#"{{"device_id":"d","temperature_c":{celsius},"event_time":"2026-01-01T00:{time}Z"}}"#
        )
    };
    add(&["payload", &reading("1", "00:01")]);
    add(&[
        "device_id",
        "d",
        "temperature_c",
        "2",
        "event_time",
        "1767225602000",
    ]);
    add(&[
        "payload-jsonl",
        &[reading("3", "00:03"), reading("\"hunter2\"", "00:04")].join("\n"),
    ]);
    add(&[
        "payload",
        r#"{"specversion":"1.0","time":"2026-01-01T00:00:05Z","data":{"device_id":"d","temperature_c":6}}"#,
    ]);
    add(&["payload", &reading("9", "01:10")]);
    for _ in 0..2 {
        let ran = desk
            .run("run p.toml --until-caught-up")
            .exits(0)
            .says("diverted 1");
        assert!(!ran.err.contains("hunter2"), "{}", ran.err);
    }
    assert_eq!(
        postgres.sql("select device_id, readings, mean_c from device_aggregate"),
        [["d", "4", "3"]]
    );
    desk.run("status").exits(0).says("field `temperature_c`");
}

#[test]
fn the_sample_copies_a_topic_to_clickhouse_and_a_batch_copies_that_back() {
    let (kafka, warehouse) = (TestKafka::shared(), TestClickHouse::start());
    kafka.create("web.events", 2, &[]);
    let desk = with_sample("kafka-to-clickhouse");
    let sample = desk.read("p.toml");
    let statement = sample.lines().filter_map(|line| line.strip_prefix("#   "));
    warehouse.sql(&statement.collect::<Vec<_>>().join(" "));
    let event = |kind: &str| {
        format!(
            r#"{{"at":"2026-01-01T00:00:01Z","kind":"{kind}","url":"/Home?a=1","user":{{"id":"u1"}}}}"#
        )
    };
    desk.write("events.jsonl", [event("view"), event("click")].join("\n"));
    let run = |line: &str| {
        Ran::of(
            desk.command(line)
                .env("BROKERS", kafka.url())
                .env("WAREHOUSE_URL", warehouse.url()),
        )
        .exits(0)
    };
    Ran::of(
        desk.command("publish events.jsonl --stream web.events")
            .env("FLOWX_KAFKA_CONNECTION", kafka.url()),
    )
    .exits(0);
    run("run p.toml --until-caught-up");
    run("run p.toml --until-caught-up");
    assert_eq!(
        warehouse.sql("select concat(visitor, ' ', page) from page_views"),
        ["u1 /home"]
    );

    kafka.create("web.pages", 1, &[]);
    desk.write(
        "back.toml",
        "format = 1
        connections = { k.kafka.env = 'BROKERS', w.clickhouse.env = 'WAREHOUSE_URL' }
        feeds.views = { clickhouse = 'page_views', connection = 'w' }
        [flows.back]
        trigger.source = 'views'\nfields = { visitor = 'text', page = 'text?' }\nside_output = 'table'
        sinks.pages = { kafka = 'web.pages', connection = 'k', key = 'visitor' }",
    );
    run("run back.toml --batch");
    desk.write_flow("trigger = { source = 'web.pages', connection = 'k' }\nfields = { page = 'text', who = { type = 'text', from = '$key' } }\n[connections]\nk.kafka.env = 'BROKERS'");
    assert_eq!(
        run("run p.toml --until-caught-up").rows("who page"),
        "u1 /home"
    );
}

#[test]
fn a_table_is_polled_and_upserted_through_a_connection_whose_string_is_in_a_file() {
    let shop = TestPostgres::start();
    shop.sql("create table sales (id bigserial primary key, sku text, price numeric(30, 2)); insert into sales (sku, price) values ('a', 1), ('a', 1234567890123456789.01)");
    let project = "format = 1
        connections.shop.postgres.file = 'shop.secret'
        feeds.sales = { postgres = 'sales', poll = 'id', connection = 'shop' }
        [flows.prices]
        trigger.source = 'sales'\nfields = { sku = 'text', price = 'decimal(30, 2)' }\nside_output.file = 'rejected.jsonl'
        sinks.latest = { postgres = 'prices', connection = 'shop', upsert = 'sku', create = true }";
    let desk = Desk::with("p.toml", project);
    desk.run("check p.toml").exits(0);
    desk.run("run p.toml --until-caught-up")
        .exits(2)
        .says("shop.secret");
    desk.write("shop.secret", shop.url() + "\r\n");
    desk.run("run p.toml --until-caught-up").exits(0);
    assert_eq!(
        shop.sql("select sku, price from prices"),
        [["a", "1234567890123456789.01"]]
    );
}
