//! `flowx redrive`, `flowx park`, `flowx skip` and `flowx accept-loss`, which let stuck work go on.

use flowx::Uuid;
use flowx_hosting::admin::InstanceState;
use serde_json::json;

use super::change::{self, Account, Change};
use super::connect;
use super::instances::instance_id;
use crate::error::Error;
use crate::terminal::Out;

#[derive(clap::Args)]
pub struct RedriveArgs {
    /// The instance's id, as `flowx instances --state parked` lists it
    #[arg(value_parser = instance_id)]
    id: Uuid,
    #[command(flatten)]
    change: change::Options,
}

#[derive(clap::Args)]
pub struct AcceptLossArgs {
    /// The subscription, as its error names it
    #[arg(value_name = "FLOW/NAME")]
    subscription: String,
    #[command(flatten)]
    change: change::Options,
}

#[derive(clap::Args)]
pub struct ParkArgs {
    /// The instance's id, as `flowx status` names it
    #[arg(value_parser = instance_id)]
    id: Uuid,
    #[command(flatten)]
    change: change::Options,
}

#[derive(clap::Args)]
pub struct SkipArgs {
    /// The flow whose fold has failed, or its subscription
    #[arg(value_name = "FLOW[/NAME]")]
    flow: String,
    #[command(flatten)]
    change: change::Options,
}

pub fn park(args: &ParkArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let id = args.id.to_string();
    let subscription = servers.call(admin.plan_park(args.id))?;
    let plan = Account {
        message: format!(
            "{id} of {subscription} will be tried no more, unless it succeeds first. Its committed steps will be compensated, and it will be parked with its input, so that the stream goes on."
        ),
        facts: json!({ "subscription": subscription }),
    };
    Change {
        action: "park",
        subject: &id,
        is_irreversible: false,
        plan,
    }
    .carry_out(&args.change, out, || {
        servers.call(admin.park(args.id))?;
        Ok(Account {
            message: format!(
                "Its host parks it between two tries. `flowx redrive {id}` runs it again."
            ),
            facts: json!({}),
        })
    })
}

pub fn skip(args: &SkipArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let subject = &*args.flow;
    let record = servers.call(admin.plan_skip(subject))?;
    let lane = record.lane();
    let plan = Account {
        message: format!(
            "{subject} will send the record at {record} of lane {lane} to its side output as `skipped`, and go on without it."
        ),
        facts: json!({ "lane": lane, "position": record.to_string() }),
    };
    Change {
        action: "skip",
        subject,
        is_irreversible: false,
        plan,
    }
    .carry_out(&args.change, out, || {
        servers.call(admin.skip(subject, record))?;
        Ok(Account {
            message: "Restart the host to go on.".into(),
            facts: json!({}),
        })
    })
}

pub fn redrive(args: &RedriveArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let id = args.id.to_string();
    let instance = servers.call(admin.instance(args.id))?.summary;
    if instance.state != InstanceState::Parked {
        return Err(Error::refused(format_args!(
            "{id} is {}, and only a parked instance can be redriven; `flowx instances --state parked` lists them",
            instance.state.as_str()
        )));
    }
    let plan = Account {
        message: format!(
            "{id} of {} will run again from its stored input. Compensated steps run again; other committed steps do not.",
            instance.subscription
        ),
        facts: json!({ "instance": instance }),
    };
    Change {
        action: "redrive",
        subject: &id,
        is_irreversible: false,
        plan,
    }
    .carry_out(&args.change, out, || {
        servers.call(admin.redrive(args.id))?;
        Ok(Account {
            message: "Queued. The host that holds its lease runs it.".into(),
            facts: json!({}),
        })
    })
}

pub fn accept_loss(args: &AcceptLossArgs, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let subject = &*args.subscription;
    let stop = servers.call(admin.loss(subject))?;
    let plan = Account {
        message: format!(
            "{subject} will go on without the lost entries, and windows that could have held some will be marked partial. It stopped with {stop}"
        ),
        facts: json!({ "stop": stop }),
    };
    Change {
        action: "accept-loss",
        subject,
        is_irreversible: true,
        plan,
    }
    .carry_out(&args.change, out, || {
        let stop = servers.call(admin.accept_loss(subject))?;
        let message = format!("Restart the host to go on. Accepted: {stop}");
        Ok(Account {
            message,
            facts: json!({ "stop": stop }),
        })
    })
}
