//! The commands that run a file through the production windower.

pub mod advise;
mod engine;
mod print;
mod results;
mod rules;
mod scan;
pub mod validate;

use std::path::PathBuf;

use crate::config::ConfigFile;
use crate::error::{Error, Outcome};
use crate::input::{Input, Layout, Notation, Origin, Request, Roles};
use crate::report::{Heading, Report};
use crate::terminal::{Out, note};
use engine::{Engine, Keep};
use print::Printer;
pub use print::meaning;
pub use results::{Diverted, Observer, Seen, Summary, Time, Window, key_json, label};
use rules::{OrderOptions, Rules, WindowOptions};
use scan::Scan;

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
    fn open(&self) -> Result<Input, Error> {
        let Self { layout, notation, roles, .. } = self;
        Input::open(&self.origin, &Request { layout, notation, roles, needs_time: true })
    }

    /// `fallback` is the window when none was given.
    fn rules(&self, order: &OrderOptions, fallback: Option<&str>) -> Result<Rules, Error> {
        let mut window = self.window.clone();
        window.window = window.window.or(fallback.map(Into::into));
        Rules::new(&window, order, self.notation.zone.as_ref())
    }
}

#[derive(clap::Args)]
pub struct AlignArgs {
    #[command(flatten)]
    common: Common,
    /// List each window's records
    #[arg(long, help_heading = "Output")]
    records: bool,
    /// Write report.html, report.json and results.jsonl to this directory
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    output: Option<PathBuf>,
    /// Report a key's silence as a gap when it exceeds this multiple of its usual interval
    #[arg(long, value_name = "MULTIPLE", default_value_t = 5.0, value_parser = multiple, help_heading = "Output")]
    gap_factor: f64,
}

#[derive(clap::Args)]
pub struct ReplayArgs {
    #[command(flatten)]
    shared: AlignArgs,
    #[command(flatten)]
    order: OrderOptions,
}

fn multiple(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|factor| (1.0..=1e6).contains(factor)).ok_or("write a number from 1 to 1000000")
}

/// Passes each result to standard output, and to the report if there is one.
struct Outputs<'a> {
    out: &'a mut Out,
    /// `None` for JSON.
    printer: Option<Printer>,
    report: Option<Report>,
}

impl Observer for Outputs<'_> {
    #[inline]
    fn record(&mut self, seen: &Seen<'_>) {
        if let Some(report) = &mut self.report {
            report.record(seen);
        }
    }

    fn window(&mut self, window: &Window) -> Result<(), Error> {
        match &mut self.printer {
            Some(printer) => printer.window(self.out, window)?,
            None => self.out.json(window)?,
        }
        self.report.as_mut().map_or(Ok(()), |report| report.window(window))
    }

    fn diverted(&mut self, diverted: &Diverted) -> Result<(), Error> {
        match &mut self.printer {
            Some(printer) => printer.diverted(diverted)?,
            None => self.out.json(diverted)?,
        }
        self.report.as_mut().map_or(Ok(()), |report| report.diverted(diverted))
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
    let (common, roles) = (&args.common, &args.common.roles);
    let rules = common.rules(order.unwrap_or(&OrderOptions::default()), None)?;
    let mut input = common.open()?;
    let report = args.output.as_ref().map(|directory| {
        out.outlive_reader();
        let declared = if order.is_some() { rules.declaration() } else { rules.shape.canonical() };
        let fields = [
            ("time", Some(input.decoder.time_name())),
            ("key", Some(label(&roles.key))),
            ("value", roles.value.clone()),
        ];
        let fields =
            fields.into_iter().filter_map(|(role, name)| Some((role, name.filter(|name| !name.is_empty())?)));
        let options =
            declared.into_iter().map(|(key, value)| (key, value.replace('"', ""))).chain(fields).collect();
        let name = input.name.rsplit(std::path::is_separator).next().map(str::to_owned);
        Report::create(directory, Heading { input: order.and(name), options, gap_factor: args.gap_factor })
    });
    out.share_screen_with(input.progress.clone());
    let printer = (!common.json).then(|| Printer::new(!roles.key.is_empty(), roles.value.is_some()));
    let mut outputs = Outputs { out, printer, report: report.transpose()? };
    let mut engine =
        Engine::new(rules.clone(), Keep { values: roles.value.is_some(), records: args.records });
    let scan = Scan::new(&mut input, &rules)?;
    match order {
        Some(_) => scan.in_arrival_order(&mut engine, &mut outputs),
        None => scan.in_time_order(&mut engine, &mut outputs),
    }?;

    let Outputs { out, printer, report } = outputs;
    match printer {
        Some(printer) => printer.finish(out, &engine.summary)?,
        None => out.json(&engine.summary)?,
    }
    if let Some(report) = report {
        let page = report.finish(&engine.summary)?;
        out.finish()?;
        note(format_args!("The report is {}", page.display()));
    }
    Ok(if engine.summary.stopped { Outcome::Finding } else { Outcome::Done })
}
