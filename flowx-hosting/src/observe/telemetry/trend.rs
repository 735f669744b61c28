//! The last ten minutes of each subscription's rate and lag, so that the page opens with its charts drawn.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use crate::status::Status;

const SPAN: Duration = Duration::from_secs(600);
/// So there are at most 301 readings of a subscription.
const SPACING: Duration = Duration::from_secs(2);
/// A rate is taken over at least this long where it can be, as other nodes' counts arrive in steps.
const RATE_OVER: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct Trends(Mutex<HashMap<String, VecDeque<Reading>>>);

struct Reading {
    at: Instant,
    entries: u64,
    rate: Option<f64>,
    lag: Option<u64>,
}

#[derive(Serialize)]
pub(crate) struct Point {
    age_seconds: f64,
    /// Entries a second.
    rate: Option<f64>,
    lag: Option<u64>,
}

impl Trends {
    pub(super) fn add(&self, at: Instant, status: &Status) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for subscription in status
            .subscriptions
            .iter()
            .filter(|subscription| !subscription.lanes.is_empty())
        {
            let readings = all.entry(subscription.name.clone()).or_default();
            if readings.back().is_some_and(|last| at - last.at < SPACING) {
                continue;
            }
            readings.retain(|reading| at - reading.at <= SPAN);
            let entries: u64 = subscription.lanes.iter().map(|lane| lane.entries).sum();
            let earlier = readings
                .iter()
                .rfind(|reading| at - reading.at >= RATE_OVER)
                .or(readings.front());
            // A count that leaves 0 may only have found its place in the stream.
            let rate = earlier
                .filter(|earlier| earlier.entries > 0 || entries == 0)
                .map(|earlier| {
                    entries.saturating_sub(earlier.entries) as f64 / (at - earlier.at).as_secs_f64()
                });
            readings.push_back(Reading {
                at,
                entries,
                rate,
                lag: subscription.lag.entries,
            });
        }
    }

    /// The oldest first.
    pub fn of(&self, subscription: &str) -> Vec<Point> {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let point = |&Reading { at, rate, lag, .. }| Point {
            age_seconds: at.elapsed().as_secs_f64(),
            rate,
            lag,
        };
        all.get(subscription)
            .into_iter()
            .flatten()
            .map(point)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::{LaneStatus, SubscriptionStatus};

    fn rates(counts: impl IntoIterator<Item = (u64, u64)>) -> Vec<Option<f64>> {
        let trends = Trends::default();
        let began = Instant::now();
        for (second, entries) in counts {
            let mut status = Status::default();
            status.subscriptions.push(SubscriptionStatus::default());
            status.subscriptions[0].lanes.push(LaneStatus::default());
            status.subscriptions[0].lanes[0].entries = entries;
            trends.add(began + Duration::from_secs(second), &status);
        }
        trends.of("").iter().map(|point| point.rate).collect()
    }

    #[test]
    fn finding_the_place_is_no_burst_and_a_rebuild_is_no_negative_rate() {
        let counts = [(0, 0), (5, 1_000_000), (10, 1_000_050), (15, 900_000)];
        assert_eq!(rates(counts), [None, None, Some(10.0), Some(0.0)]);
    }

    #[test]
    fn an_hour_leaves_ten_minutes() {
        assert_eq!(
            rates((1..3_600).map(|second| (second, 3 * second))),
            [Some(3.0); 301]
        );
    }
}
