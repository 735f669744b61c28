//! `flowx join`: pairs the records of two files as a host's interval join does, whatever their order.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flowx::{EventTime, Position, Record};
use flowx_engine::trigger::OnLate;
use flowx_engine::windowing::{END_OF_TIME, Holding, Offer, Pairing, Windower};
use flowx_spec::{Shape, format_duration};
use foldhash::HashMap;
use indicatif::HumanCount;
use serde::Serialize;

use super::inputs::{Settable, Settings, apply, correct};
use super::interleave::{MAX_SORTED_BYTES, key_bytes};
use super::rules::{duration, validate, window_spec};
use crate::config::ConfigFile;
use crate::error::Error;
use crate::input::{Event, Input, Key, Layout, Notation, Origin, Reading, Roles};
use crate::results::{Diverted, Time};
use crate::terminal::{Align, Out, Table, counted};

#[derive(clap::Args)]
pub struct Args {
    /// Each of its records is shown with its matches, or as unmatched
    left: PathBuf,
    /// The file in which matches are sought
    right: PathBuf,
    /// A right record may be this much earlier than the left one
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "0s")]
    before: i64,
    /// A right record may be this much later than the left one
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "0s")]
    after: i64,
    /// A field that must be equal, and not null; it may repeat
    #[arg(long, value_name = "FIELD")]
    key: Vec<String>,
    /// Name the windows that hold both records of a pair: tumbling:1m or hopping:5m/1m
    #[arg(long, value_name = "SPEC")]
    window: Option<String>,
    /// Shift the windows' bounds
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    offset: Option<String>,
    /// Refuse a join that needs more: one for each pair, or with --window for each window of its left record
    #[arg(long, value_name = "COUNT", default_value_t = 10_000_000)]
    max_comparisons: u64,
    /// Give one side a flag of its own, as in right.time=captured_at or left.clock-offset=-250ms; it may repeat
    #[arg(long, value_name = "SIDE.OPTION=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    config: ConfigFile,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    notation: Notation,
    #[command(flatten)]
    layout: Layout,
}

struct Held {
    index: u64,
    line: u64,
    time: i64,
    /// A number for each distinct key. `None` when a field of it is null.
    key: Option<usize>,
}

#[derive(Default, Serialize)]
struct Counts {
    records: u64,
    /// Records with at least one match.
    matched: u64,
    null_keys: u64,
    rejected: u64,
}

#[derive(Serialize)]
struct Bounds {
    start: Time,
    end: Time,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Line<'a> {
    Match {
        left: u64,
        right: u64,
        left_time: Time,
        right_time: Time,
        #[serde(skip_serializing_if = "Option::is_none")]
        windows: Option<Vec<&'a Bounds>>,
    },
    Unmatched {
        left: u64,
        left_time: Time,
        null_key: bool,
    },
    Summary {
        pairs: u64,
        unmatched: u64,
        comparisons: u64,
        left: &'a Counts,
        right: &'a Counts,
    },
}

/// What the two sides share while they are read.
#[derive(Default)]
struct Loader {
    keys: HashMap<Key, usize>,
    unusable: Vec<Diverted>,
    bytes: usize,
}

impl Loader {
    fn load(&mut self, side: &Settings, path: &Path) -> Result<(Vec<Held>, Counts), Error> {
        let origin = Origin::of_file(path.to_owned());
        let mut input = Input::open_as(&side.name, &origin, &side.reading)?;
        input.show_progress();
        let mut held = Vec::new();
        let mut counts = Counts::default();
        let mut event = Event::default();
        let first_fault = self.unusable.len();
        while let Some((place, fault)) = input.read(&mut event)? {
            counts.records += 1;
            match fault.map_or_else(
                || {
                    side.clock
                        .iter()
                        .try_for_each(|clock| correct(&mut event, clock))
                },
                Err,
            ) {
                Ok(()) => {
                    let key = self.number(&event.key);
                    counts.null_keys += u64::from(key.is_none());
                    // Twice, for its place in the pairing.
                    self.bytes += 2 * size_of::<Held>();
                    held.push(Held {
                        index: place.index,
                        line: place.line,
                        time: event.time,
                        key,
                    });
                }
                Err(fault) => {
                    counts.rejected += 1;
                    self.bytes += size_of::<Diverted>() + fault.detail.len();
                    let input = Some(side.name.clone());
                    self.unusable.push(Diverted {
                        input,
                        ..Diverted::unreadable(Some(place), fault)
                    });
                }
            }
            if self.bytes > MAX_SORTED_BYTES {
                return Err(Error::Limit(
                    "a join holds both files, and these pass its limit of 2 GiB; split them by key or by time".into(),
                ));
            }
        }
        match self.unusable.get(first_fault).filter(|_| held.is_empty()) {
            Some(first) => Err(Error::invalid(format_args!(
                "no record of {} is usable; {}: {}",
                input.name,
                first.whereabouts(),
                first.facts()
            ))),
            None => Ok((held, counts)),
        }
    }

    fn number(&mut self, key: &Key) -> Option<usize> {
        if key.iter().any(String::is_empty) {
            return None;
        }
        self.keys.get(key).copied().or_else(|| {
            let number = self.keys.len();
            self.bytes += key_bytes(key);
            self.keys.insert(key.clone(), number);
            Some(number)
        })
    }
}

/// The windows in which the windower puts a record at this time.
fn windows_at(shape: &Shape, time: i64) -> Vec<Bounds> {
    let mut windower = Windower::new(shape.clone(), OnLate::JoinOpen, Holding);
    let mut windows = Vec::new();
    let record = Record::new((), EventTime::from_micros(time), Position::default());
    windower.offer(
        record,
        &Offer {
            key: &(),
            end: None,
            id: &[],
            bytes: 0,
        },
        || None,
    );
    windower.raise(END_OF_TIME);
    windower.close_due(|window| {
        windows.push(Bounds {
            start: Time(window.start),
            end: Time(window.end),
        })
    });
    windows
}

impl Args {
    fn shape(&self) -> Result<Option<Shape>, Error> {
        let zone = self.notation.spelling.zone.as_ref();
        match self
            .window
            .as_ref()
            .map(|window| {
                validate(&window_spec(window, self.offset.as_deref(), None, zone))
                    .map(|trigger| trigger.shape)
            })
            .transpose()?
        {
            Some(Shape::Session { .. }) => Err(Error::invalid(
                "sessions cannot have two inputs; use a tumbling or hopping window",
            )),
            None if self.offset.is_some() => Err(Error::invalid(
                "--offset shifts windows; give --window too, or correct a clock with --set right.clock-offset=DURATION",
            )),
            shape => Ok(shape),
        }
    }

    fn sides(&self) -> Result<[Settings; 2], Error> {
        if self.left == Path::new("-") && self.right == self.left {
            return Err(Error::invalid(
                "standard input can be only one side; put the other in a file",
            ));
        }
        let roles = Roles {
            key: self.key.clone(),
            ..Roles::default()
        };
        let shared = Settings::new(Reading {
            layout: self.layout.clone(),
            notation: self.notation.clone(),
            roles,
        });
        let mut sides = ["left", "right"].map(|name| Settings {
            name: name.into(),
            ..shared.clone()
        });
        apply(
            &mut sides,
            &self.set,
            Settable {
                timing: &[],
                reading: true,
            },
        )?;
        let mut options = sides
            .iter()
            .flat_map(|side| &side.own)
            .map(|(option, _)| option.as_str());
        match options
            .find(|option| ["value", "end", "duration", "duration-unit", "id"].contains(option))
        {
            Some(option) => Err(Error::invalid(format_args!(
                "a join goes by time and key alone; remove the --set of `{option}`"
            ))),
            None => Ok(sides),
        }
    }
}

pub fn run(args: &Args, out: &mut Out) -> Result<(), Error> {
    let shape = args.shape()?;
    let [left_side, right_side] = args.sides()?;
    let mut loader = Loader::default();
    let (lefts, mut left_counts) = loader.load(&left_side, &args.left)?;
    let (rights, mut right_counts) = loader.load(&right_side, &args.right)?;
    let pairing = Pairing::new(
        rights.iter().map(|right| (right.key.as_ref(), right.time)),
        args.before,
        args.after,
    );
    let matches = |left: &Held| pairing.matches(left.key.as_ref(), left.time);
    let windows = |left: &Held| shape.as_ref().map(|shape| windows_at(shape, left.time));

    // The size of each range is known without walking it, so a refusal is quick and prints nothing.
    let mut pairs = 0;
    let mut comparisons = 0_u64;
    for (left, found) in lefts
        .iter()
        .map(|left| (left, matches(left).len() as u64))
        .filter(|(_, found)| *found > 0)
    {
        pairs += found;
        left_counts.matched += 1;
        comparisons = comparisons
            .saturating_add(found * windows(left).map_or(1, |all| all.len().max(1)) as u64);
        if comparisons > args.max_comparisons {
            return Err(Error::Limit(format!(
                "the join needs more than {}; use a --key, narrow --before and --after, or raise --max-comparisons",
                counted(args.max_comparisons, "comparison")
            )));
        }
    }

    let columns = [
        "left",
        "left time",
        "right",
        "right time",
        "apart",
        "shared windows",
    ];
    let mut table =
        Table::new(&columns.map(|name| (name, Align::Left))[..if shape.is_some() { 6 } else { 5 }]);
    let order = pairing.order().collect::<Vec<_>>();
    let mut is_matched = vec![false; rights.len()];
    for left in &lefts {
        let found = &order[matches(left)];
        let left_time = Time(left.time);
        let row = |rest: Vec<String>| {
            [
                vec![format!("line {}", left.line), left_time.to_string()],
                rest,
            ]
            .concat()
        };
        if found.is_empty() {
            let null_key = left.key.is_none();
            if args.json {
                out.json(&Line::Unmatched {
                    left: left.index,
                    left_time,
                    null_key,
                })?;
            } else {
                table.row(
                    out,
                    row(vec![if null_key { "null key" } else { "no match" }.into()]),
                )?;
            }
            continue;
        }
        let candidates = windows(left);
        for at in found {
            is_matched[*at] = true;
            let right = &rights[*at];
            let right_time = Time(rights[*at].time);
            let holds = |window: &&Bounds| (window.start..window.end).contains(&right_time);
            let windows = candidates
                .as_ref()
                .map(|all| all.iter().filter(holds).collect::<Vec<_>>());
            if args.json {
                out.json(&Line::Match {
                    left: left.index,
                    right: right.index,
                    left_time,
                    right_time,
                    windows,
                })?;
            } else {
                let apart = format_duration(right.time - left.time);
                let cells = [
                    format!("line {}", right.line),
                    right_time.to_string(),
                    apart,
                ];
                table.row(
                    out,
                    row(cells
                        .into_iter()
                        .chain(windows.as_deref().map(listed))
                        .collect()),
                )?;
            }
        }
    }
    right_counts.matched = is_matched.into_iter().filter(|is| *is).count() as u64;
    let left = &left_counts;
    let right = &right_counts;
    let unmatched = lefts.len() as u64 - left_counts.matched;
    if args.json {
        loader
            .unusable
            .iter()
            .try_for_each(|diverted| out.json(diverted))?;
        return Ok(out.json(&Line::Summary {
            pairs,
            unmatched,
            comparisons,
            left,
            right,
        })?);
    }
    table.flush(out)?;
    Ok(print_summary(
        out,
        &loader.unusable,
        pairs,
        [("Left", left), ("Right", right)],
    )?)
}

fn listed(windows: &[&Bounds]) -> String {
    let spans: Vec<_> = windows
        .iter()
        .map(|window| format!("{} to {}", window.start, window.end))
        .collect();
    if spans.is_empty() {
        "none".into()
    } else {
        spans.join(", ")
    }
}

fn print_summary(
    out: &mut Out,
    unusable: &[Diverted],
    pairs: u64,
    sides: [(&str, &Counts); 2],
) -> io::Result<()> {
    if !unusable.is_empty() {
        writeln!(
            out,
            "\n{}:",
            counted(unusable.len() as u64, "unusable record")
        )?;
    }
    for diverted in unusable {
        out.line(format_args!(
            "  {}: {}",
            diverted.whereabouts(),
            diverted.facts()
        ))?;
    }
    writeln!(out, "\n{}.", counted(pairs, "pair"))?;
    sides.into_iter().try_for_each(|(name, side)| {
        let [matched, unmatched, null_keys] =
            [side.matched, side.records - side.rejected - side.matched, side.null_keys].map(HumanCount);
        let records = counted(side.records, "record");
        writeln!(out, "{name}: {records}, {matched} matched, {unmatched} unmatched, {null_keys} of them with a null key.")
    })
}
