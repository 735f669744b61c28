//! Entry layouts, times, stages, and what reaches the side output.

use flowx::__private::{Checkpoint, END_OF_TIME, LaneCheckpoint, encode};
use flowx::prelude::*;
use flowx::{Cursor, DecodeError, Decoder, Entry, EntryId, FlowDefinition, Page, Reason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::{Tick, at, tick, ticks, vary};

type Fields<'a> = &'a [(&'a str, &'a [u8])];

struct Scanned<T> {
    records: Vec<(String, T)>,
    rejected: Vec<Rejected>,
    removed: Vec<(String, u64)>,
}

impl<T> Scanned<T> {
    fn reasons(&self) -> Vec<(String, Reason)> {
        self.rejected.iter().map(|rejected| (position(rejected.position()), rejected.reason())).collect()
    }
}

/// Without the time of arrival, which is the same for all.
fn position(position: flowx::Position) -> String {
    position.to_string().split_once('-').unwrap().1.to_owned()
}

/// Scans entries that all arrive at second 100, to the end of time.
fn scan<T: Clone + 'static, F: FlowDefinition<Input = WindowBatch<T>>>(
    _flow: F,
    entries: &[Fields<'_>],
) -> Scanned<T> {
    let registration = F::registrations().remove(0);
    let mut page = Page::after(Cursor::default()).with_arrival_ids();
    for (index, fields) in (0..).zip(entries) {
        page.push_fields(
            EntryId::new(at(100).as_millis() as u64, index),
            fields.iter().map(|(name, value)| (name.as_bytes(), *value)),
        );
    }
    let lanes = vec![LaneCheckpoint::at(0, Cursor::default())];
    let mut scan =
        flowx_tests::unlimited_scan(&registration, Checkpoint { lanes, ..Checkpoint::default() }, Vec::new());
    scan.load(0, registration.decode(0, page)).unwrap();

    let mut scanned = Scanned { records: Vec::new(), rejected: Vec::new(), removed: Vec::new() };
    for _ in 0..2 {
        while let Some(produced) = scan.next().unwrap() {
            let batches =
                produced.windows.iter().map(|window| window.input.downcast_ref::<WindowBatch<T>>().unwrap());
            scanned.records.extend(
                batches
                    .flat_map(WindowBatch::records)
                    .map(|record| (position(record.position()), T::clone(record))),
            );
            scanned.rejected.extend(produced.rejected);
        }
        scan.advance(0, END_OF_TIME);
    }
    Scanned { removed: scan.mark().lanes.remove(0).removed.into_iter().collect(), ..scanned }
}

fn json(tick: &Tick) -> Vec<u8> {
    serde_json::to_vec(tick).unwrap()
}

#[test]
fn every_layout_gives_the_same_record() {
    let scanned = scan(
        ticks,
        &[
            &[("payload", br#"{"n":7,"at":"2026-01-01T00:00:05Z"}"#)],
            &[("payload", br#"{"n":7}"#), ("event-time", b"2026-01-01 01:00:05+0100")],
            &[("event-time", b"1767225605000"), ("payload", br#"{"n":7,"at":"1999-01-01T00:00:00Z"}"#)],
            &[("n", b"7"), ("at", b"1767225605"), ("until", b""), ("extra", b"\xff")],
            &[("n", b" 7 "), ("event-time", b"2026-01-01T00:00:05Z")],
            &[("payload", br#"{"specversion":"1.0","id":"x","source":"s","type":"t","time":"2026-01-01T00:00:05Z","data":{"n":7}}"#)],
            &[("payload-jsonl", b"\n{\"n\":7,\"at\":1767225605.0}\r\n")],
            &[("payload-msgpack", &encode(&tick(7, 5)).unwrap())],
        ],
    );
    assert_eq!(scanned.reasons(), []);
    assert_eq!(scanned.records.into_iter().map(|(_, tick)| tick).collect::<Vec<_>>(), vec![tick(7, 5); 8]);
}

#[test]
fn a_trigger_can_take_the_time_from_the_entry_id() {
    let scanned = scan(
        vary(ticks, |trigger| trigger.inputs[0].time_from_entry_id = true),
        &[&[("payload", br#"{"n":1}"#)], &[("n", b"2")]],
    );
    assert_eq!(scanned.records, [("0".into(), tick(1, 100)), ("1".into(), tick(2, 100))]);
}

#[derive(Debug, Clone, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Local {
    #[event_time(unit = "ms", zone = "Asia/Tokyo")]
    seen_at: EventTime,
}

#[flow("test.local", version = "1.0.0", profile = Streaming)]
#[stream_trigger("local", window = "tumbling:1m", lateness = "36500d")]
fn local(flow: Start<WindowBatch<Local>>) -> Flow<()> {
    flow.done()
}

#[test]
fn the_fields_unit_zone_and_serde_name_are_honoured() {
    let scanned = scan(
        local,
        &[&[("payload", br#"{"seenAt":5}"#)], &[("payload", b"{}"), ("event-time", b"2026-01-01 09:00")]],
    );
    assert_eq!(
        scanned.records.iter().map(|(_, record)| record.seen_at).collect::<Vec<_>>(),
        [EventTime::from_millis(5), at(0)]
    );
    assert!("5".parse::<EventTime>().is_err(), "the unit must not outlive the page");
}

#[test]
fn a_bad_entry_is_diverted_with_its_bytes_and_moves_no_watermark() {
    let (huge, deep) =
        (vec![b' '; (1 << 20) + 1], [&br#"{"n":1,"at":1767225601,"key":"#[..], &[b'['; 100_000]].concat());
    let scanned = scan(
        ticks,
        &[
            &[("payload", b"\xff\0\r\n")],
            &[("payload", br#"{"n":1}"#)],
            &[("note", b"hello"), ("from", b"elsewhere")],
            &[("payload", &json(&Tick { until: Some(at(0)), ..tick(1, 90) }))],
            &[("payload", &deep)],
            &[("payload-jsonl", b" \n")],
            &[("payload", &json(&tick(2, 106)))],
            &[("payload", &huge)],
            &[("payload", &json(&tick(3, 1)))],
        ],
    );
    let reasons: Vec<Reason> = scanned.rejected.iter().map(Rejected::reason).collect();
    assert_eq!(reasons, [&[Reason::Malformed; 6][..], &[Reason::Future, Reason::Oversized]].concat());
    assert_eq!(scanned.rejected[0].raw(), b"\xff\0\r\n");
    assert_eq!(
        scanned.rejected[2].raw(),
        b"*4\r\n$4\r\nnote\r\n$5\r\nhello\r\n$4\r\nfrom\r\n$9\r\nelsewhere\r\n"
    );
    assert_eq!(scanned.rejected[7].raw(), huge);
    assert!(scanned.rejected[1].detail().unwrap().contains("missing field `at`"));
    assert!(!format!("{:?}", scanned.rejected[2]).contains("hello"), "Debug shows no payload");
    assert_eq!(scanned.records, [("8".into(), tick(3, 1))]);
}

#[test]
fn a_fast_clock_counts_for_no_later_than_its_arrival() {
    let entries: [Fields<'_>; 2] =
        [&[("payload", &json(&tick(1, 105)))], &[("payload", &json(&tick(2, 99)))]];
    assert_eq!(scan(ticks, &entries).reasons(), []);
    assert_eq!(
        scan(vary(ticks, |trigger| trigger.inputs[0].max_ahead = None), &entries).reasons(),
        [("1".into(), Reason::Late)]
    );
}

#[test]
fn each_record_of_a_packed_entry_has_its_own_position_and_fate() {
    let lines = [json(&tick(1, 50)), b"{oops".to_vec(), json(&tick(3, 0)), json(&tick(4, 51))].join(&b'\n');
    let packed = [
        encode(&tick(5, 52)).unwrap(),
        encode("not a tick").unwrap(),
        encode(&tick(7, 53)).unwrap(),
        vec![0xdc, 0xff],
    ]
    .concat();
    let scanned = scan(ticks, &[&[("payload-jsonl", &lines)], &[("payload-msgpack", &packed)]]);
    assert_eq!(
        scanned.records.iter().map(|(position, _)| position).collect::<Vec<_>>(),
        ["0#1", "0#4", "1#1", "1#3"]
    );
    let wanted = [
        ("0#2", Reason::Malformed),
        ("0#3", Reason::Late),
        ("1#2", Reason::Malformed),
        ("1#4", Reason::Malformed),
    ];
    assert_eq!(scanned.reasons(), wanted.map(|(position, reason)| (position.to_owned(), reason)));
    assert_eq!(
        [scanned.rejected[0].raw(), scanned.rejected[1].raw()],
        [b"{oops".to_vec(), json(&tick(3, 0))]
    );
}

/// `seconds,count`
struct Csv;

#[derive(Event, JsonSchema)]
struct Burst {
    #[event_time]
    at: EventTime,
    count: u32,
}

impl Decoder<Burst> for Csv {
    fn decode(entry: Entry<'_>) -> Result<Burst, DecodeError> {
        let (second, count) = str::from_utf8(entry.payload().unwrap())
            .unwrap()
            .split_once(',')
            .ok_or(DecodeError::new("no comma"))?;
        Ok(Burst { at: at(second.parse().unwrap()), count: count.parse().map_err(DecodeError::new)? })
    }
}

#[derive(Default)]
struct Spread;

#[capability("test.spread", version = "1.0.0", effects = none)]
impl Spread {
    fn expand(&self, burst: Burst) -> Vec<Tick> {
        assert!(burst.count < 100, "too many");
        (1..=burst.count).map(|n| Tick { at: burst.at, ..tick(n, 0) }).collect()
    }
}

#[derive(Default)]
struct DropTwos;

#[capability("test.drop-twos", version = "1.0.0", effects = none)]
impl DropTwos {
    fn filter(&self, tick: &Tick) -> bool {
        tick.n != 2
    }
}

#[derive(Default)]
struct Label;

#[capability("test.label", version = "1.0.0", effects = none)]
impl Label {
    fn map_batch(&self, batch: &[Tick]) -> Result<Vec<Tick>, StepError> {
        batch
            .iter()
            .map(|tick| {
                if tick.n == 4 {
                    Err("no fours".into())
                } else {
                    Ok(Tick { key: "seen".into(), ..tick.clone() })
                }
            })
            .collect()
    }
}

#[flow("test.staged", version = "1.0.0", profile = Streaming)]
#[stream_trigger("bursts", window = "tumbling:10s", decoder = Csv, stages = [Spread, DropTwos, Label])]
fn staged(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
    flow.done()
}

#[test]
fn stages_map_filter_and_expand_and_a_failure_diverts_only_its_record() {
    let entries = ["1,4", "2,100", "soon,1", "3", "50,0", "4,1"].map(|text| [("payload", text.as_bytes())]);
    let scanned = scan(staged, &entries.each_ref().map(|fields| &fields[..]));
    let kept: Vec<_> =
        scanned.records.iter().map(|(position, tick)| (&position[..], tick.n, &tick.key[..])).collect();
    assert_eq!(kept, [("0.1", 1, "seen"), ("0.3", 3, "seen")]);
    // The burst at 50 was removed whole, and still moved the watermark.
    let wanted = [
        ("0.4", Reason::StageFailed),
        ("1", Reason::StageFailed),
        ("2", Reason::Malformed),
        ("3", Reason::Malformed),
        ("5.1", Reason::Late),
    ];
    assert_eq!(scanned.reasons(), wanted.map(|(position, reason)| (position.to_owned(), reason)));
    assert_eq!(scanned.rejected[0].detail(), Some("test.label: no fours"));
    assert_eq!(scanned.removed, [("test.drop-twos".into(), 1), ("test.spread".into(), 1)]);
}
