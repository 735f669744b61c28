//! What a seed decides before the run: the trigger, the stream and the tuning.

use std::time::Duration;

use fastrand::Rng;
use flowx::{Delivery, EventTime};
use flowx_engine::trigger::{Join, OnLate, Partitions, Trigger, WatermarkRule};
use flowx_hosting::Config;
use flowx_hosting::sink::SinkTraits;
use flowx_spec::{Correction, Shape, ShapeOptions};

use crate::ticks::{Tick, at};

/// The second at which the nodes' clocks begin, long after every record but those with a wrong year.
pub const NOW: i64 = 40 * 365 * 86_400;

const fn shape(window: &'static str) -> ShapeOptions<'static> {
    ShapeOptions {
        window,
        offset: None,
        zone: None,
        cut: None,
    }
}

/// Each with the seconds in one step of event time, chosen so that a window is a few steps long.
pub const SHAPES: [(ShapeOptions<'static>, i64); 8] = [
    (shape("tumbling:10s"), 1),
    (shape("hopping:12s/4s"), 1),
    (
        ShapeOptions {
            offset: Some("2s"),
            ..shape("hopping:4s/9s")
        },
        1,
    ),
    (shape("session:4s"), 1),
    (
        ShapeOptions {
            cut: Some("25s"),
            ..shape("session:6s")
        },
        1,
    ),
    (
        ShapeOptions {
            zone: Some("Europe/Berlin"),
            ..shape("tumbling:1d")
        },
        3 * 3_600,
    ),
    (
        ShapeOptions {
            zone: Some("America/New_York"),
            ..shape("hopping:2w/1w")
        },
        86_400,
    ),
    (shape("tumbling:1mo"), 3 * 86_400),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    OneLane,
    Partitioned,
    ByKey,
    /// Two inputs, the first of them partitioned.
    Aligned,
    Joined,
}

#[derive(Debug, Clone, Copy)]
pub struct Declared {
    pub layout: Layout,
    pub shape: usize,
    pub keyed: bool,
    pub folded: bool,
    pub watermark: WatermarkRule,
    pub on_late: OnLate,
    pub idles: bool,
    /// Whether the second input is.
    pub optional: bool,
    pub empty: u32,
}

pub enum Input {
    Entry(&'static [u8], Vec<u8>),
    Watermark(EventTime),
    Pause(Duration),
    End,
}

pub struct Scenario {
    pub declared: Declared,
    /// Whether the journal goes back to backups, and the stream of events loses its end.
    pub servers_forget: bool,
    pub sink: SinkTraits,
    /// Each with its stream.
    pub inputs: Vec<(&'static str, Input)>,
}

impl Declared {
    pub fn apply(self, trigger: &mut Trigger) {
        let shape = SHAPES[self.shape].0;
        let step = SHAPES[self.shape].1 * 1_000_000;
        trigger.shape = Shape::parse(shape).unwrap();
        trigger.on_late = self.on_late;
        trigger.empty = self.empty;
        trigger.join = trigger.join.map(|join| Join {
            before: 2 * step,
            after: 13 * step,
            ..join
        });
        for input in &mut trigger.inputs {
            input.watermark = self.watermark;
            input.idle = self.idles.then_some(400_000);
        }
        trigger.inputs[0].partitions = match self.layout {
            Layout::OneLane | Layout::Joined => Partitions::Whole,
            Layout::Partitioned => Partitions::Any(3),
            Layout::ByKey => Partitions::ByKey(3),
            Layout::Aligned => Partitions::Any(2),
        };
        if let Some(second) = trigger.inputs.get_mut(1) {
            second.optional = self.optional;
            second.cadence = Some(4 * step);
            second.clock = Correction {
                offset: -step,
                rate_ppm: 900.0,
                epoch: at(0).as_micros(),
            };
        }
    }

    fn streams(self) -> &'static [&'static str] {
        match self.layout {
            Layout::OneLane => &["ticks"],
            Layout::Partitioned | Layout::ByKey => &["ticks.0", "ticks.1", "ticks.2"],
            Layout::Aligned => &["ticks.0", "ticks.1", "tocks"],
            Layout::Joined => &["ticks", "tocks"],
        }
    }
}

impl Scenario {
    pub fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let shape = (seed % 8) as usize;
        let variant = seed / 8;
        let step = SHAPES[shape].1;
        let watermark = match rng.u8(..10) {
            0 => WatermarkRule::Source,
            1 => WatermarkRule::Off,
            _ => WatermarkRule::Lateness([0, 3, 15][rng.usize(..3)] * step * 1_000_000),
        };
        let window = SHAPES[shape].0.window;
        let layout = match variant / 4 % 6 {
            0 | 1 => Layout::OneLane,
            2 => Layout::ByKey,
            _ if window.starts_with("session") => Layout::ByKey,
            3 => Layout::Partitioned,
            5 if window.starts_with("tumbling") => Layout::Joined,
            _ => Layout::Aligned,
        };
        let keyed = layout == Layout::ByKey || (variant % 2 == 1 && layout != Layout::Joined);
        let declared = Declared {
            layout,
            shape,
            keyed,
            folded: variant / 2 % 2 == 1 && layout < Layout::Aligned,
            optional: rng.u8(..3) == 0,
            empty: if keyed || layout == Layout::Joined || window.starts_with("session") {
                0
            } else {
                rng.u32(..3)
            },
            watermark,
            on_late: if rng.u8(..4) == 0 {
                OnLate::Divert
            } else {
                OnLate::JoinOpen
            },
            idles: watermark != WatermarkRule::Off && rng.bool(),
        };

        // Calendar streams run through the March clock changes.
        let time = |steps: i64| at(steps * step + if step == 3 * 3_600 { 80 * 86_400 } else { 0 });
        let mut inputs = Vec::new();
        let mut sent = Vec::<Tick>::new();
        let mut now = 0;
        for round in 0..60 {
            let mut record = || {
                now += rng.i64(0..5);
                let start = now - [0, 0, 0, 3, 8, 30][rng.usize(..6)];
                let n = sent.len() as u32;
                let until = (rng.u8(..12) == 0).then(|| time(start + rng.i64(0..15)));
                let is_mistyped = until.is_none() && rng.u8(..40) == 0;
                let fresh = Tick {
                    n,
                    key: rng.char('a'..='c').into(),
                    at: if is_mistyped {
                        at(2 * NOW)
                    } else {
                        time(start)
                    },
                    until,
                    id: rng.bool().then_some(n),
                };
                let tick = sent
                    .iter()
                    .rev()
                    .nth(rng.usize(..40))
                    .filter(|_| rng.u8(..8) == 0)
                    .map_or(fresh, |earlier| Tick {
                        n,
                        ..earlier.clone()
                    });
                sent.push(tick.clone());
                if rng.u8(..25) == 0 {
                    "{\"n\":".to_owned()
                } else {
                    serde_json::to_string(&tick).unwrap()
                }
            };
            let records = [record(), record(), record()];
            // The last stream falls silent for a while.
            let streams = declared.streams();
            let any = rng.usize(..(streams.len() - usize::from((20..35).contains(&round))).max(1));
            let own = flowx_hosting::partition(&sent[sent.len() - 3].key, 3)
                .unwrap()
                .into();
            let stream = streams[if layout == Layout::ByKey && rng.u8(..8) > 0 {
                own
            } else {
                any
            }];
            inputs.push(match rng.u8(..8) {
                0 => (
                    stream,
                    Input::Entry(b"payload-jsonl", records.join("\n").into()),
                ),
                _ => (stream, Input::Entry(b"payload", records[0].clone().into())),
            });
            now += if rng.u8(..30) == 0 { 40 } else { -3 };
            match rng.u8(..16) {
                0 => inputs.push((
                    stream,
                    Input::Pause(Duration::from_millis(rng.u64(..5_000))),
                )),
                1..6 => inputs.push((stream, Input::Pause(Duration::from_millis(rng.u64(..100))))),
                6..9 if watermark == WatermarkRule::Source => {
                    inputs.push((stream, Input::Watermark(time(now - 5))))
                }
                _ => {}
            }
        }
        for stream in declared.streams() {
            inputs.extend([
                (*stream, Input::Pause(Duration::from_millis(rng.u64(..800)))),
                (*stream, Input::End),
            ]);
        }
        // An advance that timing decides may be made otherwise after a restore, and the calm run could not follow that.
        let servers_forget = !declared.idles && !declared.optional && rng.bool();
        Self {
            declared,
            servers_forget,
            sink: sink_traits(rng),
            inputs,
        }
    }
}

fn sink_traits(rng: &mut Rng) -> SinkTraits {
    let mut traits = SinkTraits::two_phase("a simulated sink");
    if rng.u8(..3) == 0 {
        traits.delivery = Delivery::EffectivelyOnce;
    }
    traits.max_rows = [2, 7, 10_000][rng.usize(..3)];
    traits.gather = Duration::from_millis([0, 0, 600][rng.usize(..3)]);
    traits
}

/// Each node draws its own, since no tuning may change a result.
pub fn tuning(rng: &mut Rng) -> Config {
    Config::new()
        .node(rng.u64(..).to_string())
        .channel_capacity([1, 8, 24, 1_000][rng.usize(..4)])
        .parallelism([1, 2, 8][rng.usize(..3)])
        .transactions([1, 4][rng.usize(..2)])
        .checkpoint(Duration::from_millis([1, 50, 2_000][rng.usize(..3)]))
        .lease_ttl(Duration::from_millis(400))
        .io_timeout(Duration::from_secs(1))
        .shutdown_timeout(Duration::from_millis(rng.u64(..200)))
        .retention(Duration::ZERO)
        .max_parked_run(u32::MAX)
}
