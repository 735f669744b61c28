//! What a journal stores of the rows on their way to sinks.

use uuid::Uuid;

/// Rows that one commit has sent to a sink.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parcel {
    /// The sink's name.
    pub sink: String,
    /// How many rows there are.
    pub rows: usize,
    /// The JSON of each row, one to a line.
    pub body: String,
}

/// What one share has yet to write to a sink.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unsent {
    /// The sink's name.
    pub sink: String,
    /// How many parcels there are.
    pub parcels: u64,
    /// How many rows they have.
    pub rows: u64,
    /// The size of their bodies.
    pub bytes: u64,
}

/// Some parcels that are being written, and the epoch of their rows that is next.
///
/// That is all of them, unless they are more than the sink takes at once or it has refused some row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredEpoch {
    /// A random id, from which each token is derived.
    pub id: Uuid,
    /// The id of the writer that began it, and so has to recover it.
    pub writer: String,
    /// The index of its first row. The rows before that are finished with.
    pub first_row: usize,
    /// The index after its last row.
    pub end_row: usize,
    /// The note of a two-phase writer, once the epoch is to be committed.
    pub note: Option<String>,
}

/// What a share has to write to a sink next.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Shipment {
    /// The epoch that was begun for these parcels, if one was.
    pub epoch: Option<StoredEpoch>,
    /// Each parcel's number and body, in order. There are none if nothing waits.
    pub parcels: Vec<(i64, String)>,
}

/// A row that a sink will never take.
#[derive(Debug, Clone, Copy)]
pub struct Refusal<'a> {
    /// Its JSON.
    pub row: &'a str,
    /// What the sink said.
    pub cause: &'a str,
}

/// One step of an epoch, as the journal is told of it.
#[derive(Debug, Clone, Copy)]
pub struct EpochWrite<'a> {
    /// The sink's name.
    pub sink: &'a str,
    /// How the epoch stands now.
    pub epoch: &'a StoredEpoch,
    /// The parcels that it takes, if it is new.
    pub takes: &'a [i64],
    /// A row to set aside.
    pub refusal: Option<Refusal<'a>>,
}

impl StoredEpoch {
    /// Whether no row is left, so that it is to be deleted with its parcels.
    pub fn is_finished(&self) -> bool {
        self.first_row == self.end_row
    }
}
