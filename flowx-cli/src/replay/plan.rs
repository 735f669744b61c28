//! Works out a replay's inputs from its options: their names, their files and their rules.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use flowx_spec::{Correction, MAX_INPUTS, MAX_NAME_BYTES, format_duration};

use super::AlignArgs;
use super::driver::Interleaving;
use super::gaps::Cadence;
use super::inputs::{Settable, Settings, apply, interval, named};
use super::reader::{Reader, Route};
use super::rules::{LaneRules, OrderOptions, Rules};
use super::tally::Keep;
use crate::error::Error;
use crate::input::{Event, Input, Origin, Reading};
use crate::report::Heading;
use crate::results::label;
use crate::terminal::note;

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputOptions {
    /// More files. Each of several is an input, named by its stem
    #[arg(value_name = "FILE", help_heading = None)]
    more: Vec<PathBuf>,
    /// A file as an input of this name; it may repeat
    #[arg(long, value_name = "NAME=FILE", conflicts_with = "stream")]
    input: Vec<String>,
    /// The field that names each record's input, in one file that has them all
    #[arg(long, value_name = "FIELD", conflicts_with_all = ["input", "more"])]
    input_field: Option<String>,
    /// The inputs that --input-field may name [default: those in the file]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    inputs: Vec<String>,
    /// A window does not wait for this input, and is complete without it; it may repeat
    #[arg(long, value_name = "NAME")]
    optional: Vec<String>,
    /// Give one input a flag of its own, as in camera.lateness=2s or camera.time=shot_at; it may repeat
    #[arg(long, value_name = "NAME.OPTION=VALUE")]
    set: Vec<String>,
    /// Add this to every event time, as in -250ms
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, value_parser = Correction::parse_offset)]
    clock_offset: Option<Correction>,
    /// Correct event times by what `flowx drift` prints, as in "-250ms -299.9ppm from 2026-01-01T00:00:00Z"
    #[arg(long, value_name = "DRIFT", allow_hyphen_values = true, value_parser = Correction::parse_drift)]
    #[arg(conflicts_with = "clock_offset")]
    clock_drift: Option<Correction>,
    /// The longest pause between records that is not a gap [default: --gap-factor times the median]
    #[arg(long, value_name = "DURATION", value_parser = interval)]
    cadence: Option<i64>,
}

enum Sources {
    /// One file or stream, whose input has no name.
    Plain,
    /// One file or stream, whose records name their inputs.
    ByField,
    /// A file for each input.
    Files(Vec<Origin>),
}

pub struct Plan<'a> {
    args: &'a AlignArgs,
    /// Whether the order of arrival matters.
    is_ordered: bool,
    pub rules: Rules,
    sources: Sources,
    /// At least one, in order of name, so that the order of files changes nothing.
    inputs: Vec<Settings>,
}

fn refuse<T>(message: impl std::fmt::Display) -> Result<T, Error> {
    Err(Error::invalid(message))
}

fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
}

fn stem(path: &Path) -> String {
    let is_packed = path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let path = if is_packed {
        path.with_extension("")
    } else {
        path.to_owned()
    };
    path.file_stem()
        .unwrap_or(path.as_os_str())
        .to_string_lossy()
        .into_owned()
}

/// The files that are inputs of their own, by name. A lone FILE is not one.
fn named_files(origin: &Origin, options: &InputOptions) -> Result<Vec<(String, PathBuf)>, Error> {
    if options.more.is_empty() && options.input.is_empty() {
        return Ok(Vec::new());
    }
    let mut files: Vec<_> = origin
        .file
        .iter()
        .chain(&options.more)
        .map(|path| (stem(path), path.clone()))
        .collect();
    for given in &options.input {
        let Some((name, path)) = given.split_once('=') else {
            return refuse(format_args!(
                "--input {given}: write NAME=FILE, as in camera=frames.csv"
            ));
        };
        files.push((name.into(), path.into()));
    }
    if files
        .iter()
        .filter(|(_, path)| path == Path::new("-"))
        .count()
        > 1
    {
        return refuse("standard input can be only one of the inputs; put the others in files");
    }
    files.sort();
    Ok(files)
}

/// Reads a file once for the names in it, since a window must know from the start whom to wait for.
fn names_in(origin: &Origin, reading: &Reading) -> Result<Vec<String>, Error> {
    let is_once_only = |path: &PathBuf| {
        path == Path::new("-") || path.metadata().is_ok_and(|about| !about.is_file())
    };
    if origin.file.as_ref().is_none_or(is_once_only) {
        return refuse(
            "only a plain file can be searched for its inputs; list them, as in --inputs camera,sensor",
        );
    }
    let mut input = Input::open_quietly(origin, reading)?;
    input.show_progress();
    let mut names = BTreeSet::new();
    let mut event = Event::default();
    let mut first_fault = None;
    while names.len() <= MAX_INPUTS
        && let Some((place, fault)) = input.read(&mut event)?
    {
        // A garbled row must not make an input for which every window then waits.
        match fault {
            None if is_name(&event.input) && !names.contains(&event.input) => {
                _ = names.insert(event.input.clone())
            }
            None => {}
            Some(fault) => {
                _ = first_fault.get_or_insert_with(|| format!("{place}: {}", fault.detail))
            }
        }
    }
    if names.is_empty() {
        let why = first_fault.unwrap_or_else(|| "check --input-field".into());
        return refuse(format_args!(
            "no usable record of {} names an input; {why}",
            input.name
        ));
    }
    input.progress.finish_and_clear();
    let names: Vec<_> = names.into_iter().collect();
    // A misspelt name is an input like any other, and this is where a person sees it.
    note(format_args!(
        "The inputs are {}; --inputs names others.",
        names.join(", ")
    ));
    Ok(names)
}

impl<'a> Plan<'a> {
    /// Without `order`, the order of arrival is ignored.
    pub fn new(args: &'a AlignArgs, order: Option<&OrderOptions>) -> Result<Self, Error> {
        let AlignArgs {
            common,
            inputs: options,
            ..
        } = args;
        let mut rules = Rules {
            empty: args.empty,
            ..common.rules(order.unwrap_or(&OrderOptions::default()), None)?
        };
        let mut reading = common.reading();
        reading.roles.input.clone_from(&options.input_field);
        let (mut names, paths): (Vec<_>, Vec<_>) =
            named_files(&common.origin, options)?.into_iter().unzip();
        let sources = if options.input_field.is_some() {
            names = options
                .inputs
                .iter()
                .map(|name| name.trim().to_owned())
                .collect();
            if names.is_empty() {
                names = names_in(&common.origin, &reading)?;
            }
            names.sort();
            Sources::ByField
        } else if !options.inputs.is_empty() {
            return refuse(
                "--inputs lists the values of --input-field; give that too, or name files with --input",
            );
        } else if paths.is_empty() {
            Sources::Plain
        } else {
            Sources::Files(paths.into_iter().map(Origin::of_file).collect())
        };
        if names.len() > MAX_INPUTS {
            return refuse(format_args!(
                "a replay has at most {MAX_INPUTS} inputs; for many sources of one kind, use --key"
            ));
        }

        let lateness = rules.lateness;
        let idle = rules.idle;
        let cadence = options.cadence;
        let clock = options.clock_offset.or(options.clock_drift);
        let shared = Settings {
            lateness,
            idle,
            cadence,
            clock,
            ..Settings::new(reading)
        };
        let mut inputs: Vec<_> = names
            .into_iter()
            .map(|name| Settings {
                name,
                ..shared.clone()
            })
            .collect();
        if inputs.is_empty() {
            if !options.set.is_empty() || !options.optional.is_empty() {
                return refuse(
                    "--set and --optional are for named inputs; give several files, or --input-field",
                );
            }
            inputs.push(shared);
        }
        for name in &options.optional {
            named(&mut inputs, name)
                .map_err(|why| Error::invalid(format_args!("--optional: {why}")))?
                .is_optional = true;
        }
        let timing: &[_] = if order.is_some() && lateness.is_some() {
            &["lateness", "idle", "cadence"]
        } else {
            &["cadence"]
        };
        apply(
            &mut inputs,
            &options.set,
            Settable {
                timing,
                reading: matches!(sources, Sources::Files(_)),
            },
        )?;
        rules.key.clone_from(&inputs[0].reading.roles.key);
        let plan = Self {
            args,
            is_ordered: order.is_some(),
            rules,
            sources,
            inputs,
        };
        // A mistake in the options is reported before any file is opened.
        plan.rules.trigger(&plan.lanes())?;
        Ok(plan)
    }

    pub fn has_key(&self) -> bool {
        !self.inputs[0].reading.roles.key.is_empty()
    }

    fn has_names(&self) -> bool {
        !matches!(self.sources, Sources::Plain)
    }

    pub fn open(&self) -> Result<Vec<Input>, Error> {
        let Sources::Files(origins) = &self.sources else {
            return Ok(vec![Input::open(
                &self.args.common.origin,
                &self.inputs[0].reading,
            )?]);
        };
        let files = self.inputs.iter().zip(origins);
        files
            .map(|(input, origin)| Input::open_as(&input.name, origin, &input.reading))
            .collect()
    }

    /// Files are merged by arrival only where that changes a result, since one can then run far ahead.
    pub fn interleaving(&self, files: &[Input]) -> Result<Interleaving, Error> {
        let has_idle = self.inputs.iter().any(|input| input.idle.is_some());
        let has_optional = self.inputs.iter().any(|input| input.is_optional);
        match files.iter().find(|file| !file.has_arrivals()) {
            _ if !self.is_ordered => Ok(Interleaving::ByTime),
            Some(file) if has_idle => refuse(format_args!(
                "--idle goes by when records arrived, and {} does not say; name that field with --arrival",
                file.name
            )),
            _ if files.len() == 1 => Ok(Interleaving::ByArrival),
            None if has_idle || has_optional => Ok(Interleaving::ByArrival),
            _ => Ok(Interleaving::Free),
        }
    }

    pub fn readers<'s>(&'s self, files: &'s mut [Input]) -> Result<Vec<Reader<'s>>, Error> {
        let route = |lane: usize| match self.sources {
            Sources::ByField => Route::ByField(
                self.inputs
                    .iter()
                    .map(|input| (input.name.clone(), input.clock))
                    .collect(),
            ),
            _ => Route::To(lane, self.inputs[lane].clock),
        };
        let lateness = self
            .inputs
            .iter()
            .filter_map(|input| input.lateness)
            .max()
            .filter(|_| self.is_ordered);
        let reach = lateness.map(|lateness| lateness + self.rules.shape.longest());
        let reader = |(lane, file)| Ok(Reader::new(file, &self.rules, reach)?.routed(route(lane)));
        files.iter_mut().enumerate().map(reader).collect()
    }

    pub fn lanes(&self) -> Vec<LaneRules> {
        let lane = |input: &Settings| LaneRules {
            name: self.has_names().then(|| input.name.clone()),
            lateness: input.lateness,
            idle: input.idle,
            is_optional: input.is_optional,
            keep: Keep {
                values: input.reading.roles.value.is_some(),
                records: self.args.records,
            },
        };
        self.inputs.iter().map(lane).collect()
    }

    /// Whether gaps are among the results, and not only in the report.
    pub fn shows_gaps(&self) -> bool {
        self.has_names() || self.args.inputs.cadence.is_some()
    }

    pub fn cadence(&self) -> Cadence {
        if self.has_names() {
            Cadence::of_inputs(
                self.inputs
                    .iter()
                    .map(|input| (input.name.clone(), input.cadence)),
            )
        } else {
            Cadence::of_keys(self.args.inputs.cadence)
        }
    }

    pub fn heading(&self, files: &[Input], interleaving: Interleaving) -> Heading {
        let AlignArgs {
            common,
            inputs: options,
            ..
        } = self.args;
        let mut declared = if self.is_ordered {
            self.rules.declaration()
        } else {
            self.rules.shape.canonical()
        };
        declared.extend(
            (!self.is_ordered && self.rules.empty > 0)
                .then(|| ("empty", self.rules.empty.to_string())),
        );
        let fields = [
            (
                "time",
                if let [only] = files {
                    Some(only.decoder.time_name())
                } else {
                    common.notation.time.clone()
                },
            ),
            ("input", options.input_field.clone()),
            ("key", Some(label(&common.roles.key))),
            ("value", common.roles.value.clone()),
            (
                "clock_offset",
                options.clock_offset.map(|clock| clock.to_string()),
            ),
            (
                "clock_drift",
                options.clock_drift.map(|clock| clock.to_string()),
            ),
            ("cadence", options.cadence.map(format_duration)),
        ];
        let fields = fields
            .into_iter()
            .filter_map(|(role, name)| Some((role, name.filter(|name| !name.is_empty())?)));
        let names: Vec<_> = files
            .iter()
            .filter_map(|file| file.name.rsplit(std::path::is_separator).next())
            .collect();
        let own = |input: &Settings| {
            let set = input
                .own
                .iter()
                .map(|(option, value)| format!("{option} {value}"));
            (
                input.name.clone(),
                input
                    .is_optional
                    .then(|| "optional".into())
                    .into_iter()
                    .chain(set)
                    .collect(),
            )
        };
        Heading {
            input: self.is_ordered.then(|| names.join(", ")),
            options: declared
                .into_iter()
                .map(|(key, value)| (key, value.replace('"', "")))
                .chain(fields)
                .collect(),
            gap_factor: self.args.gap_factor,
            input_options: self
                .inputs
                .iter()
                .filter(|_| self.has_names())
                .map(own)
                .collect(),
            has_order: interleaving == Interleaving::ByArrival,
        }
    }
}
