//! The operator's commands. [`Admin`] does the work and records it; these say what will happen, and ask.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use flowx::Uuid;
use flowx_hosting::Admin;
use serde_json::json;

use crate::error::Error;
use crate::servers::Servers;
use crate::terminal::{Align, Out, Table, note};

#[derive(clap::Args)]
pub struct ParkedArgs {
    /// List at most this many, the oldest first
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct RedriveArgs {
    /// The instance's id, as `flowx parked` shows it
    id: Uuid,
}

#[derive(clap::Args)]
pub struct AcceptLossArgs {
    /// The subscription, as its error names it
    #[arg(value_name = "FLOW/NAME")]
    subscription: String,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct TrimArgs {
    /// The stream's Redis key
    stream: String,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
struct Consent {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    fn require(&self, out: &mut Out) -> Result<(), Error> {
        out.outlive_reader();
        out.flush()?;
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(Error::invalid(
                "nothing was changed, as there is no terminal to ask on; add --yes to go on",
            ));
        }
        write!(io::stderr(), "This cannot be undone. Go on? [y/N] ")?;
        let mut answer = String::new();
        let answered = io::stdin().lock().take(64).read_line(&mut answer).is_ok();
        if answered && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            Ok(())
        } else {
            Err(Error::invalid("nothing was changed"))
        }
    }
}

fn connect() -> Result<(Servers, Admin), Error> {
    let servers = Servers::new()?;
    let admin = Admin::new(servers.journal()?);
    Ok((servers, admin))
}

pub fn parked(args: &ParkedArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let parked = servers.call(admin.parked(args.limit + 1))?;
    let mut table =
        Table::new(&["id", "subscription", "start", "end", "error"].map(|name| (name, Align::Left)));
    for instance in parked.iter().take(args.limit as usize) {
        let (id, subscription, error) = (instance.id.to_string(), &instance.subscription, &instance.error);
        let (start, end) =
            instance.window.map(|window| (window.start().to_string(), window.end().to_string())).unzip();
        if args.json {
            out.json(&json!({ "id": id, "subscription": subscription, "start": start, "end": end, "error": error }))?;
        } else {
            let (start, end) = (start.unwrap_or_default(), end.unwrap_or_default());
            table.row(out, vec![id, subscription.clone(), start, end, error.clone()])?;
        }
    }
    table.flush(out)?;
    if parked.is_empty() && !args.json {
        out.line("No instance is parked.")?;
    } else if parked.len() > args.limit as usize {
        out.flush()?;
        note("More are parked; raise --limit to see them.");
    }
    Ok(())
}

pub fn redrive(args: &RedriveArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    servers.call(admin.redrive(args.id))?;
    Ok(out.line(format_args!(
        "Queued {}. The host that holds its lease runs it from its stored input.",
        args.id
    ))?)
}

pub fn accept_loss(args: &AcceptLossArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    out.line(format_args!(
        "{} will go on without the lost entries, and windows that could have held some will be marked partial.",
        args.subscription
    ))?;
    args.consent.require(out)?;
    let stop = servers.call(admin.accept_loss(&args.subscription))?;
    out.line(format_args!("Accepted: {stop}"))?;
    Ok(out.line("Restart the host to go on.")?)
}

pub fn trim(args: &TrimArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let point = servers.call(admin.trim_point(&args.stream))?;
    out.line(format_args!(
        "No subscription in this journal needs an entry of {} below {}; {} is furthest behind.",
        args.stream, point.id, point.held_by
    ))?;
    args.consent.require(out)?;
    let removed = servers.call(admin.trim(&servers.redis()?, &args.stream))?;
    Ok(out.line(format_args!("Entries removed: {removed}."))?)
}
