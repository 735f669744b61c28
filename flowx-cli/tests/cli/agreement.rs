//! `flowx replay --stream` and a host give every entry the same time, or both divert it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use fastrand::Rng;
use flowx::prelude::*;
use flowx::{Reason, StreamFlow};
use flowx_hosting::{Config, Database, Host, Redis};
use flowx_tests::TestRedis;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Desk;

const ENTRIES: u64 = 3_000;

/// Spellings as strftime patterns, parted by `|`. Some are ambiguous for some dates, and some are never times.
const SPELLINGS: &str = "%FT%T%.3fZ|%FT%T%:z|%F %T|%F|%F 24:00|%Y%m%dT%H%M%S%z|%FT%T%.f%:z[%Q]|%F %T %Q|%F %T%.f %z %Z\
    |%F %T %Z|%a, %d %b %Y %T GMT|%a %b %d %Y %T GMT%z (Central European Time)|%d/%m/%Y %R|%m/%d/%y %I:%M %p|%d.%m.%Y %H.%M.%S\
    |%b %e %T|%Y%m%d|%Y%m%d%H|%Y%m%d%H%M|%s|%s%3f|%s.%6f|%s%9f| %FT%T |%T|2026-10-25 02:%M";

#[derive(Event, Serialize, Deserialize, JsonSchema)]
struct Plain {
    n: u64,
    #[event_time]
    at: EventTime,
}

#[derive(Event, Serialize, Deserialize, JsonSchema)]
struct Declared {
    n: u64,
    #[event_time(unit = "ms", zone = "Europe/Berlin", format = "%d/%m/%Y %R")]
    at: EventTime,
}

/// The time of each record that a host has placed, by its number.
#[derive(Clone, Default)]
struct Placed(Arc<Mutex<BTreeMap<u64, String>>>);

struct NotePlain(Placed);

#[capability("agreement.note-plain", version = "1.0.0", effects = none)]
impl NotePlain {
    fn run(&self, batch: &WindowBatch<Plain>) {
        self.0.0.lock().unwrap().extend(
            batch
                .records()
                .iter()
                .map(|record| (record.n, record.time().to_string())),
        );
    }
}

struct NoteDeclared(Placed);

#[capability("agreement.note-declared", version = "1.0.0", effects = none)]
impl NoteDeclared {
    fn run(&self, batch: &WindowBatch<Declared>) {
        self.0.0.lock().unwrap().extend(
            batch
                .records()
                .iter()
                .map(|record| (record.n, record.time().to_string())),
        );
    }
}

struct OnlyMalformed;

impl SideOutput for OnlyMalformed {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        assert!(
            rejected
                .iter()
                .all(|rejected| rejected.reason() == Reason::Malformed),
            "{rejected:?}"
        );
        Ok(())
    }
}

#[flow("agreement.plain", version = "1.0.0", profile = Streaming)]
#[stream_trigger("entries", window = "tumbling:36500d", watermark = Off, max_ahead = "off", until = "2026-06-01T00:00:00Z")]
fn plain(flow: Start<WindowBatch<Plain>>) -> Flow<()> {
    flow.step::<NotePlain>().done()
}

#[flow("agreement.declared", version = "1.0.0", profile = Streaming)]
#[stream_trigger("entries", window = "tumbling:36500d", watermark = Off, max_ahead = "off", until = "2026-06-01T00:00:00Z", payload = "body")]
fn declared(flow: Start<WindowBatch<Declared>>) -> Flow<()> {
    flow.step::<NoteDeclared>().done()
}

/// A time in any spelling, as text or as a number, and sometimes damaged or absent.
fn time(random: &mut Rng) -> Value {
    let instant =
        Timestamp::from_microsecond(random.i64(900_000_000_000_000..2_100_000_000_000_000))
            .unwrap();
    let local = instant.to_zoned_datetime(TimeZone::get("Europe/Berlin").unwrap());
    let pattern = random
        .choice(SPELLINGS.split('|').collect::<Vec<_>>())
        .unwrap();
    let mut text = jiff::fmt::strtime::format(pattern, &local).unwrap();
    match random.u8(..10) {
        0 => return Value::Null,
        1 => {
            let at = random.usize(..text.len());
            text.replace_range(
                at..=at,
                random.choice(["", "9", " ", ":", "-", "T"]).unwrap(),
            );
        }
        _ => {}
    }
    serde_json::from_str(&text)
        .ok()
        .filter(|_| random.bool())
        .unwrap_or(text.into())
}

fn text(value: &Value) -> Vec<u8> {
    value
        .as_str()
        .map_or(value.to_string(), str::to_owned)
        .into()
}

/// The fields of an entry in any layout, whose record has the number `n`.
fn entry(n: u64, random: &mut Rng) -> Vec<(&'static str, Vec<u8>)> {
    let mut record = json!({ "n": n, "at": time(random) });
    let flat = vec![("n", text(&record["n"])), ("at", text(&record["at"]))];
    let envelope = |name: &str, data, time| json!({ "specversion": "1.0", "at": "2001-02-03", "time": time, name: data });
    record = match random.u8(..6) {
        0 => envelope("data", record, time(random)),
        1 => envelope(
            "data_base64",
            BASE64_STANDARD.encode(record.to_string()).into(),
            time(random),
        ),
        _ => record,
    };
    let json = record.to_string();
    let mut fields = match random.u8(..9) {
        0 => flat,
        1 => vec![("payload-jsonl", format!("\n{json}\r\n{{\n").into())],
        2 => vec![("payload-msgpack", rmp_serde::to_vec(&record).unwrap())],
        3 => {
            let start = [0x82, 0xa1, b'n', 0xcf].into_iter().chain(n.to_be_bytes());
            let timestamp = [0xa2, b'a', b't', 0xd6, 0xff]
                .into_iter()
                .chain(random.u32(..).to_be_bytes());
            vec![("payload-msgpack", start.chain(timestamp).collect())]
        }
        4 => vec![("payload", format!("\u{feff}{json}").into())],
        5 => vec![("payload", json.replacen('{', "{\"x\":NaN,", 1).into())],
        6 => vec![("body", json.into())],
        _ => vec![("payload", json.into())],
    };
    if random.u8(..5) == 0 {
        fields.push(("event-time", text(&time(random))));
    }
    fields
}

#[tokio::main]
async fn placed_by_host(flow: impl StreamFlow, desk: &Desk, key: &str) -> BTreeMap<u64, String> {
    let placed = Placed::default();
    let config = Config::new()
        .streams(Redis::connect(desk.redis.as_ref().unwrap()).await.unwrap())
        .journal(Database::sqlite(desk.path("journal.sqlite")).await.unwrap())
        .map_stream("entries", key);
    let host = Host::builder(config)
        .subscribe(flow, OnlyMalformed)
        .provide(NotePlain(placed.clone()))
        .provide(NoteDeclared(placed.clone()));
    host.until_caught_up()
        .start()
        .await
        .unwrap()
        .run_until_signal()
        .await
        .unwrap();
    placed.0.lock().unwrap().clone()
}

fn placed_by_replay(desk: &Desk, key: &str, flags: &[&str]) -> BTreeMap<u64, String> {
    let line = format!(
        "replay --stream {key} --window tumbling:36500d --watermark off --max-ahead off --value n"
    );
    let ran = crate::Ran::of(
        desk.command(&line)
            .args(["--records", "--json"])
            .args(flags),
    )
    .exits(0);
    let lines = ran.lines();
    let records = lines
        .iter()
        .filter_map(|line| line["records"].as_array())
        .flatten();
    // A host needs `n`, which a replay cannot know. It is absent where JSON is in a field that nobody named.
    records
        .filter_map(|record| {
            Some((
                record["value"].as_f64()? as u64,
                record["time"].as_str()?.into(),
            ))
        })
        .collect()
}

#[track_caller]
fn assert_agree(flow: impl StreamFlow, flags: &[&str], seed: u64) {
    let redis = TestRedis::start();
    let key = redis.key("entries");
    let desk = Desk {
        redis: Some(redis.url()),
        ..Desk::new()
    };
    let mut random = Rng::with_seed(seed);
    let entries: Vec<_> = (0..ENTRIES).map(|n| entry(n, &mut random)).collect();
    let mut pipe = redis::pipe();
    for (n, fields) in (0..).zip(&entries) {
        pipe.cmd("XADD")
            .arg(&key)
            .arg(format!("{}-0", 1_767_225_600_000_u64 + n))
            .arg(fields);
    }
    // This one arrives after `until`, which ends the host's input and so closes its windows.
    pipe.cmd("XADD")
        .arg(&key)
        .arg("1790000000000-0")
        .arg("payload")
        .arg("end");
    pipe.exec(&mut redis.connection()).unwrap();

    let by_host = placed_by_host(flow, &desk, &key);
    let by_replay = placed_by_replay(&desk, &key, flags);
    for (n, fields) in (0..).zip(&entries) {
        let shown: Vec<_> = fields
            .iter()
            .map(|(name, value)| (name, String::from_utf8_lossy(value)))
            .collect();
        assert_eq!(by_host.get(&n), by_replay.get(&n), "{shown:?}");
    }
    let share = 100 * by_host.len() as u64 / ENTRIES;
    assert!(
        (25..90).contains(&share),
        "both fates must be common, and {share}% were placed"
    );
}

#[test]
fn replay_and_a_host_agree_on_the_time_of_every_entry() {
    assert_agree(plain, &["--time", "at"], 1);
}

#[test]
fn they_agree_when_the_spelling_and_the_field_are_declared() {
    let flags = "--time=at|--time-unit=ms|--time-zone=Europe/Berlin|--time-format=%d/%m/%Y %R|--payload=body";
    assert_agree(declared, &flags.split('|').collect::<Vec<_>>(), 2);
}
