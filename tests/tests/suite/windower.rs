//! The windower against a naive model of the rules.

use std::collections::BTreeSet;

use flowx::{EntryId, EventTime, Reason, Record};
use flowx_engine::trigger::OnLate;
use flowx_engine::windowing::{Closed, END_OF_TIME, Holding, Offer, Windower};
use flowx_spec::ShapeOptions;
use flowx_spec::{Shape, TimeFormat};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Debug, Clone)]
struct Input {
    time: i64,
    length: Option<i64>,
    key: u8,
    id: Option<u8>,
}

/// End, start, key and members: the order in which windows close.
type Result = (i64, i64, u8, Vec<usize>);

#[derive(Default)]
struct Model {
    /// Each with its session's segment.
    open: Vec<(Result, i64)>,
    watermark: Option<i64>,
}

impl Model {
    fn is_closed(&self, shape: &Shape, end: i64) -> bool {
        if matches!(shape, Shape::Session { .. }) {
            self.watermark > Some(end)
        } else {
            self.watermark >= Some(end)
        }
    }

    fn offer(
        &mut self,
        shape: &Shape,
        divert_whole: bool,
        inputs: &[Input],
        index: usize,
    ) -> Option<Reason> {
        let Input {
            time,
            length,
            key,
            id,
        } = inputs[index];
        let repeats = |members: &[usize]| {
            id.is_some()
                && members
                    .iter()
                    .any(|member| (inputs[*member].id, inputs[*member].time) == (id, time))
        };
        let end = time + length.unwrap_or(0);
        match *shape {
            Shape::Fixed { size, hop, offset } => {
                let all: Vec<i64> = (-200..400)
                    .map(|k| k * hop + offset)
                    .filter(|start| *start <= time.max(end - 1) && time < start + size)
                    .collect();
                let open: Vec<i64> = all
                    .iter()
                    .copied()
                    .filter(|start| !self.is_closed(shape, start + size))
                    .collect();
                if all.is_empty() {
                    return Some(Reason::Unassigned);
                } else if open.is_empty() || (divert_whole && open.len() < all.len()) {
                    return Some(Reason::Late);
                } else if self
                    .open
                    .iter()
                    .any(|((_, _, of, members), _)| *of == key && repeats(members))
                {
                    return Some(Reason::Duplicate);
                }
                for start in &open {
                    match self
                        .open
                        .iter_mut()
                        .find(|((_, begins, of, _), _)| (begins, of) == (start, &key))
                    {
                        Some(((.., members), _)) => members.push(index),
                        None => self
                            .open
                            .push(((start + size, *start, key, vec![index]), 0)),
                    }
                }
                (open.len() < all.len()).then_some(Reason::PartlyLate)
            }
            Shape::Session { gap, cut } => {
                let mut merged = (end + gap, time, key, vec![index]);
                let segment = cut.map_or(0, |cut| time.div_euclid(cut));
                let touches = |((to, from, of, _), within): &(Result, i64)| {
                    (*of, *within) == (key, segment) && *from <= end + gap && time <= *to
                };
                if self
                    .open
                    .iter()
                    .any(|session| touches(session) && repeats(&session.0.3))
                {
                    return Some(Reason::Duplicate);
                } else if !self.open.iter().any(touches) && self.is_closed(shape, merged.0) {
                    return Some(Reason::Late);
                }
                for ((to, from, _, members), _) in
                    self.open.extract_if(.., |session| touches(session))
                {
                    merged = (
                        merged.0.max(to),
                        merged.1.min(from),
                        key,
                        [merged.3, members].concat(),
                    );
                }
                merged.3.sort_unstable();
                self.open.push((merged, segment));
                None
            }
            Shape::Calendar { .. } => unreachable!(),
        }
    }

    fn raise(&mut self, shape: &Shape, watermark: i64) -> Vec<Result> {
        self.watermark = self.watermark.max(Some(watermark));
        let (closed, open) = std::mem::take(&mut self.open)
            .into_iter()
            .partition::<Vec<_>, _>(|(window, _)| self.is_closed(shape, window.0));
        self.open = open;
        closed
            .into_iter()
            .map(|(window, _)| window)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }
}

type Subject<K> = Windower<usize, K, Holding>;

fn offer<K: flowx::Key>(
    windower: &mut Subject<K>,
    index: usize,
    time: i64,
    end: Option<i64>,
    key: &K,
    id: &[u8],
) -> Option<Reason> {
    let record = Record::new(
        index,
        EventTime::from_micros(time),
        EntryId::new(index as u64 + 1, 0).into(),
    );
    windower.offer(
        record,
        &Offer {
            key,
            end,
            id,
            bytes: 10,
        },
        || None,
    )
}

fn raise<K: flowx::Key>(
    windower: &mut Subject<K>,
    watermark: i64,
) -> Vec<(i64, i64, K, Vec<usize>)> {
    let mut all = Vec::new();
    if windower.raise(watermark) {
        windower.close_due(
            |Closed {
                 start,
                 end,
                 key,
                 state,
                 ..
             }| {
                all.push((
                    end,
                    start,
                    key,
                    state.iter().map(|record| **record).collect(),
                ))
            },
        );
    }
    all
}

fn shapes() -> impl Strategy<Value = Shape> {
    prop_oneof![
        (1..15_i64, 0..15_i64).prop_map(|(size, offset)| Shape::Fixed {
            size,
            hop: size,
            offset: offset % size
        }),
        (1..20_i64, 1..12_i64, 0..12_i64).prop_map(|(size, hop, offset)| Shape::Fixed {
            size,
            hop,
            offset: offset % hop
        }),
        (1..8_i64, prop::option::of(5..40_i64)).prop_map(|(gap, cut)| Shape::Session { gap, cut }),
    ]
}

fn inputs() -> impl Strategy<Value = Vec<Input>> {
    let one = (
        prop_oneof![3 => 0..4_i64, 1 => 0..40_i64],
        prop::option::weighted(0.15, 0..25_i64),
        0..3_u8,
        prop::option::of(0..2_u8),
    );
    prop::collection::vec(one, 0..90).prop_map(|drawn| {
        // A repeat of an id is the same event again, so only records without one vary in length.
        let input =
            |(index, (delay, length, key, id)): (i64, (i64, Option<i64>, u8, Option<u8>))| Input {
                time: index - 20 - delay,
                length: length.filter(|_| id.is_none()),
                key,
                id,
            };
        (0..).zip(drawn).map(input).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_agrees_with_the_model(shape in shapes(), lateness in 0..12_i64, divert_whole: bool, inputs in inputs()) {
        let on_late = if divert_whole { OnLate::Divert } else { OnLate::JoinOpen };
        let mut model = Model::default();
        let mut windower = Subject::new(shape.clone(), on_late, Holding);
        for (index, input) in inputs.iter().enumerate() {
            let reason = offer(&mut windower, index, input.time, input.length.map(|length| input.time + length), &input.key, input.id.as_slice());
            prop_assert_eq!(reason, model.offer(&shape, divert_whole, &inputs, index), "record {}", index);
            prop_assert_eq!(raise(&mut windower, input.time - lateness), model.raise(&shape, input.time - lateness));
            prop_assert_eq!(windower.open_windows(), model.open.len());
            let first_end = model.open.iter().map(|(window, _)| window.0).min();
            prop_assert_eq!(windower.next_due().is_some(), first_end.is_some());
            if let Some((due, end)) = windower.next_due().zip(first_end) {
                prop_assert!(due > windower.watermark() && !windower.closes(due - 1, end));
                prop_assert!(windower.closes(end + 1, end));
                prop_assert_eq!(windower.closes(end, end), matches!(shape, Shape::Fixed { .. }));
            }
        }
        prop_assert_eq!(raise(&mut windower, END_OF_TIME), model.raise(&shape, END_OF_TIME));
        prop_assert_eq!(windower.load(), Default::default());
    }
}

fn shape(window: &str, zone: Option<&str>, offset: Option<&str>) -> Shape {
    Shape::parse(ShapeOptions {
        window,
        zone,
        offset,
        cut: None,
    })
    .unwrap()
}

#[test]
fn a_million_keys_that_come_and_go_leave_nothing_behind() {
    for window in ["tumbling:1ms", "session:1ms"] {
        let mut windower = Subject::new(shape(window, None, None), OnLate::JoinOpen, Holding);
        let mut closed = 0;
        for key in 0..1_000_000_i64 {
            assert_eq!(offer(&mut windower, 0, key * 10, None, &key, &[]), None);
            closed += raise(&mut windower, key * 10).len();
            assert!(
                windower.bookkeeping() < 1_000,
                "{window}: {} slots for about 100 open windows",
                windower.bookkeeping()
            );
        }
        assert_eq!(closed + raise(&mut windower, END_OF_TIME).len(), 1_000_000);
        assert_eq!(windower.load(), Default::default());
    }
}

#[test]
fn calendar_windows_follow_their_zone() {
    let bounds = |shape: Shape, time: &str| {
        let mut windower = Subject::new(shape, OnLate::JoinOpen, Holding);
        offer(
            &mut windower,
            0,
            TimeFormat::default().parse(time).unwrap(),
            None,
            &(),
            &[],
        );
        let spelt = |(end, start, ..): (i64, i64, (), Vec<usize>)| {
            format!(
                "{} {}",
                EventTime::from_micros(start),
                EventTime::from_micros(end)
            )
        };
        raise(&mut windower, END_OF_TIME)
            .into_iter()
            .map(spelt)
            .collect::<Vec<_>>()
    };
    let berlin = Some("Europe/Berlin");
    assert_eq!(
        bounds(shape("tumbling:1d", berlin, None), "2026-10-25T22:59:59Z"),
        ["2026-10-24T22:00:00Z 2026-10-25T23:00:00Z"]
    );
    assert_eq!(
        bounds(
            shape("tumbling:1d", berlin, Some("6h")),
            "2026-03-29T03:59Z"
        ),
        ["2026-03-28T05:00:00Z 2026-03-29T04:00:00Z"]
    );
    assert_eq!(
        bounds(shape("tumbling:1w", berlin, None), "2026-03-29T12:00Z"),
        ["2026-03-22T23:00:00Z 2026-03-29T22:00:00Z"]
    );
    assert_eq!(
        bounds(shape("tumbling:3mo", berlin, None), "2026-03-31T22:00Z"),
        ["2026-03-31T22:00:00Z 2026-06-30T22:00:00Z"]
    );
    assert_eq!(
        bounds(shape("hopping:2mo/1mo", None, None), "2024-02-29T12:00Z"),
        [
            "2024-01-01T00:00:00Z 2024-03-01T00:00:00Z",
            "2024-02-01T00:00:00Z 2024-04-01T00:00:00Z"
        ]
    );
}

#[test]
fn hopping_windows_share_a_record() {
    let mut windower = Subject::new(
        shape("hopping:4us/1us", None, None),
        OnLate::JoinOpen,
        Holding,
    );
    offer(&mut windower, 7, 0, None, &(), &[]);
    assert_eq!(windower.load().records, 1);
    let mut addresses = Vec::new();
    windower.raise(END_OF_TIME);
    windower.close_due(|closed| addresses.push(std::ptr::from_ref::<usize>(&closed.state[0])));
    assert_eq!(addresses, [addresses[0]; 4]);
}

#[test]
fn a_record_that_would_open_too_many_windows_is_diverted() {
    let mut windower = Subject::new(shape("tumbling:1us", None, None), OnLate::JoinOpen, Holding);
    assert_eq!(
        offer(&mut windower, 0, 0, Some(10_001), &(), &[]),
        Some(Reason::Oversized)
    );
    assert_eq!(offer(&mut windower, 1, 0, Some(10_000), &(), &[]), None);
    assert_eq!(raise(&mut windower, END_OF_TIME).len(), 10_000);
}
