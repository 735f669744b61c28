//! `flowx redrive` and `flowx accept-loss`, which let stuck work go on.

use flowx::Uuid;
use flowx_hosting::admin::InstanceState;
use serde_json::json;

use super::change::{self, Account, Change};
use super::connect;
use crate::error::Error;
use crate::terminal::Out;

#[derive(clap::Args)]
pub struct RedriveArgs {
    /// The instance's id, as `flowx instances --state parked` lists it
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
