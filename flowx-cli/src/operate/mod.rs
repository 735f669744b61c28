//! The operator's commands. [`Admin`] does the work; these choose, ask and print.

mod change;
mod control;
mod instances;
mod listing;
mod mend;
mod migrate;
mod operations;
mod reclaim;
mod refused;
mod rejected;
mod repair;
mod status;

use flowx_hosting::Admin;

use crate::error::Error;
use crate::servers::Servers;
use crate::terminal::Out;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Says how each subscription stands, and what it is waiting for
    Status(status::Args),
    /// Lists instances, such as those that are parked
    Instances(instances::ListArgs),
    /// Shows an instance, with each attempt at each step
    Show(instances::ShowArgs),
    /// Lists or exports the records that the table side output holds
    Rejected(rejected::Args),
    /// Lists or exports the rows that sinks have refused
    Refused(refused::ListArgs),
    /// Sends refused rows to their sinks again
    Resend(refused::ChangeArgs),
    /// Deletes refused rows for good
    Discard(refused::ChangeArgs),
    /// Runs a parked instance again
    Redrive(mend::RedriveArgs),
    /// Sets aside an instance that keeps failing, so that its stream goes on
    Park(mend::ParkArgs),
    /// Sends the record on which a fold has failed to the side output
    Skip(mend::SkipArgs),
    /// Runs the windows of some event times again, with the deployed code
    Recompute(repair::RecomputeArgs),
    /// Offers the records of the table side output again
    Resubmit(repair::ResubmitArgs),
    /// Lists how recomputations and resubmissions stand
    Repairs(repair::ListArgs),
    /// Lets a subscription go on without the entries that its stream lost
    AcceptLoss(mend::AcceptLossArgs),
    /// Has the hosts leave a subscription alone
    Pause(control::Args),
    /// Lets the hosts take a paused subscription again
    Resume(control::Args),
    /// Makes a subscription begin anew, as after a changed window
    Reset(control::ResetArgs),
    /// Forgets a subscription that is no longer deployed
    Retire(control::RetireArgs),
    /// Deletes old finished instances and relayed events from the journal
    Prune(reclaim::PruneArgs),
    /// Removes the entries of a Redis stream that no subscription needs
    Trim(reclaim::TrimArgs),
    /// Creates the journal's tables for a host that may not, or prints the SQL
    Migrate(migrate::Args),
    /// Lists the changes that these commands have made
    Operations(operations::Args),
}

impl Command {
    pub fn run(&self, out: &mut Out) -> Result<(), Error> {
        match self {
            Self::Status(args) => status::run(args, out),
            Self::Instances(args) => instances::list(args, out),
            Self::Show(args) => instances::show(args, out),
            Self::Rejected(args) => rejected::run(args, out),
            Self::Refused(args) => refused::list(args, out),
            Self::Resend(args) => refused::resend(args, out),
            Self::Discard(args) => refused::discard(args, out),
            Self::Redrive(args) => mend::redrive(args, out),
            Self::Park(args) => mend::park(args, out),
            Self::Skip(args) => mend::skip(args, out),
            Self::Recompute(args) => repair::recompute(args, out),
            Self::Resubmit(args) => repair::resubmit(args, out),
            Self::Repairs(args) => repair::list(args, out),
            Self::AcceptLoss(args) => mend::accept_loss(args, out),
            Self::Pause(args) => control::pause(args, out),
            Self::Resume(args) => control::resume(args, out),
            Self::Reset(args) => control::reset(args, out),
            Self::Retire(args) => control::retire(args, out),
            Self::Prune(args) => reclaim::prune(args, out),
            Self::Trim(args) => reclaim::trim(args, out),
            Self::Migrate(args) => migrate::run(args, out),
            Self::Operations(args) => operations::run(args, out),
        }
    }
}

fn connect() -> Result<(Servers, Admin), Error> {
    let servers = Servers::new()?;
    let admin = Admin::new(servers.journal()?);
    Ok((servers, admin))
}
