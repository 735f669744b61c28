//! A decoder of one's own, and the stages after it.

use flowx::prelude::*;
use flowx::{DecodeError, Decoder, Entry, Reason};
use schemars::JsonSchema;

use super::scan;
use crate::support::{Tick, at, tick};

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
pub fn staged(flow: Start<WindowBatch<Tick>>) -> Flow<()> {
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
