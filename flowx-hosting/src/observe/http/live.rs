//! What the page polls: the status cut to a size that does not grow with partitions, and the trends.

use std::cmp::Reverse;

use axum::response::Response;
use serde::Serialize;

use crate::observe::telemetry::{Point, Sampler};
use crate::status::{State, SubscriptionStatus};

const MAX_LANES: usize = 12;

#[derive(Serialize)]
struct Live<'a> {
    is_ready: bool,
    journal_answers: bool,
    nodes: Vec<&'a str>,
    subscriptions: Vec<Card>,
}

#[derive(Serialize)]
struct Card {
    /// With the lanes that most need attention, and no shares.
    #[serde(flatten)]
    status: SubscriptionStatus,
    lane_count: usize,
    trend: Vec<Point>,
}

pub(super) async fn answer(sampler: &Sampler) -> Response {
    let status = sampler.status().await;
    let card = |whole: &SubscriptionStatus| {
        let mut status = whole.clone();
        status.shares.clear();
        status.lanes.sort_by_key(|lane| {
            let is_well = matches!(lane.state, State::Running | State::Completed);
            (
                whole.waiting_for.lane != Some(lane.number),
                is_well,
                Reverse(lane.lag.entries),
            )
        });
        status.lanes.truncate(MAX_LANES);
        status.lanes.sort_by_key(|lane| lane.number);
        Card {
            status,
            lane_count: whole.lanes.len(),
            trend: sampler.trends.of(&whole.name),
        }
    };
    super::json(&Live {
        is_ready: sampler.is_ready(),
        journal_answers: status.journal_answers,
        nodes: status.nodes.iter().map(|node| &*node.name).collect(),
        subscriptions: status.subscriptions.iter().map(card).collect(),
    })
}
