//! Follows a subscription that waits for another flow to the root of its wait.

use super::chain::Chains;
use super::report::Outline;
use super::{Reason, State, SubscriptionStatus, Wait, argument};

/// Adds to each status what only the whole chain can tell. `statuses` are in the order of the chains' outlines.
pub(super) fn link(chains: &Chains<'_>, statuses: &mut [SubscriptionStatus]) {
    let awaited: Vec<_> = (0..statuses.len())
        .map(|index| awaited_by(chains, statuses, index))
        .collect();
    let waits: Vec<_> = (0..statuses.len())
        .map(|index| wait_of(statuses, &awaited, index))
        .collect();
    for ((status, outline), wait) in statuses.iter_mut().zip(&chains.0).zip(waits) {
        let feeders = outline
            .inputs
            .iter()
            .flat_map(|input| chains.feeding(input));
        status.fed_by = feeders.map(|(feeder, _)| feeder.name.clone()).collect();
        status.fed_by.sort();
        status.fed_by.dedup();
        if let Some((delivery, _)) = chains.weakest_link(outline) {
            status.effective_delivery = status.effective_delivery.min(Some(delivery));
        }
        if let Some(wait) = wait {
            status.waiting_for = wait;
        }
    }
}

/// The index of the subscription that is furthest behind, of those for whose windows this one waits.
fn awaited_by(chains: &Chains<'_>, statuses: &[SubscriptionStatus], index: usize) -> Option<usize> {
    let outline = chains.0[index];
    let wait = &statuses[index].waiting_for;
    if !matches!(
        wait.reason,
        Reason::SlowLane | Reason::SilentStream | Reason::Input
    ) {
        return None;
    }
    let lane = outline.lanes.get(usize::from(wait.lane?))?;
    let input = outline
        .inputs
        .get(lane.input)
        .filter(|input| input.can_be_chained)?;
    let index_of = |feeder: &Outline| chains.0.iter().position(|other| other.name == feeder.name);
    let with_windows = chains
        .feeding(input)
        .filter(|(feeder, _)| !feeder.inputs.is_empty() && !feeder.has_cuts);
    let feeders = with_windows.filter_map(|(feeder, _)| index_of(feeder));
    feeders.min_by_key(|feeder| {
        (
            statuses[*feeder].state == State::Completed,
            statuses[*feeder].watermark,
        )
    })
}

fn wait_of(
    statuses: &[SubscriptionStatus],
    awaited: &[Option<usize>],
    index: usize,
) -> Option<Wait> {
    // The limit is for a cycle, which two deploys at the same moment could make.
    let above =
        std::iter::successors(awaited[index], |feeder| awaited[*feeder]).take(statuses.len());
    let above: Vec<_> = above.map(|feeder| &statuses[feeder]).collect();
    let root = above.last()?;
    let names: Vec<_> = above
        .iter()
        .map(|status| format!("`{}`", status.name))
        .collect();
    let mut sentence = format!(
        "It waits for {}, which is {}: {}",
        names.join(", which waits for "),
        root.state.as_str(),
        root.waiting_for.sentence
    );
    if matches!(root.state, State::Unserved | State::Stopped) {
        let name = argument(&root.name);
        sentence += &format!(" If that is no longer deployed, run `flowx retire {name}`.");
    }
    Some(Wait {
        lane: statuses[index].waiting_for.lane,
        seconds: root.waiting_for.seconds,
        ..Wait::new(Reason::Upstream, sentence)
    })
}
