//! `flowx recompute`, `flowx resubmit` and `flowx repairs`.

use std::time::Duration;

use flowx::{EventTime, Reason};
use flowx_hosting::Admin;
use flowx_hosting::admin::{RepairKind, RepairPlan, RepairState, RepairSummary};
use serde_json::json;

use super::change::{self, Account, Change};
use super::connect;
use super::instances::time;
use super::listing::{self, Listing, or_blank};
use crate::error::Error;
use crate::servers::Servers;
use crate::terminal::Align::{Left, Right};
use crate::terminal::{Out, counted};

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
struct Common {
    /// The flow, or one of its subscriptions
    #[arg(value_name = "FLOW[/NAME]")]
    flow: String,
    /// Return once it is recorded, without waiting for the hosts
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    change: change::Options,
}

#[derive(clap::Args)]
pub struct RecomputeArgs {
    #[command(flatten)]
    common: Common,
    /// The first event time
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: EventTime,
    /// The event time after the last
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: EventTime,
}

#[derive(clap::Args)]
pub struct ResubmitArgs {
    #[command(flatten)]
    common: Common,
    /// Only the records that were diverted for this reason
    #[arg(long, value_parser = Reason::ALL.iter().map(|reason| reason.as_str()).collect::<Vec<_>>())]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    listing: listing::Options,
}

pub fn recompute(args: &RecomputeArgs, out: &mut Out) -> Result<(), Error> {
    let RecomputeArgs { common, from, to } = args;
    if from >= to {
        return Err(Error::invalid("--to is not after --from"));
    }
    let (servers, admin) = connect()?;
    let plan = servers.call(admin.plan_repair(&common.flow, None))?;
    let message = format!(
        "The hosts of {} will read its stream again, and run every window that overlaps {from} to {to} as a revision, with the deployed code. \
         Late records are taken in, and a parked run of such a window is deleted.",
        plan.subscription
    );
    let request = || servers.call(admin.recompute(&plan, *from..*to));
    change("recompute", &plan, message).carry_out(&common.change, out, || {
        follow(&servers, &admin, &plan, request()?, common)
    })
}

pub fn resubmit(args: &ResubmitArgs, out: &mut Out) -> Result<(), Error> {
    let ResubmitArgs { common, reason } = args;
    let (servers, admin) = connect()?;
    let plan = servers.call(admin.plan_repair(&common.flow, reason.as_deref()))?;
    if plan.rejected == 0 {
        return Err(Error::refused(format_args!(
            "the table side output has no such record of {}; `flowx recompute` takes in those that another side output has",
            plan.subscription
        )));
    }
    let message = format!(
        "The hosts of {} will read its stream again, and offer {} to the deployed code. \
         Their windows take in every record that can be placed, also one that has another reason, \
         and each window that changes runs as a revision. The records that then count are no longer listed.",
        plan.subscription,
        counted(plan.rejected, "rejected record")
    );
    let request = || servers.call(admin.resubmit(&plan));
    change("resubmit", &plan, message).carry_out(&common.change, out, || {
        follow(&servers, &admin, &plan, request()?, common)
    })
}

fn change<'a>(action: &'static str, plan: &'a RepairPlan, mut message: String) -> Change<'a> {
    message.push_str(" Windows that are still open follow once they have closed.");
    if !plan.downstream.is_empty() {
        message += &format!(
            " The windows of {} are then recomputed where they change.",
            plan.downstream.join(", ")
        );
    }
    Change {
        action,
        subject: &plan.subscription,
        is_irreversible: true,
        plan: Account {
            message,
            facts: json!(plan),
        },
    }
}

/// Waits until the hosts have done what they can for now, unless none is there.
fn follow(
    servers: &Servers,
    admin: &Admin,
    plan: &RepairPlan,
    id: i64,
    common: &Common,
) -> Result<Account, Error> {
    let follows = |repair: &RepairSummary| {
        repair.id > id
            && repair.kind == RepairKind::Restated
            && plan.downstream.contains(&repair.subscription)
    };
    let mut repairs = loop {
        let mut repairs = servers.call(admin.repairs())?;
        repairs.retain(|repair| repair.id == id || follows(repair));
        let mut is_awaited = false;
        for repair in repairs.iter().filter(|it| it.state == RepairState::Queued) {
            let plan = servers.call(admin.plan_repair(&repair.subscription, None))?;
            is_awaited |= plan.is_served;
        }
        if common.no_wait || !is_awaited {
            break repairs;
        }
        std::thread::sleep(POLL);
    };
    if let Some(refused) = repairs.iter().find(|repair| repair.refusal.is_some()) {
        return Err(Error::refused(format_args!(
            "repair {} of {} is refused: {}",
            refused.id,
            refused.subscription,
            or_blank(refused.refusal.as_ref())
        )));
    }
    let repair = repairs
        .pop_if(|oldest| oldest.id == id)
        .ok_or_else(|| Error::refused(format_args!("{} has been reset", plan.subscription)))?;
    let so_far = format!(
        "{} ran again, with {} taken in.",
        counted(repair.runs, "window"),
        counted(repair.taken_in, "rejected record")
    );
    let message = match repair.state {
        RepairState::Done => format!("Repair {id} is done. {so_far}"),
        RepairState::Waiting => format!("Repair {id} waits for windows to close. So far {so_far}"),
        _ => format!("Repair {id} is queued for the hosts. `flowx repairs` shows how it stands."),
    };
    Ok(Account {
        message,
        facts: json!({ "repair": repair }),
    })
}

pub fn list(args: &ListArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let columns = [
        ("repair", Right),
        ("subscription", Left),
        ("kind", Left),
        ("from", Left),
        ("to", Left),
        ("state", Left),
        ("runs", Right),
        ("taken in", Right),
        ("refusal", Left),
    ];
    let mut listing = Listing::new(&args.listing, &columns, out);
    for repair in servers.call(admin.repairs())? {
        listing.row(&repair, cells)?;
    }
    listing.finish("No repair is recorded.")
}

fn cells(repair: &RepairSummary) -> Vec<String> {
    vec![
        repair.id.to_string(),
        repair.subscription.clone(),
        repair.kind.as_str().into(),
        or_blank(repair.from),
        or_blank(repair.to),
        repair.state.as_str().into(),
        repair.runs.to_string(),
        repair.taken_in.to_string(),
        or_blank(repair.refusal.as_ref()),
    ]
}
