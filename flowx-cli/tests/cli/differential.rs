//! `flowx replay` and a real host make the same windows of generated streams, and divert the same records.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use flowx::dynamic::{Catalog, DynamicFlow, Effects, Identity, Inlet, Intake, TriggerSpec};
use flowx::prelude::*;
use flowx_hosting::{Config, Database, Files, Host};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Desk;

/// Each shape's keys, and the seconds in one step of event time.
const SHAPES: [(&[(&str, &str)], i64); 8] = [
    (&[("window", "tumbling:10s")], 1),
    (&[("window", "hopping:12s/4s")], 1),
    (&[("window", "hopping:4s/9s"), ("offset", "2s")], 1),
    (&[("window", "session:4s")], 1),
    (&[("window", "session:6s"), ("cut", "25s")], 1),
    (
        &[("window", "tumbling:1d"), ("zone", "Europe/Berlin")],
        3 * 3_600,
    ),
    (
        &[("window", "hopping:2w/1w"), ("zone", "America/New_York")],
        86_400,
    ),
    (&[("window", "tumbling:1mo")], 3 * 86_400),
];

#[derive(Event, Serialize, Deserialize, JsonSchema)]
struct Row {
    n: u64,
    k: String,
    #[event_id]
    id: Option<u64>,
    #[event_time]
    at: EventTime,
    #[event_end]
    until: Option<EventTime>,
}

/// One line for each window and each diverted record.
#[derive(Clone, Default)]
struct Facts(Arc<Mutex<Vec<String>>>);

impl Facts {
    fn window<'a>(&self, window: Window, key: &str, rows: impl Iterator<Item = &'a Row>) {
        let numbers: Vec<u64> = rows.map(|row| row.n).collect();
        let sum: u64 = numbers.iter().sum();
        let line = format!(
            "{} {} {key} {} {sum}",
            window.start(),
            window.end(),
            numbers.len()
        );
        self.0.lock().unwrap().push(line);
    }

    fn sorted(&self) -> Vec<String> {
        let mut facts = self.0.lock().unwrap().clone();
        facts.sort();
        facts
    }
}

impl SideOutput for Facts {
    async fn write(&self, rejected: &[Rejected]) -> Result<(), StepError> {
        for record in rejected {
            let index = record.position().entry().major() - 1;
            let line = format!(
                "{} {index} {}",
                record.input().unwrap_or_default(),
                record.reason()
            );
            self.0.lock().unwrap().push(line);
        }
        Ok(())
    }
}

#[capability("differential.note", version = "1.0.0", effects = none)]
impl Facts {
    fn run(&self, window: &Aligned<(Row, Row, Row), String>) {
        let (a, b, c) = window.inputs();
        self.window(
            window.window(),
            window.key(),
            a.iter().chain(b.iter()).chain(c.iter()),
        );
    }
}

/// Disordered rows, some with an end, some repeated and some damaged.
fn stream(random: &mut Rng, step: i64) -> String {
    let time = |steps: i64| EventTime::from_secs(1_709_251_200 + steps * step);
    let mut now = 0;
    let mut lines = Vec::<String>::new();
    for n in 0..150 {
        now += random.i64(0..3) + if random.u8(..40) == 0 { 30 } else { 0 };
        let start = now - [0, 0, 0, 2, 7, 25][random.usize(..6)];
        let row = Row {
            n,
            k: random.char('a'..='c').into(),
            id: random.bool().then_some(n),
            at: time(start),
            until: (random.u8(..10) == 0).then(|| time(start + random.i64(0..12))),
        };
        lines.push(match random.u8(..30) {
            0 if n > 0 => json!({ "n": n, "k": "a", "at": "never" }).to_string(),
            1 if n > 0 => lines[lines.len() - 1].clone(),
            _ => serde_json::to_string(&row).unwrap(),
        });
    }
    lines.join("\n") + "\n"
}

#[tokio::main]
async fn by_host(desk: &Desk, subscribe: impl FnOnce(Host, Facts) -> Host) -> Vec<String> {
    let facts = Facts::default();
    let config = Config::new()
        .streams(Files::new(desk.path("")).finite())
        .journal(Database::sqlite(desk.path("journal.sqlite")).await.unwrap());
    subscribe(Host::builder(config), facts.clone())
        .start()
        .await
        .unwrap()
        .wait()
        .await
        .unwrap();
    facts.sorted()
}

fn by_replay(desk: &Desk, flags: &str) -> Vec<String> {
    let roles = "--time at --end until --id id --key k --value n --max-ahead off";
    let fact = |line: &Value| {
        let text = |name: &str| line[name].as_str().unwrap_or_default();
        match text("type") {
            "window" => {
                let sum = line["sum"].as_f64().unwrap();
                Some(format!(
                    "{} {} {} {} {sum}",
                    text("start"),
                    text("end"),
                    text("key"),
                    line["count"]
                ))
            }
            "rejected" => Some(format!(
                "{} {} {}",
                text("input"),
                line["index"],
                text("reason")
            )),
            _ => None,
        }
    };
    let mut facts: Vec<_> = desk
        .json(&format!("replay {flags} {roles}"))
        .iter()
        .filter_map(fact)
        .collect();
    facts.sort();
    facts
}

#[test]
fn one_input_gives_the_same_for_every_shape() {
    for seed in 0..32 {
        let (shape, step) = SHAPES[seed % SHAPES.len()];
        let mut random = Rng::with_seed(seed as u64);
        let desk = Desk::with("a.jsonl", stream(&mut random, step));
        let lateness = format!("{}s", [0, 3, 15][random.usize(..3)] * step);
        let on_late = if random.bool() { "Divert" } else { "JoinOpen" };
        let mut trigger = TriggerSpec::new("a")
            .with("key", ["k"])
            .with("max_ahead", "off")
            .with("parallelism", 32);
        let mut flags = "a.jsonl".to_owned();
        for (key, value) in shape
            .iter()
            .copied()
            .chain([("lateness", &*lateness), ("on_late", on_late)])
        {
            trigger = trigger.with(key, value);
            flags += &format!(" --{} {value}", key.replace('_', "-"));
        }
        let hosted = by_host(&desk, |host, facts| {
            let identity = |id| Identity::new(id, "1.0.0").unwrap();
            let noted = facts.clone();
            let note = move |batch: &WindowBatch<Row, String>, _: &StepContext| {
                noted.window(batch.window(), batch.key(), batch.iter());
                std::future::ready(Ok(()))
            };
            let catalog = Catalog::default().with_fn(identity("note"), Effects::None, note);
            let inlet = Inlet::new(Intake::standard(), |row: &Row, key| {
                *key = Some(row.k.clone())
            });
            let flow =
                DynamicFlow::of_batches(identity("differential"), &trigger, [inlet]).unwrap();
            host.subscribe_dynamic(flow.step(&catalog, "note").unwrap(), facts)
        });
        assert!(hosted.len() > 20, "seed {seed} does next to nothing");
        assert_eq!(by_replay(&desk, &flags), hosted, "seed {seed}: {flags}");
    }
}

macro_rules! three_inputs_agree {
    ($window:literal, $zone:literal, $step:expr) => {{
        #[flow("differential", version = "1.0.0", profile = Streaming)]
        #[stream_trigger(
            "all", window = $window, zone = $zone, key = k, max_ahead = "off", lateness = "3s", parallelism = 32,
            inputs = [a("a"), b("b", lateness = "1d"), c("c", clock_offset = "-2s")]
        )]
        fn aligned(flow: Start<Aligned<(Row, Row, Row), String>>) -> Flow<()> {
            flow.step::<Facts>().done()
        }
        for seed in 0..3 {
            let mut random = Rng::with_seed(seed);
            let desk = Desk::new();
            for name in ["a.jsonl", "b.jsonl", "c.jsonl"] {
                desk.write(name, stream(&mut random, $step));
            }
            let hosted = by_host(&desk, |host, facts| host.provide(facts.clone()).subscribe(aligned, facts));
            let inputs = "a.jsonl b.jsonl c.jsonl --lateness 3s --set b.lateness=1d --set c.clock-offset=-2s";
            let flags = format!("{inputs} --window {} --zone {}", $window, $zone);
            assert!(hosted.len() > 20, "seed {seed} does next to nothing");
            assert_eq!(by_replay(&desk, &flags), hosted, "seed {seed}: {flags}");
        }
    }};
}

#[test]
fn several_inputs_give_the_same_for_every_shape_that_takes_them() {
    three_inputs_agree!("tumbling:10s", "UTC", 1);
    three_inputs_agree!("hopping:12s/4s", "UTC", 1);
    three_inputs_agree!("hopping:4s/9s", "UTC", 1);
    three_inputs_agree!("tumbling:1d", "Europe/Berlin", 3 * 3_600);
    three_inputs_agree!("tumbling:1mo", "America/New_York", 3 * 86_400);
}
