//! What a running feed pushes into.
//!
//! It keeps these invariants:
//!
//! - A commit is all or nothing: the records since the last one, however many, and the changed notes.
//! - Memory is bounded. A large batch is staged in the spool, where no reader sees it before its commit.
//! - After a failed call nothing more is committed, since the notes here may no longer be those of the spool.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Hold, Records};
use crate::SourceError;
use crate::rows::RowType;

/// The most notes that one feed may keep.
pub const MAX_NOTES: usize = 100_000;
/// The most bytes in one note, with its key.
pub const MAX_NOTE_BYTES: usize = 64 << 10;
/// The longest key, which the journal indexes.
const MAX_KEY_BYTES: usize = 2 << 10;
const DUE_BYTES: usize = 512 << 10;
const STAGE_BYTES: usize = 1 << 20;

/// A feed's notes as JSON, by their keys.
pub type Notes = BTreeMap<String, String>;

/// Where a [`Tap`] keeps what is pushed. A host implements it.
#[async_trait]
pub trait Spool: Send + Sync {
    /// Keeps records that belong to the next commit.
    async fn stage(&mut self, records: &Records) -> Result<(), SourceError>;

    /// Makes the staged records and the batch durable at once. It waits while the flow is far behind.
    async fn commit(&mut self, batch: &Batch) -> Result<(), SourceError>;
}

/// What one commit adds to a spool.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch {
    /// Those that follow the staged ones.
    pub records: Records,
    /// The notes that have changed. `None` removes one.
    pub notes: BTreeMap<String, Option<String>>,
    /// How many more gaps there have been.
    pub gaps: u64,
    /// How many more records have been dropped.
    pub dropped: u64,
    /// What the feed now holds on its server, if that has been measured.
    pub hold: Option<Hold>,
    /// Whether the feed has given all that its system has at present.
    pub is_caught_up: bool,
}

/// The way from one run of a feed into its spool.
pub struct Tap {
    id: String,
    record: RowType,
    notes: Notes,
    accepts_loss: bool,
    batch: Batch,
    has_staged: bool,
    has_failed: bool,
    spool: Box<dyn Spool>,
}

impl Tap {
    /// A tap for a run that begins with these notes.
    pub fn new(id: String, record: RowType, notes: Notes, spool: Box<dyn Spool>) -> Self {
        Self {
            id,
            record,
            notes,
            accepts_loss: false,
            batch: Batch::default(),
            has_staged: false,
            has_failed: false,
            spool,
        }
    }

    /// The same tap, after an operator has accepted a loss.
    pub fn accepting_loss(self) -> Self {
        Self {
            accepts_loss: true,
            ..self
        }
    }

    /// The same for every run of this feed by this subscription, and for no other. It has at most 32 digits and small letters.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The type that the trigger decodes. It has no columns if the trigger has a decoder of its own.
    pub fn record(&self) -> &RowType {
        &self.record
    }

    /// Whether to go past a loss instead of reporting it. An operator allows that until the feed has [caught up](Self::caught_up).
    pub fn accepts_loss(&self) -> bool {
        self.accepts_loss
    }

    /// The key of each note.
    pub fn note_keys(&self) -> impl Iterator<Item = &str> {
        self.notes.keys().map(String::as_str)
    }

    /// The note with this key.
    pub fn note<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, SourceError> {
        let note = self.notes.get(key).map(|json| serde_json::from_str(json));
        note.transpose().map_err(|_| {
            SourceError::unusable(
                "the journal has the notes of another kind of feed under this name; use a new name, or run `flowx reset`",
            )
        })
    }

    /// Changes a note, as of the next commit.
    pub fn set_note(&mut self, key: &str, note: &impl Serialize) -> Result<(), SourceError> {
        let json = serde_json::to_string(note).map_err(SourceError::unusable)?;
        let is_one_too_many = self.notes.len() >= MAX_NOTES && !self.notes.contains_key(key);
        if is_one_too_many || key.len() > MAX_KEY_BYTES || key.len() + json.len() > MAX_NOTE_BYTES {
            return Err(SourceError::unusable(
                "a feed may keep 100,000 notes of 64 KiB, with keys of 2 KiB",
            ));
        }
        if self.notes.get(key) != Some(&json) {
            self.notes.insert(key.to_owned(), json.clone());
            self.batch.notes.insert(key.to_owned(), Some(json));
        }
        Ok(())
    }

    /// Removes a note, as of the next commit.
    pub fn remove_note(&mut self, key: &str) {
        if self.notes.remove(key).is_some() {
            self.batch.notes.insert(key.to_owned(), None);
        }
    }

    /// Adds a record's JSON to the next commit.
    pub async fn push(&mut self, payload: &[u8]) -> Result<(), SourceError> {
        self.make_room().await?;
        self.batch.records.push(payload);
        Ok(())
    }

    /// Adds something that is no record. The side output gets its bytes. `cause` also reaches the log, so it must not quote them.
    pub async fn push_unreadable(&mut self, bytes: &[u8], cause: &str) -> Result<(), SourceError> {
        self.make_room().await?;
        self.batch.records.push_unreadable(bytes, cause);
        Ok(())
    }

    /// Adds several records.
    pub async fn push_all(&mut self, records: &Records) -> Result<(), SourceError> {
        for record in Records::read(records.as_bytes()) {
            let cause = record.fault.unwrap_or_default();
            self.push_unreadable(record.payload, cause).await?;
        }
        Ok(())
    }

    /// Counts a stretch in which records may have been missed, such as a lost connection.
    pub fn count_gap(&mut self) {
        self.batch.gaps += 1;
    }

    /// Counts records that had to be dropped, as their sender cannot be paused.
    pub fn count_dropped(&mut self, records: u64) {
        self.batch.dropped += records;
    }

    /// Reports what the feed holds on its server, for the status.
    pub fn hold(&mut self, hold: Hold) {
        self.batch.hold = Some(hold);
    }

    /// Whether any record has been pushed since the last commit.
    pub fn has_records(&self) -> bool {
        self.has_staged || !self.batch.records.is_empty()
    }

    /// Whether enough has been pushed that the feed should commit as soon as its notes allow.
    pub fn is_due(&self) -> bool {
        self.has_staged || self.batch.records.as_bytes().len() >= DUE_BYTES
    }

    /// Makes the pushed records and the changed notes durable at once. It waits while the flow is far behind.
    ///
    /// The feed then counts as busy until it has [caught up](Self::caught_up). One that polls should commit before each
    /// request, which costs nothing if nothing has changed. Otherwise a server that hangs would pass for a silent one.
    pub async fn commit(&mut self) -> Result<(), SourceError> {
        self.begin_call()?;
        self.spool.commit(&std::mem::take(&mut self.batch)).await?;
        self.has_staged = false;
        self.has_failed = false;
        Ok(())
    }

    /// Commits, and says that the feed has given all that its system has at present.
    ///
    /// Only then does the stream count as silent, for `idle` and for a job that runs until it is caught up.
    pub async fn caught_up(&mut self) -> Result<(), SourceError> {
        self.batch.is_caught_up = true;
        self.accepts_loss = false;
        self.commit().await
    }

    async fn make_room(&mut self) -> Result<(), SourceError> {
        if self.batch.records.as_bytes().len() < STAGE_BYTES {
            return Ok(());
        }
        self.begin_call()?;
        self.spool
            .stage(&std::mem::take(&mut self.batch.records))
            .await?;
        self.has_staged = true;
        self.has_failed = false;
        Ok(())
    }

    /// A call counts as failed until it has succeeded, so one that is dropped halfway does too.
    fn begin_call(&mut self) -> Result<(), SourceError> {
        if std::mem::replace(&mut self.has_failed, true) {
            return Err(SourceError::unavailable(
                "an earlier commit of the feed has failed",
            ));
        }
        Ok(())
    }
}
