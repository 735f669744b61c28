//! Where records go that no window can take.

use std::fmt;
use std::sync::Arc;

use crate::capability::StepError;
use crate::record::Position;
use crate::time::EventTime;

/// Why a record reached the side output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Its windows have closed.
    Late,
    /// It joined its open windows, and missed others.
    PartlyLate,
    /// It falls between windows whose hop is longer than their size.
    Unassigned,
    /// It does not decode, or has no usable event time.
    Malformed,
    /// Its time is more than `max_ahead` past its arrival.
    Future,
    /// It repeats the id and time of a record in a window that is open, or can still be corrected.
    Duplicate,
    /// It has more bytes than `max_record`, or spans more windows than a record may.
    Oversized,
    /// A stage failed on it.
    StageFailed,
    /// Its key belongs to another partition, and the trigger says `partitions = ByKey(…)`.
    WrongPartition,
    /// The field that the trigger's `zone_from` names is not a time zone.
    UnknownZone,
    /// It made the fold fail, and an operator has skipped it.
    Skipped,
}

impl Reason {
    /// Every reason.
    pub const ALL: &[Self] = &[
        Self::Late,
        Self::PartlyLate,
        Self::Unassigned,
        Self::Malformed,
        Self::Future,
        Self::Duplicate,
        Self::Oversized,
        Self::StageFailed,
        Self::WrongPartition,
        Self::UnknownZone,
        Self::Skipped,
    ];

    /// The reason's stable name, such as `partly_late`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Late => "late",
            Self::PartlyLate => "partly_late",
            Self::Unassigned => "unassigned",
            Self::Malformed => "malformed",
            Self::Future => "future",
            Self::Duplicate => "duplicate",
            Self::Oversized => "oversized",
            Self::StageFailed => "stage_failed",
            Self::WrongPartition => "wrong_partition",
            Self::UnknownZone => "unknown_zone",
            Self::Skipped => "skipped",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A record that was diverted, with everything needed to send it again.
#[derive(Clone)]
pub struct Rejected {
    pub(crate) subscription: Arc<str>,
    pub(crate) input: String,
    pub(crate) position: Position,
    pub(crate) reason: Reason,
    pub(crate) detail: Option<Box<str>>,
    pub(crate) time: Option<EventTime>,
    pub(crate) watermark: Option<EventTime>,
    pub(crate) fields: Arc<[(Vec<u8>, Vec<u8>)]>,
}

impl Rejected {
    /// A key that is the same whenever this record is sent again: subscription, lane and position.
    pub fn key(&self) -> String {
        format!(
            "{}/{}/{}",
            self.subscription,
            self.position.lane(),
            self.position
        )
    }

    /// The subscription that read it, as `flow/name`.
    pub fn subscription(&self) -> &str {
        &self.subscription
    }

    /// The input that it came from, where the trigger lists `inputs`.
    pub fn input(&self) -> Option<&str> {
        Some(self.input.as_str()).filter(|name| !name.is_empty())
    }

    /// Where it was read.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Why it was diverted.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// What the decoder or stage said, in at most 1 KiB and without control characters. It may quote the payload.
    pub fn detail(&self) -> Option<&str> {
        self.detail.as_deref()
    }

    /// Its event time, if it has one.
    pub fn event_time(&self) -> Option<EventTime> {
        self.time
    }

    /// The watermark when it was read, if there was one yet.
    pub fn watermark(&self) -> Option<EventTime> {
        self.watermark
    }

    /// The entry's fields, byte for byte. A record of a packed entry has that entry's field with its own bytes alone.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> {
        self.fields
            .iter()
            .map(|(name, value)| (&name[..], &value[..]))
    }

    /// The record's bytes: the payload when that is all the entry has, and otherwise its fields as a RESP array.
    pub fn raw(&self) -> Vec<u8> {
        if let [(name, value)] = &self.fields[..]
            && name.starts_with(crate::page::PAYLOAD)
        {
            return value.clone();
        }
        let mut raw = format!("*{}\r\n", self.fields.len() * 2).into_bytes();
        for word in self.fields.iter().flat_map(|(name, value)| [name, value]) {
            raw.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        raw
    }
}

/// Leaves the payload out, so that logging a rejection leaks nothing.
impl fmt::Debug for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected")
            .field("key", &self.key())
            .field("reason", &self.reason)
            .finish_non_exhaustive()
    }
}

/// Receives every record that a subscription cannot place.
///
/// It may see a record again after a restart, so write by [`Rejected::key`]. While it fails it is
/// retried, whatever the error, and the checkpoint waits for it.
#[diagnostic::on_unimplemented(
    message = "FLOWX1050: `{Self}` is not a side output",
    label = "a subscription needs somewhere to send the records that it cannot place",
    note = "pass a value that implements `flowx::SideOutput`"
)]
pub trait SideOutput: Send + Sync + 'static {
    /// Stores a batch durably.
    fn write(&self, rejected: &[Rejected]) -> impl Future<Output = Result<(), StepError>> + Send;
}
