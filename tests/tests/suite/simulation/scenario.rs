//! What a seed decides before the run: the trigger, the stream and the tuning.

use std::time::Duration;

use fastrand::Rng;
use flowx::__private::{OnLate, ShapeOptions, Trigger, WatermarkRule};
use flowx::EventTime;
use flowx_hosting::Config;

use crate::support::{Tick, at};

const fn shape(window: &'static str) -> ShapeOptions<'static> {
    ShapeOptions { window, offset: None, zone: None, cut: None }
}

/// Each with the seconds in one step of event time, chosen so that a window is a few steps long.
pub const SHAPES: [(ShapeOptions<'static>, i64); 8] = [
    (shape("tumbling:10s"), 1),
    (shape("hopping:12s/4s"), 1),
    (ShapeOptions { offset: Some("2s"), ..shape("hopping:4s/9s") }, 1),
    (shape("session:4s"), 1),
    (ShapeOptions { cut: Some("25s"), ..shape("session:6s") }, 1),
    (ShapeOptions { zone: Some("Europe/Berlin"), ..shape("tumbling:1d") }, 3 * 3_600),
    (ShapeOptions { zone: Some("America/New_York"), ..shape("hopping:2w/1w") }, 86_400),
    (shape("tumbling:1mo"), 3 * 86_400),
];

#[derive(Debug, Clone, Copy)]
pub struct Declared {
    pub shape: usize,
    pub keyed: bool,
    pub folded: bool,
    pub watermark: WatermarkRule,
    pub on_late: OnLate,
    pub idles: bool,
}

pub enum Input {
    Entry(&'static [u8], Vec<u8>),
    Watermark(EventTime),
    Pause(Duration),
}

pub struct Scenario {
    pub declared: Declared,
    pub inputs: Vec<Input>,
}

impl Declared {
    pub fn apply(self, trigger: &mut Trigger) {
        (trigger.shape, trigger.watermark, trigger.on_late) =
            (SHAPES[self.shape].0, self.watermark, self.on_late);
        trigger.idle = self.idles.then_some(400_000);
    }
}

impl Scenario {
    pub fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let (shape, variant) = ((seed % 8) as usize, seed / 8);
        let step = SHAPES[shape].1;
        let watermark = match rng.u8(..10) {
            0 => WatermarkRule::Source,
            1 => WatermarkRule::Off,
            _ => WatermarkRule::Lateness([0, 3, 15][rng.usize(..3)] * step * 1_000_000),
        };
        let declared = Declared {
            shape,
            keyed: variant % 2 == 1,
            folded: variant / 2 % 2 == 1,
            watermark,
            on_late: if rng.u8(..4) == 0 { OnLate::Divert } else { OnLate::JoinOpen },
            idles: watermark != WatermarkRule::Off && rng.bool(),
        };

        // Calendar streams run through the March clock changes.
        let time = |steps: i64| at(steps * step + if step == 3 * 3_600 { 80 * 86_400 } else { 0 });
        let (mut inputs, mut sent, mut now) = (Vec::new(), Vec::<Tick>::new(), 0);
        for _ in 0..60 {
            let mut record = || {
                now += rng.i64(0..5);
                let start = now - [0, 0, 0, 3, 8, 30][rng.usize(..6)];
                let n = sent.len() as u32;
                let until = (rng.u8(..12) == 0).then(|| time(start + rng.i64(0..15)));
                let fresh = Tick {
                    n,
                    key: rng.char('a'..='c').into(),
                    at: time(start),
                    until,
                    id: rng.bool().then_some(n),
                };
                let tick = sent
                    .iter()
                    .rev()
                    .nth(rng.usize(..40))
                    .filter(|_| rng.u8(..8) == 0)
                    .map_or(fresh, |earlier| Tick { n, ..earlier.clone() });
                sent.push(tick.clone());
                if rng.u8(..25) == 0 { "{\"n\":".to_owned() } else { serde_json::to_string(&tick).unwrap() }
            };
            let records = [record(), record(), record()];
            inputs.push(match rng.u8(..8) {
                0 => Input::Entry(b"payload-jsonl", records.join("\n").into()),
                _ => Input::Entry(b"payload", records[0].clone().into()),
            });
            now -= 3;
            match rng.u8(..16) {
                0 => inputs.push(Input::Pause(Duration::from_millis(rng.u64(..5_000)))),
                1..6 => inputs.push(Input::Pause(Duration::from_millis(rng.u64(..100)))),
                6..9 if watermark == WatermarkRule::Source => inputs.push(Input::Watermark(time(now - 5))),
                _ => {}
            }
        }
        Self { declared, inputs }
    }
}

/// Each node draws its own, since no tuning may change a result.
pub fn tuning(rng: &mut Rng) -> Config {
    Config::new()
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
