//! `flowx rejected`.

use std::time::Duration;

use flowx::Reason;
use flowx_hosting::admin::{RejectedFilter, RejectedRow};
use flowx_spec::parse_duration;

use super::connect;
use super::listing::{self, Listing, or_blank, to_the_second};
use crate::error::Error;
use crate::terminal::Align::{Left, Right};
use crate::terminal::Out;

#[derive(clap::Args)]
#[command(
    after_help = "To export the records with their bytes: flowx rejected --all --json > rejected.jsonl"
)]
pub struct Args {
    /// Only those of this flow or subscription
    #[arg(long, value_name = "FLOW[/NAME]")]
    subscription: Option<String>,
    /// Only those diverted for this reason
    #[arg(long, value_parser = Reason::ALL.iter().map(|reason| reason.as_str()).collect::<Vec<_>>())]
    reason: Option<String>,
    /// Only those stored within this time, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Only those after the row with this number
    #[arg(
        long,
        value_name = "NUMBER",
        default_value_t = 0,
        hide_default_value = true
    )]
    after: u64,
    /// List them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    #[command(flatten)]
    listing: listing::Options,
}

pub fn run(args: &Args, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let mut filter = RejectedFilter::default();
    filter.subscription = args.subscription.clone();
    filter.reason = args.reason.clone();
    filter.since = args.since;
    filter.after = args.after;
    let names = [
        "number",
        "stored",
        "key",
        "reason",
        "event time",
        "watermark",
        "bytes",
        "detail",
    ];
    let columns = names.map(|name| {
        (
            name,
            if matches!(name, "number" | "bytes") {
                Right
            } else {
                Left
            },
        )
    });
    let listing = Listing::new(&args.listing, &columns, out);
    let mut listing = if args.all {
        listing.without_limit()
    } else {
        listing
    };
    while listing.wanted() > 0 {
        let page = servers.call(admin.rejected(&filter, listing.wanted()))?;
        let Some(last) = page.last() else { break };
        // Later pages follow the first in time, and an age would move on while they are read.
        filter.after = last.number;
        filter.since = None;
        page.iter().try_for_each(|row| listing.row(row, cells))?;
    }
    listing.finish("No rejected record matches. Only the table side output keeps them here.")
}

fn cells(row: &RejectedRow) -> Vec<String> {
    let record = &row.record;
    vec![
        row.number.to_string(),
        to_the_second(row.stored_at),
        record.key.clone(),
        record.reason.clone(),
        or_blank(record.event_time),
        or_blank(record.watermark),
        record.raw.len().to_string(),
        or_blank(record.detail.as_ref()),
    ]
}
