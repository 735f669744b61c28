//! `flowx prune` and `flowx trim`, which delete what no restart needs.

use std::time::Duration;

use flowx_hosting::admin::{PruneScope, Pruned, StreamAddress};
use flowx_spec::parse_duration;
use serde_json::json;

use super::change::{self, Account, Change};
use super::connect;
use super::listing::to_the_second;
use crate::error::Error;
use crate::servers::Streams;
use crate::terminal::{Out, counted};

#[derive(clap::Args)]
pub struct PruneArgs {
    /// Only what is older than this
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_duration)]
    older_than: Duration,
    /// Only what belongs to this flow or subscription
    #[arg(long, value_name = "FLOW[/NAME]")]
    subscription: Option<String>,
    /// Delete the table side output's records too; `flowx rejected` exports them
    #[arg(long)]
    rejected: bool,
    /// Delete parked instances too, so that they can never be redriven
    #[arg(long)]
    parked: bool,
    #[command(flatten)]
    change: change::Options,
}

#[derive(clap::Args)]
pub struct TrimArgs {
    /// The stream's Redis key
    stream: String,
    /// The named connection that has it [default: the default one]
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    #[command(flatten)]
    change: change::Options,
}

pub fn prune(args: &PruneArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let mut scope = PruneScope::older_than(args.older_than);
    scope.subscription = args.subscription.clone();
    scope.rejected = args.rejected;
    scope.parked = args.parked;
    let pruning = servers.call(admin.plan_prune(&scope))?;
    let spelt = |rows: Pruned| {
        let instances = counted(
            rows.instances,
            if args.parked {
                "finished or parked instance"
            } else {
                "finished instance"
            },
        );
        let events = counted(rows.events, "relayed event");
        if args.rejected {
            format!(
                "{instances}, {events} and {}",
                counted(rows.rejected, "rejected record")
            )
        } else {
            format!("{instances} and {events}")
        }
    };
    let plan = Account {
        message: format!(
            "{} from before {} will be deleted. The id of a pruned `Durable` instance can start another.",
            spelt(pruning.rows),
            to_the_second(pruning.before)
        ),
        facts: json!(pruning),
    };
    let subject = args.subscription.as_deref().unwrap_or("*");
    Change {
        action: "prune",
        subject,
        is_irreversible: true,
        plan,
    }
    .carry_out(&args.change, out, || {
        let pruned = servers.call_at_length(admin.prune(&pruning))?;
        Ok(Account {
            message: format!("Deleted {}.", spelt(pruned)),
            facts: json!(pruned),
        })
    })
}

pub fn trim(args: &TrimArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let address = StreamAddress {
        key: args.stream.clone(),
        connection: args.connection.clone(),
    };
    let subject = &address.to_string();
    let Streams::Redis(redis) = servers.streams(args.connection.as_deref())? else {
        return Err(Error::invalid(
            "Kafka removes old records by itself; set the topic's `retention.ms` or `retention.bytes`",
        ));
    };
    let point = servers.call_at_length(admin.plan_trim(&redis, subject))?;
    let plan = Account {
        message: format!(
            "The entries of {subject} that no subscription in this journal needs, now those below {}, will be removed; {} is furthest behind.",
            point.id, point.held_by
        ),
        facts: json!({ "below": point.id.to_string(), "held_by": point.held_by }),
    };
    Change {
        action: "trim",
        subject,
        is_irreversible: true,
        plan,
    }
    .carry_out(&args.change, out, || {
        let removed = servers.call_at_length(admin.trim(&redis, subject))?;
        Ok(Account {
            message: format!("Entries removed: {removed}."),
            facts: json!({ "removed": removed }),
        })
    })
}
