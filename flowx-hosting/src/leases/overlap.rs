//! Refuses a cutover after which the results of a new window could be mistaken for those of an old one.
//!
//! That matters only where a later run of a window takes the place of an earlier one.

use flowx::EventTime;
use flowx_engine::trigger::Revisions;
use flowx_engine::windowing::registration::Registration;
use flowx_journal::status::argument;

use crate::declaration::shape_of;
use crate::journal::Relative;
use crate::pipeline::{Finish, Predecessor};
use crate::{Code, Error};

fn refusal(old: &Relative, why: &str) -> Error {
    let message = format!(
        "it cannot take over from {:?}: {why}; or give the new windows a flow and a destination of their own",
        old.name
    );
    Error::new(Code::DeclarationChanged, message)
}

/// Refuses if the old windows have run, or would have to, with a part of their records.
pub(super) fn check_whole(
    deployed: &Registration,
    old: &Relative,
    old_label: &str,
    predecessor: &Predecessor,
    left: Option<Finish>,
) -> Result<(), Error> {
    let is_cut_short = left == Some(Finish::AllWindows) || predecessor.has_ended();
    if !is_cut_short || deployed.trigger.revisions.is_none() {
        return Ok(());
    }
    let why = format!(
        "its last windows cannot be built again from the stream, so with `revisions` each trigger would write a part of them over the other's; keep the old `name`, and run `flowx reset {}`, which rebuilds from what the stream still has",
        argument(old_label)
    );
    Err(refusal(old, &why))
}

/// Refuses if an old early result would stay, or a new window begins before the cut.
pub(super) fn check_cut(
    deployed: &Registration,
    old: &Relative,
    predecessor: &Predecessor,
) -> Result<(), Error> {
    let trigger = &deployed.trigger;
    let has_same_bounds = shape_of(&old.subscription.declaration)? == trigger.shape;
    // Appending would not do, as the new windows number their revisions from zero.
    let replaces_them = has_same_bounds && trigger.revisions == Some(Revisions::Replace);
    if predecessor.has_early_runs && !replaces_them {
        let why = "its early results would stay beside the new ones; first run the old trigger without `early` until those windows have closed";
        return Err(refusal(old, why));
    }
    if has_same_bounds || trigger.revisions.is_none() {
        return Ok(());
    }
    let is_straddled = |cut: &i64| deployed.earliest_start(*cut) < *cut;
    let Some(cut) = predecessor.cuts().find(is_straddled) else {
        return Ok(());
    };
    let why = format!(
        "its windows ended at {}, which is inside a new window, and with `revisions` that one's partial result could replace theirs; if the new windows are tumbling, run the old deploy until its windows end where a new one begins",
        EventTime::from_micros(cut)
    );
    Err(refusal(old, &why))
}
