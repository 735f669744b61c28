//! Whether a subscription has placed any record in this job. A job that reads the wrong stream, or that can
//! decode nothing of the right one, would otherwise end as one does that has worked.

use std::collections::BTreeMap;

use flowx::{Reason, Rejected};

#[derive(Default)]
pub(crate) enum Placement {
    /// This node has served no share, as when it only stood by.
    #[default]
    Unread,
    /// With how many records it has diverted, by reason.
    Nothing(BTreeMap<Reason, u64>),
    Something,
}

impl Placement {
    /// Notes that a scan has so many windows, and has diverted these records.
    pub fn note(&mut self, windows: usize, rejected: &[Rejected]) {
        if windows > 0 {
            *self = Self::Something;
        } else if let Self::Unread = self {
            *self = Self::Nothing(BTreeMap::new());
        }
        if let Self::Nothing(diverted) = self {
            rejected
                .iter()
                .for_each(|record| *diverted.entry(record.reason()).or_default() += 1);
        }
    }

    /// Logs that the subscription has placed nothing, if that is so.
    pub fn tell(&self, subscription: &str) {
        let Self::Nothing(diverted) = self else {
            return;
        };
        let counts: Vec<_> = diverted
            .iter()
            .map(|(reason, count)| format!("{count} as {reason}"))
            .collect();
        if counts.is_empty() {
            tracing::info!(
                "{subscription}: this job has placed no record in any window, and diverted none"
            );
        } else {
            tracing::warn!(
                "{subscription}: this job has placed no record in any window; it diverted {}",
                counts.join(" and ")
            );
        }
    }
}
