//! The commands that run a file through the engine that a host runs.

pub mod advise;
mod draft;
pub mod drift;
mod driver;
mod gaps;
mod inputs;
mod interleave;
pub mod join;
mod lookahead;
mod plan;
mod print;
mod reader;
mod rules;
mod tally;
pub mod validate;

use std::path::PathBuf;

use flowx::Reason;
use flowx_spec::MAX_EMPTY_WINDOWS;

use crate::config::ConfigFile;
use crate::error::{Error, Outcome};
use crate::input::{Input, Layout, Notation, Origin, Reading, Roles};
use crate::report::Report;
use crate::results::{Diverted, Observer, Seen, Window};
use crate::terminal::{Out, note};
use driver::{Driver, Interleaving};
use gaps::Cadence;
use plan::{InputOptions, Plan};
use print::Printer;
use rules::{OrderOptions, Rules, WindowOptions};

const UNSORTED: &str = "Many records are behind earlier ones. If the file is newest first or unsorted, `flowx align` takes it in any order.";

/// The options of every command here.
#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    origin: Origin,
    #[command(flatten)]
    config: ConfigFile,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    window: WindowOptions,
    #[command(flatten)]
    roles: Roles,
    #[command(flatten)]
    notation: Notation,
    #[command(flatten)]
    layout: Layout,
}

impl Common {
    fn reading(&self) -> Reading {
        Reading {
            layout: self.layout.clone(),
            notation: self.notation.clone(),
            roles: self.roles.clone(),
        }
    }

    fn open(&self) -> Result<Input, Error> {
        Input::open(&self.origin, &self.reading())
    }

    /// `fallback` is the window when none was given.
    fn rules(&self, order: &OrderOptions, fallback: Option<&str>) -> Result<Rules, Error> {
        let mut window = self.window.clone();
        window.window = window.window.or(fallback.map(Into::into));
        Rules::new(&window, order, self.notation.spelling.zone.as_ref())
    }
}

#[derive(clap::Args)]
pub struct AlignArgs {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    inputs: InputOptions,
    /// Also show up to this many empty windows in a row
    #[arg(
        long,
        value_name = "COUNT",
        default_value_t = 0,
        help_heading = "Window"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_EMPTY_WINDOWS)))]
    empty: u32,
    /// List each window's records
    #[arg(long, help_heading = "Output")]
    records: bool,
    /// Write report.html, report.json and results.jsonl to this directory
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    output: Option<PathBuf>,
    /// Report the silence of an input or a key as a gap when it exceeds this multiple of its usual interval
    #[arg(long, value_name = "MULTIPLE", default_value_t = 5.0, value_parser = multiple, help_heading = "Output")]
    gap_factor: f64,
}

#[derive(clap::Args)]
#[command(mut_arg("records", |records| records.conflicts_with_all(["early", "corrections"])))]
pub struct ReplayArgs {
    #[command(flatten)]
    shared: AlignArgs,
    #[command(flatten)]
    order: OrderOptions,
}

fn multiple(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|factor| (1.0..=1e6).contains(factor))
        .ok_or("write a number from 1 to 1000000")
}

/// Passes each result to standard output, and to the report if there is one.
struct Outputs<'a> {
    out: &'a mut Out,
    /// `None` for JSON.
    printer: Option<Printer>,
    report: Option<Report>,
    cadence: Option<Cadence>,
}

impl Observer for Outputs<'_> {
    #[inline]
    fn record(&mut self, seen: &Seen<'_>) {
        if let Some(report) = &mut self.report {
            report.record(seen);
        }
        if let Some(cadence) = &mut self.cadence {
            cadence.record(seen);
        }
    }

    fn window(&mut self, window: &Window<'_>) -> Result<(), Error> {
        match &mut self.printer {
            Some(printer) => printer.window(self.out, window)?,
            None => self.out.json(window)?,
        }
        self.report
            .as_mut()
            .map_or(Ok(()), |report| report.window(window))
    }

    fn diverted(&mut self, diverted: &Diverted) -> Result<(), Error> {
        match &mut self.printer {
            Some(printer) => printer.diverted(diverted)?,
            None => self.out.json(diverted)?,
        }
        self.report
            .as_mut()
            .map_or(Ok(()), |report| report.diverted(diverted))
    }
}

pub fn replay(args: &ReplayArgs, out: &mut Out) -> Result<Outcome, Error> {
    run(&args.shared, Some(&args.order), out)
}

pub fn align(args: &AlignArgs, out: &mut Out) -> Result<Outcome, Error> {
    run(args, None, out)
}

/// Without `order`, the order of arrival is ignored.
fn run(args: &AlignArgs, order: Option<&OrderOptions>, out: &mut Out) -> Result<Outcome, Error> {
    let plan = Plan::new(args, order)?;
    let mut files = plan.open()?;
    let interleaving = plan.interleaving(&files)?;
    let report = args.output.as_ref().map(|directory| {
        out.outlive_reader();
        Report::create(directory, plan.heading(&files, interleaving))
    });
    // Files are read abreast, so the longest stands for all.
    if let Some(longest) = files.iter().max_by_key(|file| file.progress.length()) {
        longest.show_progress();
        out.share_screen_with(longest.progress.clone());
    }
    let lanes = plan.lanes();
    let printer = (!args.common.json).then(|| Printer::new(plan.has_key(), &plan.rules, &lanes));
    let shows_gaps = plan.shows_gaps();
    let cadence = (shows_gaps || report.is_some()).then(|| plan.cadence());
    let mut outputs = Outputs {
        out,
        printer,
        report: report.transpose()?,
        cadence,
    };
    let mut driver = Driver::new(plan.rules.clone(), lanes, interleaving)?;
    let readers = plan.readers(&mut files)?;
    match interleaving {
        Interleaving::ByTime => interleave::in_time_order(readers, &mut driver, &mut outputs),
        Interleaving::ByArrival if readers.len() > 1 => {
            interleave::by_arrival(readers, &mut driver, &mut outputs)
        }
        _ => interleave::in_turn(readers, &mut driver, &mut outputs),
    }?;

    let Outputs {
        out,
        printer,
        mut report,
        cadence,
    } = outputs;
    let gaps = cadence
        .map(|cadence| cadence.gaps(args.gap_factor))
        .unwrap_or_default();
    let shown = shows_gaps.then_some(&gaps);
    for gap in shown.iter().flat_map(|gaps| &gaps.gaps) {
        report
            .iter_mut()
            .try_for_each(|report| report.result(gap))?;
        if printer.is_none() {
            out.json(gap)?;
        }
    }
    match printer {
        Some(printer) => printer.finish(out, &driver.summary, shown)?,
        None => out.json(&driver.summary)?,
    }
    // A tenth is far more than a network leaves behind.
    let late = driver
        .summary
        .rejected
        .get(Reason::Late.as_str())
        .copied()
        .unwrap_or(0);
    if late > 1 && late * 10 >= driver.summary.records {
        out.finish()?;
        note(UNSORTED);
    }
    if let Some(report) = report {
        let page = report.finish(&driver.summary, gaps)?;
        out.finish()?;
        note(format_args!("The report is {}", page.display()));
    }
    Ok(if driver.summary.stopped {
        Outcome::Finding
    } else {
        Outcome::Done
    })
}
