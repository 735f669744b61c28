//! Judges the replication slots that feeds keep, since each holds back its server's log.

use flowx_hosting::Admin;
use indicatif::HumanBytes;

use super::{Findings, Level};
use crate::servers::{POSTGRES, Servers};
use crate::slots::{self, FoundSlot};

const CHECK: &str = "postgres.slot";
const LARGE_HOLD: u64 = 1 << 30;

/// Each slot that the journal knows of, with its subscription. A journal that cannot be read has been reported already.
fn known(servers: &Servers) -> Option<Vec<(String, String)>> {
    let admin = Admin::new(servers.journal().ok()?);
    let status = servers.call(admin.status(None)).ok()?;
    let of_each = status.subscriptions.iter().flat_map(|subscription| {
        slots::names(&subscription.feeds).map(|slot| (slot.to_owned(), subscription.name.clone()))
    });
    Some(of_each.collect())
}

fn judge(FoundSlot { slot, variable, .. }: &FoundSlot, owner: Option<&str>) -> (Level, String) {
    let name = &slot.name;
    let holds = format!(
        "{name}, at {variable}, holds back {} of the server's log",
        HumanBytes(slot.bytes)
    );
    match owner {
        Some(owner) if slot.is_lost => (
            Level::Problem,
            format!(
                "{name} of {owner} has lost the log that it needed; run `flowx accept-loss` or `flowx reset`"
            ),
        ),
        Some(owner) if !slot.is_active => (
            Level::Warning,
            format!(
                "{holds}, and nothing reads it; start a host of {owner}, or run `flowx retire`"
            ),
        ),
        None if !slot.is_active => (
            Level::Warning,
            format!(
                "{holds}, and is not this journal's; unless another uses it, run `select pg_drop_replication_slot('{name}')`"
            ),
        ),
        _ if slot.bytes >= LARGE_HOLD => (
            Level::Warning,
            format!("{holds}; its flow is behind, or a transaction has long been open"),
        ),
        _ => (Level::Ok, holds),
    }
}

pub(super) fn examine(servers: &Servers, findings: &mut Findings) {
    let Some(known) = known(servers) else { return };
    let found = match slots::find_all(servers) {
        Ok(found) => found,
        Err(error) => return findings.add(CHECK, (Level::Problem, error)),
    };
    for slot in &found {
        let owner = known.iter().find(|(name, _)| *name == slot.slot.name);
        findings.add(CHECK, judge(slot, owner.map(|(_, owner)| &**owner)));
    }
    for (name, owner) in known
        .iter()
        .filter(|(name, _)| found.iter().all(|found| found.slot.name != *name))
    {
        let message =
            format!("{name} of {owner} is gone, or in a database that no {POSTGRES}_NAME names");
        findings.add(CHECK, (Level::Warning, message));
    }
}
