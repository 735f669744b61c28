//! `flowx refused`, `flowx resend` and `flowx discard`, for the rows that sinks have refused.

use flowx_hosting::admin::{RefusedFilter, RefusedRow};
use serde_json::json;

use super::change::{self, Account, Change};
use super::connect;
use super::listing::{self, Listing, to_the_second};
use crate::error::Error;
use crate::terminal::Align::{Left, Right};
use crate::terminal::{Out, counted};

#[derive(clap::Args)]
struct Choice {
    /// Only those of this flow or subscription
    #[arg(long, value_name = "FLOW[/NAME]")]
    subscription: Option<String>,
    /// Only those of this sink
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// Only those after the row with this number
    #[arg(
        long,
        value_name = "NUMBER",
        default_value_t = 0,
        hide_default_value = true
    )]
    after: u64,
    /// Only those up to the row with this number
    #[arg(long, value_name = "NUMBER")]
    through: Option<u64>,
}

#[derive(clap::Args)]
#[command(after_help = "To export the rows themselves: flowx refused --all --json > refused.jsonl")]
pub struct ListArgs {
    #[command(flatten)]
    choice: Choice,
    /// List them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    #[command(flatten)]
    listing: listing::Options,
}

#[derive(clap::Args)]
pub struct ChangeArgs {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    change: change::Options,
}

impl Choice {
    fn filter(&self) -> RefusedFilter {
        let mut filter = RefusedFilter::default();
        filter.subscription = self.subscription.clone();
        filter.sink = self.sink.clone();
        filter.after = self.after;
        filter.through = self.through;
        filter
    }

    fn subject(&self) -> &str {
        self.subscription.as_deref().unwrap_or("*")
    }
}

pub fn list(args: &ListArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let mut filter = args.choice.filter();
    let columns = [
        ("number", Right),
        ("refused", Left),
        ("subscription", Left),
        ("sink", Left),
        ("bytes", Right),
        ("cause", Left),
    ];
    let mut listing = Listing::new(&args.listing, &columns, out);
    if args.all {
        listing = listing.without_limit();
    }
    while listing.wanted() > 0 {
        let page = servers.call(admin.refused(&filter, listing.wanted()))?;
        let Some(last) = page.last() else { break };
        filter.after = last.number;
        page.iter().try_for_each(|row| listing.row(row, cells))?;
    }
    listing.finish("No refused row matches.")
}

fn cells(row: &RefusedRow) -> Vec<String> {
    vec![
        row.number.to_string(),
        to_the_second(row.refused_at),
        row.subscription.clone(),
        row.sink.clone(),
        row.row.len().to_string(),
        row.cause.clone(),
    ]
}

fn account(rows: u64, say: impl FnOnce(String) -> String) -> Account {
    Account {
        message: say(counted(rows, "refused row")),
        facts: json!({ "rows": rows }),
    }
}

pub fn resend(args: &ChangeArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let filter = args.choice.filter();
    let (rows, _) = servers.call(admin.count_refused(&filter))?;
    let change = Change {
        action: "resend",
        subject: args.choice.subject(),
        is_irreversible: false,
        plan: account(rows, |rows| {
            format!("{rows} will be sent again, behind all that waits for the sink.")
        }),
    };
    change.carry_out(&args.change, out, || {
        let rows = servers.call_at_length(admin.resend(&filter))?;
        Ok(account(rows, |rows| {
            format!("Put {rows} back in the outbox.")
        }))
    })
}

pub fn discard(args: &ChangeArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let mut filter = args.choice.filter();
    // A row that is refused while the operator decides was not in the plan, and stays.
    let (rows, last) = servers.call(admin.count_refused(&filter))?;
    filter.through = Some(last);
    let change = Change {
        action: "discard",
        subject: args.choice.subject(),
        is_irreversible: true,
        plan: account(rows, |rows| {
            format!("{rows} will be deleted, and will never reach the sink.")
        }),
    };
    change.carry_out(&args.change, out, || {
        let rows = servers.call_at_length(admin.discard(&filter))?;
        Ok(account(rows, |rows| format!("Deleted {rows}.")))
    })
}
