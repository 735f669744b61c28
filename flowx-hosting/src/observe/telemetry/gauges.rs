//! Publishes a status as metrics. Lanes are summed, so a thousand partitions make as many series as one.

use metrics::{Key, Label, Recorder};

use super::catalogue::*;
use crate::status::{State, Status, SubscriptionStatus, Trimming, Usage};

const STATES: [State; 6] = [
    State::Running,
    State::Blocked,
    State::Unserved,
    State::Paused,
    State::Stopped,
    State::Completed,
];

pub(super) fn publish(recorder: &dyn Recorder, status: &Status) {
    recorder
        .register_gauge(&JOURNAL_UP.key(Vec::new()), &METADATA)
        .set(u8::from(status.journal_answers));
    for subscription in &status.subscriptions {
        let series = Series {
            recorder,
            subscription,
        };
        series.gauges();
        // Zeros from before the journal has answered would look like a reset, and then like a burst.
        if status.journal_answers && !subscription.lanes.is_empty() {
            series.counters();
        }
    }
}

struct Series<'a> {
    recorder: &'a dyn Recorder,
    subscription: &'a SubscriptionStatus,
}

impl Series<'_> {
    fn key(&self, metric: &Metric, label: Option<(&'static str, &str)>) -> Key {
        let labels = [("subscription", &*self.subscription.name)]
            .into_iter()
            .chain(label);
        metric.key(
            labels
                .map(|(name, value)| Label::new(name, value.to_owned()))
                .collect(),
        )
    }

    fn gauges(&self) {
        let status = self.subscription;
        let set = |metric, label, value| {
            self.recorder
                .register_gauge(&self.key(metric, label), &METADATA)
                .set::<f64>(value);
        };
        for state in STATES {
            set(
                &STATE,
                Some(("state", state.as_str())),
                u8::from(status.state == state).into(),
            );
            let lanes = status
                .lanes
                .iter()
                .filter(|lane| lane.state == state)
                .count();
            set(&LANES, Some(("state", state.as_str())), lanes as f64);
        }
        let windows = status.windows;
        for (state, count) in [
            ("open", windows.open),
            ("waiting", windows.waiting),
            ("running", windows.running),
            ("pending", windows.pending),
            ("queued", windows.queued),
            ("parked", windows.parked),
        ] {
            set(&WINDOWS, Some(("state", state)), count as f64);
        }
        for (metric, value) in [
            (
                &WATERMARK,
                status.watermark.map(|time| time.as_micros() as f64 / 1e6),
            ),
            (
                &LAG_ENTRIES,
                status.lag.entries.map(|entries| entries as f64),
            ),
            (&LAG_SECONDS, status.lag.seconds),
            (
                &TRIM_MARGIN,
                status.trimming.map(|trimming| trimming.margin as f64),
            ),
            (&TRIM_RATIO, status.trimming.map(margin_ratio)),
            (&CHANNEL, fullness(status.channel)),
            (&RESIDENT, fullness(status.resident)),
            (&UNSENT, Some(status.unsent_events as f64)),
        ] {
            // A series cannot be withdrawn, and its last value would pass for the present one.
            set(metric, None, value.unwrap_or(f64::NAN));
        }
    }

    fn counters(&self) {
        let status = self.subscription;
        let set = |metric, label, total| {
            self.recorder
                .register_counter(&self.key(metric, label), &METADATA)
                .absolute(total);
        };
        set(
            &ENTRIES,
            None,
            status.lanes.iter().map(|lane| lane.entries).sum(),
        );
        for reason in flowx::Reason::ALL.iter().map(|reason| reason.as_str()) {
            set(
                &DIVERTED,
                Some(("reason", reason)),
                status.diverted.get(reason).copied().unwrap_or(0),
            );
        }
        for (stage, &count) in &status.removed {
            set(&REMOVED, Some(("stage", stage)), count);
        }
        if let Some(join) = status.join {
            for (kind, count) in [
                ("matched", join.matched),
                ("unmatched", join.unmatched),
                ("null_keys", join.null_keys),
                ("evicted", join.evicted),
            ] {
                set(&JOINED, Some(("kind", kind)), count);
            }
        }
    }
}

fn margin_ratio(
    Trimming {
        margin,
        length,
        removed,
        ..
    }: Trimming,
) -> f64 {
    if removed == 0 || length == 0 {
        1.0
    } else {
        margin as f64 / length as f64
    }
}

/// By records or by bytes, whichever is nearer to its limit.
fn fullness(usage: Usage) -> Option<f64> {
    let share = |used, limit| (limit > 0).then(|| used as f64 / limit as f64);
    let shares = [
        share(usage.records, usage.max_records),
        share(usage.bytes, usage.max_bytes),
    ];
    shares.into_iter().flatten().reduce(f64::max)
}

#[cfg(all(test, feature = "http"))]
mod tests {
    use super::*;
    use crate::observe::telemetry::Telemetry;
    use crate::status::{JoinTotals, LaneStatus};

    fn rendered(change: impl FnOnce(&mut SubscriptionStatus)) -> String {
        let mut status = Status::default();
        status.journal_answers = true;
        status.subscriptions.push(SubscriptionStatus::default());
        change(&mut status.subscriptions[0]);
        let telemetry = Telemetry::default();
        let exporter = telemetry.exporter();
        telemetry.each_recorder(|recorder| publish(recorder, &status));
        exporter.render()
    }

    #[test]
    fn thousands_of_lanes_make_no_more_series_than_one() {
        let mut lane = LaneStatus::default();
        lane.entries = 2;
        let one = rendered(|status| status.lanes = vec![lane.clone()]);
        let many = rendered(|status| status.lanes = vec![lane.clone(); 4096]);
        assert_eq!(one.lines().count(), many.lines().count());
        assert!(
            many.contains("flowx_entries_total{subscription=\"\"} 8192\n"),
            "{many}"
        );
    }

    #[test]
    fn stages_and_joins_have_their_counters() {
        let text = rendered(|status| {
            status.lanes.push(LaneStatus::default());
            status.removed.insert("odd".into(), 3);
            status.join.insert(JoinTotals::default()).unmatched = 4;
        });
        assert!(
            text.contains("flowx_removed_records_total{subscription=\"\",stage=\"odd\"} 3\n"),
            "{text}"
        );
        assert!(
            text.contains("flowx_join_total{subscription=\"\",kind=\"unmatched\"} 4\n"),
            "{text}"
        );
    }

    #[test]
    fn the_margin_is_whole_until_the_stream_is_trimmed_and_unknown_without_a_reader() {
        let trimmed = |removed| {
            let mut trimming = Trimming::default();
            trimming.margin = 5;
            trimming.length = 100;
            trimming.removed = removed;
            Some(trimming)
        };
        for (trimming, ratio) in [(trimmed(0), "1"), (trimmed(1), "0.05"), (None, "NaN")] {
            let text = rendered(|status| status.trimming = trimming);
            assert!(
                text.contains(&format!(
                    "flowx_trim_margin_ratio{{subscription=\"\"}} {ratio}\n"
                )),
                "{text}"
            );
        }
    }
}
