//! `flowx run`: hosts the flows of a project.

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use flowx_hosting::status::SubscriptionStatus;
use flowx_hosting::{Completion, Config, Job};
use flowx_project::{BatchOutput, Project};
use indicatif::{ProgressBar, ProgressFinish};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::{load, runtime};
use crate::error::{Error, Outcome};
use crate::terminal::{counted, note};

const REDRAW_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// The project, in TOML or JSON
    project: PathBuf,
    /// End once every input is read to its tail, and the closed windows have run
    #[arg(long, conflicts_with = "batch")]
    until_caught_up: bool,
    /// Run once over inputs that end, with no journal to resume from
    #[arg(long)]
    batch: bool,
    /// With --batch, print the rows as JSON Lines instead of writing them
    #[arg(long, requires = "batch")]
    print: bool,
}

/// What has become of the records, over all the project's flows.
#[derive(Default)]
struct Totals {
    entries: u64,
    diverted: u64,
    parked: u64,
    refused: u64,
}

impl Totals {
    async fn of(job: &Job) -> Self {
        job.status()
            .await
            .subscriptions
            .iter()
            .fold(Self::default(), Self::with)
    }

    fn with(mut self, subscription: &SubscriptionStatus) -> Self {
        self.entries += subscription
            .lanes
            .iter()
            .map(|lane| lane.entries)
            .sum::<u64>();
        self.diverted += subscription.diverted.values().sum::<u64>();
        self.parked += subscription.windows.parked;
        self.refused += subscription
            .sinks
            .iter()
            .map(|sink| sink.refused)
            .sum::<u64>();
        self
    }
}

pub fn run(args: &Args) -> Result<Outcome, Error> {
    let project = load(&args.project)?;
    let level = if args.batch {
        LevelFilter::WARN
    } else {
        LevelFilter::INFO
    };
    let levels = Targets::new()
        .with_default(LevelFilter::WARN)
        .with_target("flowx", level);
    let log = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(io::stderr);
    tracing_subscriber::registry().with(log).with(levels).init();
    runtime()?.block_on(async {
        if args.batch {
            batch(&project, args).await
        } else {
            stream(&project, args).await
        }
    })
}

async fn stream(project: &Project, args: &Args) -> Result<Outcome, Error> {
    let host = project.host(Config::from_env().await?).await?;
    let host = if args.until_caught_up {
        host.until_caught_up()
    } else {
        host
    };
    let job = host.start().await?;
    let totals = follow(&job, shows_progress(project, args)).await?;
    if totals.parked + totals.refused == 0 {
        return Ok(Outcome::Done);
    }
    note(format_args!(
        "Results are missing: {}. `flowx status` shows the way on.",
        missing(&totals)
    ));
    let was_stopped =
        job.outcome().await == flowx_hosting::Outcome::Completed(Completion::Shutdown);
    Ok(if was_stopped {
        Outcome::Done
    } else {
        Outcome::Finding
    })
}

async fn batch(project: &Project, args: &Args) -> Result<Outcome, Error> {
    let batch = project
        .batch(if args.print {
            BatchOutput::Print
        } else {
            BatchOutput::Sinks
        })
        .await?;
    let job = batch.host().start().await?;
    let totals = follow(&job, shows_progress(project, args)).await?;
    if job.outcome().await != flowx_hosting::Outcome::Completed(Completion::InputEnded) {
        return Err(Error::System(
            "the batch was stopped before its end, and only some of its rows are written".into(),
        ));
    }
    if totals.parked + totals.refused > 0 {
        let missing = missing(&totals);
        return Err(Error::System(format!(
            "the result is not whole: {missing}; run it without --batch, which keeps them with their causes"
        )));
    }
    Ok(if totals.diverted > 0 {
        Outcome::Finding
    } else {
        Outcome::Done
    })
}

fn missing(totals: &Totals) -> String {
    format!(
        "{} parked, and {} refused by a sink",
        counted(totals.parked, "window"),
        counted(totals.refused, "row")
    )
}

/// A job that will end does, unless its rows are printed on the same screen.
fn shows_progress(project: &Project, args: &Args) -> bool {
    let fills_screen = (args.print || project.prints()) && io::stdout().is_terminal();
    (args.until_caught_up || project.is_finite()) && !fills_screen
}

/// Waits for the job's end, or for a signal.
async fn follow(job: &Job, shows_progress: bool) -> Result<Totals, Error> {
    let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    tokio::select! {
        ended = job.run_until_signal() => ended?,
        never = show_progress(job, &bar), if shows_progress && !bar.is_hidden() => match never {},
    }
    drop(bar);
    let totals = Totals::of(job).await;
    note(progress(&totals));
    Ok(totals)
}

async fn show_progress(job: &Job, bar: &ProgressBar) -> Infallible {
    loop {
        tokio::time::sleep(REDRAW_EVERY).await;
        bar.set_message(progress(&Totals::of(job).await));
        bar.tick();
    }
}

fn progress(totals: &Totals) -> String {
    format!(
        "Read {} in all, and diverted {}.",
        counted(totals.entries, "record"),
        indicatif::HumanCount(totals.diverted)
    )
}
