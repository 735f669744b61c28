//! `flowx drift`: reads anchors from a file, and shows what `flowx::clock` makes of them.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::PathBuf;

use flowx::clock::{self, Anchor, Fit, FitError, MAX_DRIFT_ANCHORS, MAX_OFFSET_ANCHORS};
use flowx::{EventTime, Reason};
use flowx_spec::{format_duration, micros};
use serde::Serialize;

use crate::config::ConfigFile;
use crate::error::Error;
use crate::input::{
    Event, Fault, Input, Layout, Notation, Origin, Place, Reading, Roles, Spelling,
};
use crate::results::{Diverted, Time};
use crate::terminal::{Out, counted, note};

/// How many of the largest residuals a person is shown.
const WORST: usize = 3;
const MAX_UNUSABLE: usize = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// A record for each moment that two clocks have timed; `-` is standard input
    file: Option<PathBuf>,
    /// The time by the clock that is to be corrected
    #[arg(long, value_name = "FIELD")]
    observed: String,
    /// The time by the clock that is trusted
    #[arg(long, value_name = "FIELD")]
    reference: String,
    /// Estimate a constant offset, and no rate
    #[arg(long)]
    constant: bool,
    #[command(flatten)]
    config: ConfigFile,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    spelling: Spelling,
    #[command(flatten)]
    layout: Layout,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Line {
    Fit {
        rate_ppm: f64,
        offset_ms: f64,
        epoch: Time,
        anchors: usize,
        pairs: usize,
        median_residual_ms: f64,
        max_residual_ms: f64,
        /// The key of a trigger's input that takes `correction`.
        option: &'static str,
        correction: String,
    },
    Anchor {
        #[serde(flatten)]
        place: Place,
        observed: EventTime,
        reference: EventTime,
        residual_ms: f64,
    },
}

type Anchors = Vec<(Place, Anchor)>;

/// Stops after one anchor too many, which the estimate then refuses.
fn read(args: &Args) -> Result<(Anchors, Vec<Diverted>), Error> {
    // The decoder reads a second time as a record's arrival.
    let notation = Notation {
        time: Some(args.observed.clone()),
        arrival: Some(args.reference.clone()),
        spelling: args.spelling.clone(),
        time_is_optional: false,
        flags: ["--observed", "--reference"],
    };
    let reading = Reading {
        layout: args.layout.clone(),
        notation,
        roles: Roles::default(),
    };
    let mut input = Input::open(&Origin::of_file(args.file.clone()), &reading)?;
    let limit = if args.constant {
        MAX_OFFSET_ANCHORS
    } else {
        MAX_DRIFT_ANCHORS
    };
    let mut anchors = Vec::new();
    let mut unusable = Vec::new();
    let mut event = Event::default();
    while anchors.len() <= limit
        && unusable.len() <= MAX_UNUSABLE
        && let Some((place, fault)) = input.read(&mut event)?
    {
        let absent = || {
            Fault::new(
                Reason::Malformed,
                format!("`{}` is missing or empty", args.reference),
            )
        };
        match fault.map_or_else(|| event.arrival.ok_or_else(absent), Err) {
            Ok(reference) => {
                let [observed, reference] = [event.time, reference].map(EventTime::from_micros);
                anchors.push((
                    place,
                    Anchor {
                        observed,
                        reference,
                    },
                ));
            }
            Err(fault) => unusable.push(Diverted::unreadable(Some(place), fault)),
        }
    }
    let first = unusable
        .first()
        .map(|first| format!("{}: {}", first.whereabouts(), first.facts()));
    match first {
        Some(first) if anchors.is_empty() => {
            return Err(Error::invalid(format_args!(
                "no record of {} is usable; {first}",
                input.name
            )));
        }
        Some(first) if unusable.len() > MAX_UNUSABLE => {
            return Err(Error::Limit(format!(
                "the limit is 10,000 unusable records; remove them, such as {first}"
            )));
        }
        Some(first) => {
            drop(input);
            note(format_args!(
                "Left out: {}, from {first}",
                counted(unusable.len() as u64, "unusable record")
            ));
        }
        None => {}
    }
    Ok((anchors, unusable))
}

pub fn run(args: &Args, out: &mut Out) -> Result<(), Error> {
    let (placed, unusable) = read(args)?;
    let anchors: Vec<_> = placed.iter().map(|(_, anchor)| *anchor).collect();
    let (fit, option) = if args.constant {
        (clock::offset(&anchors), "clock_offset")
    } else {
        (clock::drift(&anchors), "clock_drift")
    };
    let fit = fit.map_err(|error| match error {
        FitError::TooMany { .. } => Error::Limit(error.to_string()),
        FitError::TooFew { .. } | FitError::Clustered => Error::invalid(format_args!(
            "{error}, or estimate only an offset with --constant"
        )),
        _ => Error::invalid(error),
    })?;
    if !args.json {
        return Ok(print(out, &fit, option, placed)?);
    }
    let millis = |micros: i64| micros as f64 / 1e3;
    out.json(&Line::Fit {
        rate_ppm: fit.rate_ppm(),
        offset_ms: millis(fit.offset_micros()),
        epoch: Time(fit.epoch().as_micros()),
        anchors: fit.anchors(),
        pairs: fit.pairs(),
        median_residual_ms: millis(micros(fit.median_residual())),
        max_residual_ms: millis(micros(fit.max_residual())),
        option,
        correction: fit.to_string(),
    })?;
    for (
        place,
        anchor @ Anchor {
            observed,
            reference,
        },
    ) in placed
    {
        out.json(&Line::Anchor {
            place,
            observed,
            reference,
            residual_ms: millis(fit.residual_micros(anchor)),
        })?;
    }
    Ok(unusable
        .iter()
        .try_for_each(|diverted| out.json(diverted))?)
}

fn print(out: &mut Out, fit: &Fit, option: &str, mut anchors: Anchors) -> io::Result<()> {
    writeln!(out, "offset     {}", format_duration(fit.offset_micros()))?;
    let mut used = counted(fit.anchors() as u64, "anchor");
    if fit.pairs() > 0 {
        writeln!(
            out,
            "rate       {} ppm\nepoch      {}",
            fit.rate_ppm(),
            fit.epoch()
        )?;
        used = format!("{used}, {}", counted(fit.pairs() as u64, "pair"));
    }
    let [median, max] =
        [fit.median_residual(), fit.max_residual()].map(|size| format_duration(micros(size)));
    writeln!(
        out,
        "from       {used}\nresiduals  median {median}, largest {max}"
    )?;
    anchors.sort_by_key(|(_, anchor)| Reverse(fit.residual_micros(*anchor).abs()));
    let residuals = anchors
        .iter()
        .map(|(place, anchor)| (place, fit.residual_micros(*anchor)));
    for (place, residual) in residuals.take(WORST).filter(|(_, residual)| *residual != 0) {
        writeln!(out, "           {place}: {}", format_duration(residual))?;
    }
    writeln!(out, "\nOn a trigger's input:  {option} = \"{fit}\"")?;
    writeln!(
        out,
        "In a replay:           --set \"NAME.{}={fit}\"",
        option.replace('_', "-")
    )
}
