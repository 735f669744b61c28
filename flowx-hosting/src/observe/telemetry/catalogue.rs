//! Every metric. A label's values come from the deployed code, and never from records or partitions.

use metrics::{Key, Label, Level, Metadata, Recorder};

pub(super) static METADATA: Metadata<'static> = Metadata::new("flowx_hosting", Level::INFO, None);

pub(super) struct Metric(&'static str);

impl Metric {
    pub fn key(&self, labels: Vec<Label>) -> Key {
        Key::from_parts(self.0, labels)
    }
}

macro_rules! catalogue {
    ($($describe:ident { $($constant:ident = $name:literal: $help:literal,)* })*) => {
        $($(pub(super) const $constant: Metric = Metric($name);)*)*

        pub(super) fn describe(recorder: &dyn Recorder) {
            $($(recorder.$describe($name.into(), None, $help.into());)*)*
        }
    };
}

catalogue! {
    describe_counter {
        INSTANCES = "flowx_instances_total": "Instances that ended on this node",
        STEP_ATTEMPTS = "flowx_step_attempts_total": "Attempts at steps that ended on this node",
        ENTRIES = "flowx_entries_total": "Entries windowed or passed over, on all nodes",
        DIVERTED = "flowx_diverted_records_total": "Records sent to the side output, as of the checkpoint",
        REMOVED = "flowx_removed_records_total": "Records that a stage removed, as of the checkpoint",
        JOINED = "flowx_join_total": "A join's pairs and records, as of the checkpoint",
    }
    describe_histogram {
        INSTANCE_DURATION = "flowx_instance_duration_seconds": "How long an instance ran on this node",
        STEP_DURATION = "flowx_step_duration_seconds": "How long an attempt at a step took, with its commit",
    }
    describe_gauge {
        READY = "flowx_ready": "1 while this node is ready",
        JOURNAL_UP = "flowx_journal_up": "1 while the journal answers this node",
        STATE = "flowx_subscription_state": "1 for the state that a subscription is in",
        LANES = "flowx_lanes": "Lanes by state",
        WATERMARK = "flowx_watermark_timestamp_seconds": "The lowest watermark of any lane",
        LAG_ENTRIES = "flowx_lag_entries": "Entries that are not yet windowed",
        LAG_SECONDS = "flowx_lag_seconds": "How long ago the oldest of them arrived",
        TRIM_MARGIN = "flowx_trim_margin_entries": "Entries that can be trimmed before one is lost",
        TRIM_RATIO = "flowx_trim_margin_ratio": "That margin as a share of its stream; 1 if nothing trims it",
        CHANNEL = "flowx_channel_usage_ratio": "How full the channel is",
        RESIDENT = "flowx_resident_usage_ratio": "How near open windows are to the resident limits",
        WINDOWS = "flowx_windows": "Unfinished windows and instances by state",
        UNSENT = "flowx_unsent_events": "Emitted events that are not yet relayed",
    }
}
