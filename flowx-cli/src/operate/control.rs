//! `flowx pause`, `flowx resume`, `flowx reset` and `flowx retire`.

use flowx_hosting::status::FeedStatus;
use serde_json::json;

use super::change::{self, Account, Change};
use super::connect;
use crate::error::Error;
use crate::servers::{POSTGRES, Servers};
use crate::slots::{self, FoundSlot};
use crate::terminal::{Out, counted};

#[derive(clap::Args)]
pub struct Args {
    /// The subscription, as `flowx status` names it
    #[arg(value_name = "FLOW/NAME")]
    subscription: String,
    #[command(flatten)]
    change: change::Options,
}

pub fn pause(args: &Args, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let subject = &*args.subscription;
    let is_paused = servers.call(admin.is_paused(subject))?;
    let message = format!(
        "Hosts will finish what {subject} is running, checkpoint, and leave it alone until it is resumed. Its streams go on growing, and trimming can overtake its checkpoint."
    );
    let plan = Account {
        message,
        facts: json!({ "paused": is_paused }),
    };
    Change {
        action: "pause",
        subject,
        is_irreversible: false,
        plan,
    }
    .carry_out(&args.change, out, || {
        let changed = servers.call(admin.pause(subject))?;
        let message = if changed {
            "Paused. `flowx status` shows when the hosts have let go."
        } else {
            "It was paused already."
        };
        Ok(Account {
            message: message.into(),
            facts: json!({ "changed": changed }),
        })
    })
}

pub fn resume(args: &Args, out: &mut Out) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let subject = &*args.subscription;
    let is_paused = servers.call(admin.is_paused(subject))?;
    let message = format!("Hosts will take {subject} again, from its checkpoint if it has one.");
    let plan = Account {
        message,
        facts: json!({ "paused": is_paused }),
    };
    Change {
        action: "resume",
        subject,
        is_irreversible: false,
        plan,
    }
    .carry_out(&args.change, out, || {
        let changed = servers.call(admin.resume(subject))?;
        let message = if changed {
            "Resumed."
        } else {
            "It was not paused. One that has stopped needs its host restarted."
        };
        Ok(Account {
            message: message.into(),
            facts: json!({ "changed": changed }),
        })
    })
}

#[derive(clap::Args)]
pub struct ResetArgs {
    #[command(flatten)]
    of: Args,
    /// Reset it even though flows downstream would count any event that comes again
    #[arg(long)]
    allow_repeats: bool,
}

pub fn reset(
    ResetArgs {
        of: args,
        allow_repeats,
    }: &ResetArgs,
    out: &mut Out,
) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let subject = &*args.subscription;
    let found = servers.call(admin.plan_reset(subject))?;
    if !allow_repeats {
        found.check_readers()?;
    }
    let message = format!(
        "{subject} will forget its checkpoint, its accumulators and its declaration, and read again from its trigger's `start`. \
         Every window that the stream still holds runs again as a new instance, so its effects and events repeat. \
         Finished instances stay as history. {} will be parked with no input and no compensation. \
         It keeps {} to redrive, and {} to relay.",
        counted(found.unfinished, "unfinished instance"),
        counted(found.parked, "parked instance"),
        counted(found.unsent_events, "unsent event"),
    );
    let plan = Account {
        message,
        facts: json!(found),
    };
    Change { action: "reset", subject, is_irreversible: true, plan }.carry_out(&args.change, out, || {
        let found = servers.call(admin.reset_allowing_repeats(subject))?;
        let message = if servers.call(admin.is_paused(subject))? {
            "Reset. Run `flowx resume` once every host has the declaration that it should begin with."
        } else {
            "Reset. The next host to start begins it anew."
        };
        Ok(Account { message: message.into(), facts: json!(found) })
    })
}

#[derive(clap::Args)]
pub struct RetireArgs {
    #[command(flatten)]
    of: Args,
    /// Leave the replication slots of its feeds alone, as when their server is gone
    #[arg(long)]
    keep_slots: bool,
}

/// The slots of a subscription's feeds. One that cannot be found would go on holding its server's log with nothing to show it.
fn slots_to_drop(servers: &Servers, feeds: &[FeedStatus]) -> Result<Vec<FoundSlot>, Error> {
    let wanted: Vec<_> = slots::names(feeds).collect();
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let mut found = slots::find_all(servers)?;
    found.retain(|found| wanted.contains(&&*found.slot.name));
    match wanted
        .iter()
        .find(|name| found.iter().all(|found| found.slot.name != **name))
    {
        None => Ok(found),
        Some(name) => Err(Error::refused(format_args!(
            "its replication slot {name} is in no database that the environment names; set {POSTGRES}_NAME to that database, or say --keep-slots if the slot is gone"
        ))),
    }
}

pub fn retire(
    RetireArgs {
        of: args,
        keep_slots,
    }: &RetireArgs,
    out: &mut Out,
) -> Result<(), Error> {
    let (servers, admin) = connect()?;
    let subject = &*args.subscription;
    let found = servers.call(admin.plan_reset(subject))?;
    let feeds = servers.call(admin.feeds(subject))?;
    let slots = if *keep_slots {
        Vec::new()
    } else {
        slots_to_drop(&servers, &feeds)?
    };
    let mut message = format!(
        "{subject} will forget its checkpoint and its open windows, leave the status, and hold back no trim. \
         No host will serve its {}, {} and {}.",
        counted(found.unfinished, "unfinished instance"),
        counted(found.parked, "parked instance"),
        counted(found.unsent_events, "unsent event"),
    );
    for feed in &feeds {
        message += &format!(
            " The feed {} will lose its {}.",
            feed.name,
            counted(feed.spooled, "spooled record")
        );
    }
    for found in &slots {
        message += &format!(" The replication slot {} will be dropped.", found.slot.name);
    }
    let plan = Account {
        message,
        facts: json!(found),
    };
    Change {
        action: "retire",
        subject,
        is_irreversible: true,
        plan,
    }
    .carry_out(&args.change, out, || {
        // The slots go first, since the journal forgets their names.
        for found in &slots {
            servers.call(found.database.drop_slot(&found.slot.name))?;
        }
        let found = servers.call(admin.retire(subject))?;
        Ok(Account {
            message: "Retired. If it is deployed again, it begins anew.".into(),
            facts: json!(found),
        })
    })
}
