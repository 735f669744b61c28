//! Entry layouts, times, stages, and what reaches the side output.

use flowx::prelude::*;
use flowx::{Cursor, DecodeError, Decoder, Entry, EntryId, FlowDefinition, Page, Reason};
use flowx_engine::data::encode;
use flowx_engine::windowing::{Checkpoint, END_OF_TIME, LaneCheckpoint};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::{Tick, at, tick, ticks, vary};

type Fields<'a> = &'a [(&'a str, &'a [u8])];

struct Scanned<T> {
    records: Vec<(String, T)>,
    /// The time that placed each record.
    times: Vec<EventTime>,
    rejected: Vec<Rejected>,
    removed: Vec<(String, u64)>,
    /// What the checkpoint says of malformed records.
    causes: Vec<String>,
}

impl<T> Scanned<T> {
    fn reasons(&self) -> Vec<(String, Reason)> {
        self.rejected
            .iter()
            .map(|rejected| (position(rejected.position()), rejected.reason()))
            .collect()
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
    let mut checkpoint = Checkpoint {
        lanes,
        ..Checkpoint::default()
    };
    let mut scan = flowx_tests::unlimited_scan(&registration, checkpoint.clone(), Vec::new());
    scan.load(0, flowx_tests::decoded(&registration, page))
        .unwrap();

    let mut scanned = Scanned {
        records: Vec::new(),
        times: Vec::new(),
        rejected: Vec::new(),
        removed: Vec::new(),
        causes: Vec::new(),
    };
    for _ in 0..2 {
        while let Some(produced) = scan.next().unwrap() {
            let batches = produced
                .windows
                .iter()
                .map(|window| window.input.downcast_ref::<WindowBatch<T>>().unwrap());
            for record in batches.flat_map(WindowBatch::records) {
                scanned
                    .records
                    .push((position(record.position()), T::clone(record)));
                scanned.times.push(record.time());
            }
            scanned.rejected.extend(produced.rejected);
        }
        scan.advance(0, END_OF_TIME);
    }
    scan.measure_gaps(&mut checkpoint);
    scanned.causes = checkpoint
        .lanes
        .remove(0)
        .malformed
        .into_iter()
        .map(|found| found.cause)
        .collect();
    Scanned {
        removed: scan.mark().lanes.remove(0).removed.into_iter().collect(),
        ..scanned
    }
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
    assert_eq!(
        scanned
            .records
            .into_iter()
            .map(|(_, tick)| tick)
            .collect::<Vec<_>>(),
        vec![tick(7, 5); 8]
    );
}

#[test]
fn the_entry_id_places_a_record_and_fills_only_a_missing_time() {
    let scanned = scan(
        vary(ticks, |trigger| trigger.inputs[0].time_from_entry_id = true),
        &[
            &[("payload", br#"{"n":1}"#)],
            &[("n", b"2"), ("at", b"")],
            // By their own times, these would be from the future and late.
            &[("payload", &json(&tick(3, 900)))],
            &[("n", b"4"), ("at", b"2026-01-01T00:00:05Z")],
            &[("payload-msgpack", &encode(&tick(5, 6)).unwrap())],
        ],
    );
    assert_eq!(scanned.reasons(), []);
    assert_eq!(scanned.times, [at(100); 5]);
    assert_eq!(
        scanned.values(),
        [
            tick(1, 100),
            tick(2, 100),
            tick(3, 900),
            tick(4, 5),
            tick(5, 6)
        ]
    );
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
        &[
            &[("payload", br#"{"seenAt":5}"#)],
            &[("payload", b"{}"), ("event-time", b"2026-01-01 09:00")],
        ],
    );
    assert_eq!(
        scanned
            .records
            .iter()
            .map(|(_, record)| record.seen_at)
            .collect::<Vec<_>>(),
        [EventTime::from_millis(5), at(0)]
    );
    assert!(
        "5".parse::<EventTime>().is_err(),
        "the unit must not outlive the page"
    );
}

/// Takes any number or text, as the decimal types do, and keeps the digits that it was given.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
struct Decimal(String);

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        Ok(Self(
            serde_json::Value::deserialize(reader)?
                .to_string()
                .replace('"', ""),
        ))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Invoice {
    id: String,
    #[event_time(format = "%d/%m/%Y %H:%M")]
    time: EventTime,
    #[schemars(with = "String")]
    net: Decimal,
    #[schemars(with = "f64")]
    gross: Decimal,
    weight: f64,
    discount: Option<f32>,
    buyer: Option<String>,
}

#[flow("test.invoices", version = "1.0.0", profile = Streaming)]
#[stream_trigger(
    "invoices",
    window = "tumbling:1m",
    max_ahead = "off",
    payload = "body"
)]
fn invoices(flow: Start<WindowBatch<Invoice>>) -> Flow<()> {
    flow.done()
}

fn invoice() -> Invoice {
    Invoice {
        id: "inv-3".into(),
        time: at(86_400),
        ..Invoice::default()
    }
}

impl<T> Scanned<T> {
    fn values(self) -> Vec<T> {
        self.records.into_iter().map(|(_, record)| record).collect()
    }
}

#[test]
fn a_cloud_event_gives_its_data_although_its_envelope_would_fit() {
    let envelope = |data: (&str, serde_json::Value)| serde_json::json!({ "id": "envelope", "time": "2026-01-02T00:00:00Z", data.0: data.1, "specversion": "1.0" });
    let plain = envelope(("data", serde_json::json!({ "id": "inv-3" })));
    let encoded = envelope(("data_base64", "eyJpZCI6Imludi0zIn0=".into()));
    let scanned = scan(
        invoices,
        &[
            &[("payload", plain.to_string().as_bytes())],
            &[("payload", encoded.to_string().as_bytes())],
            &[("payload-jsonl", plain.to_string().as_bytes())],
            &[("payload-msgpack", &encode(&plain).unwrap())],
            &[
                ("specversion", b"1.0"),
                ("id", b"e"),
                ("time", b"2026-01-02T00:00:00Z"),
                ("data", br#"{"id":"inv-3"}"#),
            ],
            &[(
                "payload",
                envelope(("data_base64", "?".into())).to_string().as_bytes(),
            )],
        ],
    );
    assert_eq!(scanned.reasons(), [("5".into(), Reason::Malformed)]);
    assert_eq!(scanned.values(), vec![invoice(); 5]);
}

#[test]
fn json_may_be_in_a_named_field_and_have_a_mark_or_a_bare_nan() {
    let scanned = scan(
        invoices,
        &[
            &[
                ("kind", b"invoice"),
                ("body", br#"{"id":"inv-3","time":"02/01/2026 00:00"}"#),
            ],
            &[(
                "payload",
                "\u{feff}{\"id\":\"inv-3\",\"time\":\"02/01/2026 00:00\"}".as_bytes(),
            )],
            &[(
                "body",
                br#"{"id":"inv-3","time":"02/01/2026 00:00","discount":NaN,"x":[-Infinity]}"#,
            )],
            &[(
                "body",
                br#"{"id":"inv-3","time":"02/01/2026 00:00","buyer":"\" NaN","discount":NaN}"#,
            )],
            &[(
                "body",
                br#"{"id":"inv-3","time":"02/01/2026 00:00","weight":NaN}"#,
            )],
        ],
    );
    assert_eq!(scanned.reasons(), [("4".into(), Reason::Malformed)]);
    let quoted = Invoice {
        buyer: Some("\" NaN".into()),
        ..invoice()
    };
    assert_eq!(scanned.values(), [invoice(), invoice(), invoice(), quoted]);
}

#[test]
fn a_flat_field_keeps_its_digits_and_is_never_a_number_that_is_not_finite() {
    let with = |name, value: &'static str| {
        [
            ("id", &b"inv-3"[..]),
            ("time", b"02/01/2026 00:00"),
            (name, value.as_bytes()),
        ]
    };
    let entries = [
        with("net", "19.90"),
        with("gross", "98765432109876543.21"),
        with("discount", "nan"),
        with("buyer", "Nan"),
        with("weight", "-inf"),
        with("discount", "1e39"),
    ];
    let scanned = scan(invoices, &entries.each_ref().map(|fields| &fields[..]));
    assert_eq!(
        scanned.reasons(),
        [
            ("4".into(), Reason::Malformed),
            ("5".into(), Reason::Malformed)
        ]
    );
    let wanted = [
        Invoice {
            net: Decimal("19.90".into()),
            ..invoice()
        },
        Invoice {
            gross: Decimal("98765432109876543.21".into()),
            ..invoice()
        },
        invoice(),
        Invoice {
            buyer: Some("Nan".into()),
            ..invoice()
        },
    ];
    assert_eq!(scanned.values(), wanted);
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Parcel {
    postcode: String,
    grams: u32,
    litres: Option<f64>,
    is_fragile: bool,
}

#[derive(Debug, Clone, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
struct Shipment {
    #[event_time]
    at: EventTime,
    #[serde(flatten)]
    parcel: Parcel,
    #[serde(flatten)]
    labels: std::collections::BTreeMap<String, String>,
}

#[flow("test.shipments", version = "1.0.0", profile = Streaming)]
#[stream_trigger("shipments", window = "tumbling:1m")]
fn shipments(flow: Start<WindowBatch<Shipment>>) -> Flow<()> {
    flow.done()
}

#[test]
fn flattened_fields_get_the_types_that_they_declare() {
    let fields: Fields<'_> = &[
        ("at", b"1767225605"),
        ("postcode", b"8001"),
        ("grams", b"8001"),
        ("litres", b"inf"),
        ("is_fragile", b"1"),
        ("floor", b"3"),
    ];
    let parcel = Parcel {
        postcode: "8001".into(),
        grams: 8001,
        litres: None,
        is_fragile: true,
    };
    let labels = [("floor".into(), "3".into())].into();
    assert_eq!(
        scan(shipments, &[fields]).values(),
        [Shipment {
            at: at(5),
            parcel,
            labels
        }]
    );
}

#[test]
fn messagepack_has_timestamps_of_three_sizes_and_no_number_that_is_not_finite() {
    let record = |name: &str, value: &[u8]| {
        [
            &[0x82][..],
            &encode("id").unwrap(),
            &encode("inv-3").unwrap(),
            &encode(name).unwrap(),
            value,
        ]
        .concat()
    };
    let seconds = at(0).as_millis() as u64 / 1_000;
    let packed = [
        record(
            "time",
            &[&[0xd6, 0xff][..], &(seconds as u32).to_be_bytes()].concat(),
        ),
        record(
            "time",
            &[
                &[0xd7, 0xff][..],
                &(250_000_000 << 34 | seconds).to_be_bytes(),
            ]
            .concat(),
        ),
        record(
            "time",
            &[
                &[0xc7, 12, 0xff][..],
                &1_000_u32.to_be_bytes(),
                &seconds.to_be_bytes(),
            ]
            .concat(),
        ),
        encode(&Invoice {
            time: at(1),
            discount: Some(f32::NAN),
            ..invoice()
        })
        .unwrap(),
        encode(&Invoice {
            time: at(2),
            weight: f64::INFINITY,
            ..invoice()
        })
        .unwrap(),
    ];
    let scanned = scan(invoices, &[&[("payload-msgpack", &packed.concat())]]);
    assert_eq!(scanned.reasons(), [("0#5".into(), Reason::Malformed)]);
    let after = |micros| Invoice {
        time: at(0) + std::time::Duration::from_micros(micros),
        ..invoice()
    };
    assert_eq!(scanned.values(), [0, 250_000, 1, 1_000_000].map(after));
}

#[test]
fn the_cause_of_a_malformed_record_names_its_field_and_never_its_value() {
    let long = format!(r#"{{"weight":"a, expected {}"}}"#, "secret".repeat(200));
    let cases: [(Fields<'_>, _); 7] = [
        (
            &[("payload", br#"{"weight":"secret, expected secret"}"#)],
            "field `weight`: expected f64",
        ),
        (
            &[("payload", br#"{"id":123456}"#)],
            "field `id`: expected a string",
        ),
        (
            &[("weight", b"secret")],
            "field `weight`: expected a finite number that fits f64",
        ),
        (
            &[("time", b"secret")],
            "field `time`: expected a time, but it does not fit the declared format",
        ),
        (
            &[(
                "payload-msgpack",
                &encode(&serde_json::json!({ "buyer": 123_456 })).unwrap(),
            )],
            "field `buyer`: expected a string",
        ),
        (&[("payload", b"{secret")], "the record is not JSON"),
        (
            &[("payload", long.as_bytes())],
            "field `weight`: expected f64",
        ),
    ];
    for (fields, cause) in cases {
        assert_eq!(scan(invoices, &[fields]).causes, [cause]);
    }
    let by_own_decoder = scan(staged, &[&[("payload", b"secret,1")]]);
    assert_eq!(
        by_own_decoder.causes,
        ["its type or its decoder refuses it, and the side output has their words"]
    );
    let latest = scan(invoices, &cases.map(|(fields, _)| fields)).causes;
    assert_eq!(latest, [6, 5, 4, 3].map(|case| cases[case].1));
}

#[test]
fn a_bad_entry_is_diverted_with_its_bytes_and_moves_no_watermark() {
    let huge = vec![b' '; (1 << 20) + 1];
    let deep = [&br#"{"n":1,"at":1767225601,"key":"#[..], &[b'['; 100_000]].concat();
    let scanned = scan(
        ticks,
        &[
            &[("payload", b"\xff\0\r\n")],
            &[("payload", br#"{"n":1}"#)],
            &[("note", b"hello"), ("from", b"elsewhere")],
            &[(
                "payload",
                &json(&Tick {
                    until: Some(at(0)),
                    ..tick(1, 90)
                }),
            )],
            &[("payload", &deep)],
            &[("payload-jsonl", b" \n")],
            &[("payload", &json(&tick(2, 106)))],
            &[("payload", &huge)],
            &[("payload", &json(&tick(3, 1)))],
        ],
    );
    let reasons: Vec<Reason> = scanned.rejected.iter().map(Rejected::reason).collect();
    assert_eq!(
        reasons,
        [
            &[Reason::Malformed; 6][..],
            &[Reason::Future, Reason::Oversized]
        ]
        .concat()
    );
    assert_eq!(scanned.rejected[0].raw(), b"\xff\0\r\n");
    assert_eq!(
        scanned.rejected[2].raw(),
        b"*4\r\n$4\r\nnote\r\n$5\r\nhello\r\n$4\r\nfrom\r\n$9\r\nelsewhere\r\n"
    );
    assert_eq!(scanned.rejected[7].raw(), huge);
    assert!(
        scanned.rejected[1]
            .detail()
            .unwrap()
            .contains("missing field `at`")
    );
    assert!(
        !format!("{:?}", scanned.rejected[2]).contains("hello"),
        "Debug shows no payload"
    );
    assert_eq!(scanned.records, [("8".into(), tick(3, 1))]);
}

#[test]
fn a_fast_clock_counts_for_no_later_than_its_arrival() {
    let entries: [Fields<'_>; 2] = [
        &[("payload", &json(&tick(1, 105)))],
        &[("payload", &json(&tick(2, 99)))],
    ];
    assert_eq!(scan(ticks, &entries).reasons(), []);
    assert_eq!(
        scan(
            vary(ticks, |trigger| trigger.inputs[0].max_ahead = None),
            &entries
        )
        .reasons(),
        [("1".into(), Reason::Late)]
    );
}

#[test]
fn each_record_of_a_packed_entry_has_its_own_position_and_fate() {
    let lines = [
        json(&tick(1, 50)),
        b"{oops".to_vec(),
        json(&tick(3, 0)),
        json(&tick(4, 51)),
    ]
    .join(&b'\n');
    let packed = [
        encode(&tick(5, 52)).unwrap(),
        encode("not a tick").unwrap(),
        encode(&tick(7, 53)).unwrap(),
        vec![0xdc, 0xff],
    ]
    .concat();
    let scanned = scan(
        ticks,
        &[
            &[("payload-jsonl", &lines)],
            &[("payload-msgpack", &packed)],
        ],
    );
    assert_eq!(
        scanned
            .records
            .iter()
            .map(|(position, _)| position)
            .collect::<Vec<_>>(),
        ["0#1", "0#4", "1#1", "1#3"]
    );
    let wanted = [
        ("0#2", Reason::Malformed),
        ("0#3", Reason::Late),
        ("1#2", Reason::Malformed),
        ("1#4", Reason::Malformed),
    ];
    assert_eq!(
        scanned.reasons(),
        wanted.map(|(position, reason)| (position.to_owned(), reason))
    );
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
        Ok(Burst {
            at: at(second.parse().unwrap()),
            count: count.parse().map_err(DecodeError::new)?,
        })
    }
}

#[derive(Default)]
struct Spread;

#[capability("test.spread", version = "1.0.0", effects = none)]
impl Spread {
    fn expand(&self, burst: Burst) -> Vec<Tick> {
        assert!(burst.count < 100, "too many");
        (1..=burst.count)
            .map(|n| Tick {
                at: burst.at,
                ..tick(n, 0)
            })
            .collect()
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
                    Ok(Tick {
                        key: "seen".into(),
                        ..tick.clone()
                    })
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
    let entries =
        ["1,4", "2,100", "soon,1", "3", "50,0", "4,1"].map(|text| [("payload", text.as_bytes())]);
    let scanned = scan(staged, &entries.each_ref().map(|fields| &fields[..]));
    let kept: Vec<_> = scanned
        .records
        .iter()
        .map(|(position, tick)| (&position[..], tick.n, &tick.key[..]))
        .collect();
    assert_eq!(kept, [("0.1", 1, "seen"), ("0.3", 3, "seen")]);
    // The burst at 50 was removed whole, and still moved the watermark.
    let wanted = [
        ("0.4", Reason::StageFailed),
        ("1", Reason::StageFailed),
        ("2", Reason::Malformed),
        ("3", Reason::Malformed),
        ("5.1", Reason::Late),
    ];
    assert_eq!(
        scanned.reasons(),
        wanted.map(|(position, reason)| (position.to_owned(), reason))
    );
    assert_eq!(scanned.rejected[0].detail(), Some("test.label: no fours"));
    assert_eq!(
        scanned.removed,
        [("test.drop-twos".into(), 1), ("test.spread".into(), 1)]
    );
}
