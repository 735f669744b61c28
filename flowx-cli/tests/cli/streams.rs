//! `publish`, and replaying a Redis stream.

use flowx_tests::TestRedis;
use serde_json::{Value, json};

use crate::{Desk, pick};

fn desk_with_redis() -> (Desk, TestRedis, String) {
    let redis = TestRedis::start();
    let key = redis.key("readings");
    (
        Desk {
            redis: Some(redis.url()),
            ..Desk::new()
        },
        redis,
        key,
    )
}

fn payloads(redis: &TestRedis, key: &str) -> Vec<Value> {
    let entries: Vec<(String, (String, String))> = redis.call(&["XRANGE", key, "-", "+"]);
    entries
        .iter()
        .map(|(_, (_, payload))| serde_json::from_str(payload).unwrap())
        .collect()
}

#[test]
fn a_published_file_replays_from_redis_as_it_does_from_disk_and_the_stream_is_unchanged() {
    let (desk, redis, key) = desk_with_redis();
    let row = |n: u32| format!("{},{},{}.5\n", 1_600_000_000 + n - n % 7 * 3, n % 3, n % 10);
    desk.write(
        "in.csv",
        format!("time,k,v\n{}", (0..20_000).map(row).collect::<String>()),
    );
    let flags = "--window tumbling:1m --key k --value v";
    let from_disk = desk.json(&format!("replay in.csv {flags}"));
    for pack in ["", "--pack", "--speed 1000000x"] {
        redis.call::<()>(&["DEL", &key]);
        desk.run(&format!("publish in.csv --to {key} {pack}"))
            .exits(0)
            .says("Sent 20,000 records");
        let before: Vec<u8> = redis.call(&["DUMP", &key]);
        let from_redis = desk.json(&format!("replay --stream {key} {flags}"));
        assert!(
            pick(&from_redis, "window", "key start sum")
                == pick(&from_disk, "window", "key start sum")
        );
        assert!(
            pick(&from_redis, "rejected", "index reason")
                == pick(&from_disk, "rejected", "index reason")
        );
        assert!(redis.call::<Vec<u8>>(&["DUMP", &key]) == before);
    }
}

#[test]
fn rows_become_json_with_one_type_for_each_column_and_unreadable_ones_are_reported() {
    let (desk, redis, key) = desk_with_redis();
    desk.write(
        "in.csv",
        "time;code;site;c;ok\n13.01.2026 09:00;007;1;21,5;TRUE\na;b;c;d;e;f\n13.01.2026 10:00;12;2;;false\n",
    );
    desk.run(&format!(
        "publish in.csv --to {key} --text site --zone Europe/Berlin"
    ))
    .exits(1)
    .says("line 3: not sent");
    let expected = [
        json!({ "time": "2026-01-13T08:00:00Z", "code": "007", "site": "1", "c": 21.5, "ok": true }),
        json!({ "time": "2026-01-13T09:00:00Z", "code": "12", "site": "2", "c": null, "ok": false }),
    ];
    assert_eq!(payloads(&redis, &key), expected);
}

#[test]
fn numbers_are_published_with_their_digits_and_versions_as_text() {
    let (desk, redis, key) = desk_with_redis();
    desk.write(
        "in.csv",
        "t,app_version,price,build\n20260113,2.10,98765432109876543.20,1.9\n20260114,2.11,0.50,1.20\n",
    );
    desk.run(&format!("publish in.csv --to {key}"))
        .exits(2)
        .says("--text build or --decimal point");
    desk.run(&format!("publish in.csv --to {key} --text build"))
        .exits(0);
    let entries: Vec<(String, (String, String))> = redis.call(&["XRANGE", &key, "-", "+"]);
    let first = r#"{"t":"2026-01-13T00:00:00Z","app_version":"2.10","price":98765432109876543.20,"build":"1.9"}"#;
    assert_eq!(entries[0].1.1, first);
}

#[test]
fn json_is_published_as_it_is() {
    let (desk, redis, key) = desk_with_redis();
    let records = json!([{ "a": { "b": [1, "x\ny"] } }, { "specversion": "1.0", "data": {} }]);
    desk.write("in.json", format!("{records:#}"));
    desk.run(&format!("publish in.json --to {key}")).exits(0);
    assert_eq!(Value::from(payloads(&redis, &key)), records);
}

#[test]
fn every_layout_of_an_entry_is_read_and_its_id_is_its_arrival() {
    let (desk, redis, key) = desk_with_redis();
    let entries: [&[&str]; 6] = [
        &["payload", r#"{"at":"2026-01-01T00:00:01Z","v":1}"#],
        &[
            "payload",
            r#"{"v":2}"#,
            "event-time",
            "2026-01-01T00:00:02Z",
        ],
        &["at", "2026-01-01T00:00:03Z", "v", "4"],
        &[
            "payload",
            r#"{"specversion":"1.0","time":"2026-01-01T00:00:04Z","data":{"v":8}}"#,
        ],
        &["payload", r#"{"at":"2026-01-02T00:00:00Z","v":16}"#],
        &["payload", "{"],
    ];
    for (number, fields) in entries.into_iter().enumerate() {
        redis.call::<String>(
            &[&["XADD", &key, &format!("1767225610000-{number}")], fields].concat(),
        );
    }
    let packed = [32, 64]
        .map(|v| rmp_serde::to_vec(&json!({ "at": 1_767_225_605, "v": v })).unwrap())
        .concat();
    redis::cmd("XADD")
        .arg((&key, "1767225610000-6", "payload-msgpack", packed))
        .exec(&mut redis.connection())
        .unwrap();

    let line = format!("replay --stream {key} --window tumbling:1m --value v");
    let lines = desk.json(&format!("{line} --time at"));
    assert_eq!(pick(&lines, "window", "sum"), "111.0");
    assert_eq!(
        pick(&lines, "rejected", "entry reason"),
        "1767225610000-4 future; 1767225610000-5 malformed"
    );
    assert_eq!(
        pick(
            &desk.json(&format!("{line} --time entry-id")),
            "window",
            "sum"
        ),
        "127.0"
    );
}

#[test]
fn a_stream_that_cannot_be_read_is_an_error_without_the_password() {
    let (mut desk, redis, key) = desk_with_redis();
    let line = format!("replay --stream {key} --window tumbling:1m");
    desk.run(&line).exits(2).says("has no records");
    redis.call::<()>(&["SET", &key, "text"]);
    desk.run(&line).exits(4).says("not a stream");
    desk.redis = Some(redis.url().replace("://", "://nobody:sesame@"));
    assert!(
        !desk
            .run(&line)
            .exits(2)
            .says("FLOWX_REDIS_CONNECTION")
            .err
            .contains("sesame")
    );
    desk.redis = None;
    desk.run(&line)
        .exits(2)
        .says("FLOWX_REDIS_CONNECTION is not set");
}
