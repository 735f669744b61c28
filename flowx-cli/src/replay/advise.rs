//! `flowx advise`: measures disorder, and tries the latenesses that it suggests.
//!
//! A record's *disorder* is how far it is behind the highest event time before it. A lateness of
//! at least that keeps it, wherever the window's bounds fall.

use std::io::{self, BufReader, BufWriter, Seek, Write};

use flowx::Reason;
use flowx_engine::windowing::clock_of;
use flowx_spec::{MAX_DURATION, check_name, format_duration, micros};
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;
use serde_json::json;
use tempfile::SpooledTempFile;

use super::draft::Draft;
use super::driver::Driver;
use super::reader::Reader;
use super::rules::{DAY, OrderOptions, Rules};
use super::{Common, UNSORTED};
use crate::error::Error;
use crate::histogram::Histogram;
use crate::input::{Event, Input, Place, TimeSource};
use crate::terminal::{Align, Out, Table, counted, note};

const SECOND: i64 = 1_000_000;
/// Without `--window`, the shortest of these that holds ten records of a source on average.
const WINDOWS: [i64; 6] = [
    SECOND,
    10 * SECOND,
    60 * SECOND,
    300 * SECOND,
    3_600 * SECOND,
    86_400 * SECOND,
];
/// The upper ends of the rows that show the distribution.
const BANDS: [i64; 11] = [
    0,
    1_000,
    10_000,
    100_000,
    SECOND,
    10 * SECOND,
    60 * SECOND,
    600 * SECOND,
    3_600 * SECOND,
    86_400 * SECOND,
    i64::MAX,
];
/// Each share of records to keep, in thousandths. The trigger gets the second.
const SHARES: [(&str, u64); 3] = [("99%", 990), ("99.9%", 999), ("all", 1_000)];
const SPOOL_BYTES: usize = 16 << 20;
/// How many keys are told apart, to choose a window.
const MAX_KEYS: usize = 100_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    order: OrderOptions,
    /// Print a project file for this input, with the types of its fields inferred
    #[arg(long, conflicts_with = "json")]
    project: bool,
}

#[derive(Default)]
struct Survey {
    disorder: Histogram,
    /// The same without *stale* records: those from before the file began, by more than a day and its span so far.
    fresh_disorder: Histogram,
    left_out: u64,
    keys: usize,
    /// The first clock reading, and the highest with its record.
    first: i64,
    newest: Option<(i64, Place)>,
    /// The greatest disorder, its record, and the record that it was behind.
    worst: Option<(i64, Place, Place)>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "lateness")]
struct Trial {
    keeps: &'static str,
    lateness: String,
    lateness_us: i64,
    late: u64,
    peak_records: u64,
    peak_bytes: u64,
    peak_windows: u64,
}

impl Trial {
    fn of(
        Driver {
            summary,
            peak_bytes,
            ..
        }: &Driver,
        keeps: &'static str,
        lateness: i64,
    ) -> Self {
        Self {
            keeps,
            lateness: format_duration(lateness),
            lateness_us: lateness,
            late: [Reason::Late, Reason::PartlyLate]
                .iter()
                .filter_map(|reason| summary.rejected.get(reason.as_str()))
                .sum(),
            peak_records: summary.peak_records,
            peak_bytes: *peak_bytes,
            peak_windows: summary.peak_windows,
        }
    }
}

fn spool_failed(error: impl std::fmt::Display) -> Error {
    Error::System(format!(
        "cannot use a temporary file: {error}; set TMPDIR to a directory with room"
    ))
}

/// Also copies the events to `spool`, since standard input cannot be read twice.
fn survey(input: &mut Input, rules: &Rules, spool: &mut impl Write) -> Result<Survey, Error> {
    let mut reader = Reader::new(input, rules, Some(rules.shape.longest()))?;
    let mut survey = Survey::default();
    let mut keys = foldhash::HashSet::default();
    while let Some((place, fault)) = reader.next()? {
        let event = &reader.event;
        let clock = fault
            .is_none()
            .then(|| clock_of(event.time, event.arrival, rules.max_ahead));
        let Some(clock) = clock.flatten() else {
            survey.left_out += 1;
            continue;
        };
        let (newest, newest_place) = *survey.newest.get_or_insert_with(|| {
            survey.first = clock;
            (clock, place)
        });
        let disorder = (newest - event.time).max(0);
        survey.disorder.add(disorder);
        if survey.first - event.time <= DAY.max(newest - survey.first) {
            survey.fresh_disorder.add(disorder);
        }
        // The first record may be the stale one.
        if survey.disorder.count() == 2 && clock - survey.first > DAY {
            survey.first = clock;
        }
        if disorder > survey.worst.map_or(0, |(worst, ..)| worst) {
            survey.worst = Some((disorder, place, newest_place));
        }
        if clock > newest {
            survey.newest = Some((clock, place));
        }
        if keys.len() < MAX_KEYS && !keys.contains(&event.key) {
            keys.insert(event.key.clone());
        }
        rmp_serde::encode::write(spool, event).map_err(spool_failed)?;
    }
    Ok(Survey {
        keys: keys.len(),
        ..survey
    })
}

impl Survey {
    /// How many stale records no lateness should wait for. Where they are many, the file is merely unsorted.
    fn stale(&self) -> u64 {
        let stale = self.disorder.count() - self.fresh_disorder.count();
        if stale == 1 || stale * 20 <= self.disorder.count() {
            stale
        } else {
            0
        }
    }

    fn span(&self) -> i64 {
        self.newest.map_or(0, |(newest, _)| newest - self.first)
    }

    /// The lateness that keeps so many thousandths of the records that are worth waiting for.
    fn lateness(&self, thousandths: u64) -> i64 {
        let disorder = if self.stale() > 0 {
            &self.fresh_disorder
        } else {
            &self.disorder
        };
        disorder.quantile(thousandths).min(micros(MAX_DURATION))
    }

    /// Whether a quarter of the records are behind by a good part of all the time that the file covers.
    fn seems_unsorted(&self) -> bool {
        self.lateness(750) > self.span() / 4
    }

    fn window(&self) -> String {
        let interval = self.span() as f64 * self.keys as f64 / self.disorder.count() as f64;
        let length = WINDOWS
            .into_iter()
            .find(|length| *length as f64 >= 10.0 * interval)
            .unwrap_or(86_400 * SECOND);
        format!("tumbling:{}", format_duration(length))
    }

    /// The bands up to the last that has a record, each with its count.
    fn bands(&self) -> Vec<(i64, u64)> {
        let mut below = 0;
        let band = |limit| {
            let within = self.disorder.count_up_to(limit);
            (below < self.disorder.count())
                .then(|| (limit, within - std::mem::replace(&mut below, within)))
        };
        BANDS.into_iter().map_while(band).collect()
    }
}

pub fn run(
    Args {
        common,
        order,
        project,
    }: &Args,
    out: &mut Out,
) -> Result<(), Error> {
    let provisional = common.rules(order, Some("tumbling:1m"))?;
    let mut input = common.open()?;
    let draft = project.then(|| Draft::of(common, &input)).transpose()?;
    let mut spool = BufWriter::new(SpooledTempFile::new(SPOOL_BYTES));
    let survey = survey(&mut input, &provisional, &mut spool)?;
    if survey.disorder.count() == 0 {
        return Err(Error::invalid(
            "no record is left to measure; check --start, --until and --max-ahead",
        ));
    }
    let base = common.rules(order, Some(&survey.window()))?;
    let latenesses = SHARES.map(|(_, share)| survey.lateness(share));
    if let Some(draft) = draft {
        // The input of a project ends, so an unsorted one needs no lateness.
        let lateness =
            (!survey.seems_unsorted() || common.origin.stream.is_some()).then_some(latenesses[2]);
        return Ok(draft.write(&Rules { lateness, ..base }, out)?);
    }
    let mut drivers = latenesses.map(|lateness| {
        let on_late = base.on_late.without_stopping();
        Driver::counting(Rules {
            lateness: Some(lateness),
            on_late,
            ..base.clone()
        })
    });
    let mut spool = spool.into_inner().map_err(spool_failed)?;
    spool.rewind().map_err(spool_failed)?;
    let mut events = rmp_serde::Deserializer::new(BufReader::new(spool));
    for _ in 0..survey.disorder.count() {
        let event: Event = serde::Deserialize::deserialize(&mut events).map_err(spool_failed)?;
        for trial in &mut drivers {
            if let Ok(driver) = trial
                && let Err(limit) = driver.take(0, None, &event, &mut ())
            {
                *trial = Err(limit);
            }
        }
    }

    // One lateness that holds too much says nothing against the others.
    let mut trials = Vec::new();
    for ((driver, lateness), (keeps, _)) in drivers.into_iter().zip(latenesses).zip(SHARES) {
        match driver {
            Ok(driver) => trials.push(Trial::of(&driver, keeps, lateness)),
            Err(limit) => note(format_args!(
                "A lateness of {} cannot be tried: {limit}.",
                format_duration(lateness)
            )),
        }
    }
    if survey.seems_unsorted() {
        note(UNSORTED);
    }
    let trigger = trigger(
        common,
        &input,
        &Rules {
            lateness: Some(latenesses[1]),
            ..base
        },
    );
    if !common.json {
        return Ok(print(
            out,
            &survey,
            &trials,
            common.window.window.is_none(),
            &trigger,
        )?);
    }
    for (limit, records) in survey.bands() {
        out.json(&json!({ "type": "disorder", "up_to": (limit < i64::MAX).then(|| format_duration(limit)), "records": records }))?;
    }
    trials.iter().try_for_each(|trial| out.json(trial))?;
    let records = survey.disorder.count();
    Ok(out.json(
        &json!({ "type": "summary", "records": records, "left_out": survey.left_out, "stale": survey.stale(), "trigger": trigger }),
    )?)
}

fn print(
    out: &mut Out,
    survey: &Survey,
    trials: &[Trial],
    chose_window: bool,
    trigger: &str,
) -> io::Result<()> {
    let total = survey.disorder.count();
    writeln!(
        out,
        "How far {} were behind the newest one before them:\n",
        counted(total, "record")
    )?;
    let mut table = Table::new(&[
        ("behind", Align::Left),
        ("records", Align::Right),
        ("share", Align::Right),
        ("", Align::Left),
    ]);
    for (limit, count) in survey.bands() {
        let band = match limit {
            0 => "in order".into(),
            i64::MAX => "more".into(),
            _ => format!("up to {}", format_duration(limit)),
        };
        let share = count as f64 / total as f64;
        let bar = "#".repeat((share * 40.0).ceil() as usize);
        table.row(
            out,
            vec![
                band,
                HumanCount(count).to_string(),
                format!("{:.2}%", share * 100.0),
                bar,
            ],
        )?;
    }
    table.flush(out)?;
    if let Some((disorder, record, newest)) = survey.worst {
        writeln!(
            out,
            "\nThe worst is {record}, {} behind {newest}.",
            format_duration(disorder)
        )?;
    }
    if survey.stale() > 0 {
        let stale = counted(survey.stale(), "record");
        writeln!(
            out,
            "Stale: {stale} from long before the file began. The shares below are of the others."
        )?;
    }
    if survey.left_out > 0 {
        writeln!(
            out,
            "Left out: {}, which `flowx validate` lists.",
            counted(survey.left_out, "unusable record")
        )?;
    }

    writeln!(out)?;
    let columns = [
        "to keep",
        "lateness",
        "late here",
        "peak records",
        "peak size",
        "peak windows",
    ];
    let mut table = Table::new(&columns.map(|name| {
        (
            name,
            if name == columns[0] {
                Align::Left
            } else {
                Align::Right
            },
        )
    }));
    for trial in trials {
        let [late, records, windows] = [trial.late, trial.peak_records, trial.peak_windows]
            .map(|count| HumanCount(count).to_string());
        let size = HumanBytes(trial.peak_bytes).to_string();
        table.row(
            out,
            vec![
                trial.keeps.into(),
                trial.lateness.clone(),
                late,
                records,
                size,
                windows,
            ],
        )?;
    }
    table.flush(out)?;
    let window = if chose_window {
        " The window is a first guess; try others with --window."
    } else {
        ""
    };
    writeln!(out, "\nThis keeps at least 99.9%.{window}\n")?;
    out.line(trigger)
}

fn trigger(common: &Common, input: &Input, rules: &Rules) -> String {
    let stem = common
        .origin
        .file
        .as_ref()
        .and_then(|file| file.file_prefix()?.to_str())
        .filter(|stem| *stem != "-");
    let source = common
        .origin
        .stream
        .as_deref()
        .or(stem)
        .filter(|name| check_name(name).is_ok())
        .unwrap_or("events");
    let fields: Vec<_> = input
        .decoder
        .keys
        .iter()
        .map(|slot| field_name(&slot.name, input.columns().is_none()))
        .collect();
    let key = match &fields[..] {
        [] => None,
        [only] => Some(only.clone()),
        several => Some(format!("({})", several.join(", "))),
    };
    let max_record = common.layout.max_record;
    let others = [
        ("key", key),
        (
            "time",
            (input.decoder.time_source == TimeSource::EntryId).then(|| "EntryId".into()),
        ),
        (
            "payload",
            common
                .layout
                .payload
                .as_ref()
                .map(|field| format!("{field:?}")),
        ),
        (
            "max_record",
            (max_record != 1 << 20).then(|| format!("\"{max_record}\"")),
        ),
    ];
    let arguments = rules.declaration().into_iter().chain(
        others
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?))),
    );
    format!(
        "#[stream_trigger({source:?}{})]",
        arguments
            .map(|(key, value)| format!(", {key} = {value}"))
            .collect::<String>()
    )
}

/// What a Rust struct would call a field.
fn field_name(name: &str, may_nest: bool) -> String {
    let identifier = |part: &str| {
        let word = heck::AsSnakeCase(part).to_string();
        match word.as_str() {
            "type" | "ref" | "match" | "in" | "use" | "box" | "mod" | "loop" | "move" | "final" => {
                format!("r#{word}")
            }
            _ if word.starts_with(char::is_alphabetic) => word,
            _ => format!("field_{word}"),
        }
    };
    if may_nest {
        name.split('.')
            .map(identifier)
            .collect::<Vec<_>>()
            .join(".")
    } else {
        identifier(name)
    }
}
