//! An instance's log, and its state, which is a fold over the log.

use std::collections::HashMap;

use flowx::EventTime;
use flowx_engine::chain::EmittingRun;
use flowx_engine::data::{DataType, Value, decode, encode};
pub(super) use flowx_journal::log::{Entry, Fact, Stamp};
use serde_bytes::ByteBuf;
use uuid::Uuid;

use crate::journal::{InstanceWrite, NewInstance, OutboxEvent, Outcome, Parcel};

/// Between two writes, at most this many failed attempts are kept: the first half and the latest.
const MAX_UNFLUSHED_ERRORS: usize = 16;

pub(super) struct Done {
    pub seq: u32,
    pub by_fallback: bool,
    pub undone: bool,
    pure: bool,
    output: ByteBuf,
    decoded: Option<Value>,
}

impl Done {
    pub fn output(&mut self, data: &DataType) -> Result<Value, String> {
        let value = self
            .decoded
            .take()
            .map_or_else(|| (data.decode)(&self.output), Ok)?;
        Ok(self.decoded.insert(value).clone())
    }
}

#[derive(Default)]
pub(super) struct Log {
    pub generation: u32,
    pub done: HashMap<String, Done>,
    pub failure: Option<String>,
    /// For each step not yet done: the time of its first attempt, and how many it has had.
    attempts: HashMap<String, (EventTime, u32)>,
    /// Entries of steps without effects. They ride on every write until one is acknowledged.
    unflushed: Vec<Entry>,
    /// The instance's row, until that is written.
    uncreated: Option<NewInstance>,
    next_seq: u32,
    next_chunk: u32,
}

/// A write, and what to believe once it has committed.
pub(super) struct Prepared {
    entries: Vec<Entry>,
    carried: Vec<u32>,
}

impl Log {
    pub fn new(instance: NewInstance) -> Self {
        Self {
            uncreated: Some(instance),
            ..Self::default()
        }
    }

    pub fn load(generation: u32, chunks: &[(u32, Vec<u8>)]) -> Result<Self, String> {
        let mut entries = Vec::new();
        for (_, chunk) in chunks {
            entries.extend(decode::<Vec<Entry>>(chunk)?);
        }
        entries.sort_by_key(|entry| entry.seq);
        entries.dedup_by_key(|entry| entry.seq);
        let mut log = Self {
            next_seq: entries.last().map_or(0, |entry| entry.seq + 1),
            next_chunk: chunks
                .iter()
                .map(|(number, _)| number + 1)
                .max()
                .unwrap_or(0),
            ..Self::default()
        };
        for entry in entries {
            log.enter(entry.generation);
            if matches!(entry.fact, Fact::Begun) {
                log.attempt(&entry.path, EventTime::from_micros(entry.at));
            }
            log.apply(entry);
        }
        log.enter(generation);
        Ok(log)
    }

    /// A redrive forgets the compensated steps, and those without effects that came after one of
    /// them or that no remaining effect has seen.
    fn enter(&mut self, generation: u32) {
        if generation == self.generation {
            return;
        }
        let first_undone = self
            .done
            .values()
            .filter(|done| done.undone)
            .map(|done| done.seq)
            .min();
        let last_effect = self
            .done
            .values()
            .filter(|done| !done.pure && !done.undone)
            .map(|done| done.seq)
            .max();
        let stands = |seq| Some(seq) < last_effect && first_undone.is_none_or(|first| seq < first);
        self.done
            .retain(|_, done| !done.undone && (!done.pure || stands(done.seq)));
        self.attempts.clear();
        self.generation = generation;
        self.failure = None;
    }

    fn apply(&mut self, entry: Entry) {
        match entry.fact {
            Fact::Begun | Fact::Errored { .. } => {}
            Fact::Done {
                output,
                pure,
                by_fallback,
            } => {
                self.attempts.remove(&entry.path);
                self.done.insert(
                    entry.path,
                    Done {
                        seq: entry.seq,
                        by_fallback,
                        undone: false,
                        pure,
                        output,
                        decoded: None,
                    },
                );
            }
            Fact::Undone => self
                .done
                .get_mut(&entry.path)
                .into_iter()
                .for_each(|done| done.undone = true),
            Fact::Failed { message } => self.failure = Some(message),
        }
    }

    /// Counts an attempt. Returns the time of the first, and how many came before this one.
    pub fn attempt(&mut self, path: &str, now: EventTime) -> (EventTime, u32) {
        let (first, count) = self.attempts.entry(path.to_owned()).or_insert((now, 0));
        *count = count.saturating_add(1);
        (*first, *count - 1)
    }

    pub fn entry(&mut self, path: &str, at: EventTime, fact: Fact) -> Entry {
        self.next_seq += 1;
        Entry {
            seq: self.next_seq - 1,
            generation: self.generation,
            at: at.as_micros(),
            path: path.to_owned(),
            fact,
            attempt: None,
        }
    }

    /// Believes an entry at once, and leaves it to the next write.
    pub fn defer(&mut self, entry: Entry) {
        self.unflushed.push(entry.clone());
        self.apply(entry);
    }

    /// Leaves a failed attempt to the next write, so that failing costs no commit.
    pub fn defer_error(&mut self, entry: Entry) {
        let is_error = |index: &usize| matches!(self.unflushed[*index].fact, Fact::Errored { .. });
        let errors: Vec<usize> = (0..self.unflushed.len()).filter(is_error).collect();
        if errors.len() >= MAX_UNFLUSHED_ERRORS {
            self.unflushed.remove(errors[MAX_UNFLUSHED_ERRORS / 2]);
        }
        self.unflushed.push(entry);
    }

    pub fn remember_output(&mut self, path: &str, output: Value) {
        self.done
            .get_mut(path)
            .into_iter()
            .for_each(|done| done.decoded = Some(output.clone()));
    }

    pub fn is_created(&self) -> bool {
        self.uncreated.is_none()
    }

    pub fn prepare(
        &mut self,
        id: Uuid,
        run: EmittingRun,
        record: Record,
    ) -> (InstanceWrite, Prepared) {
        let all: Vec<&Entry> = self.unflushed.iter().chain(&record.entries).collect();
        // Strings, numbers and bytes always encode.
        let chunk = (self.next_chunk, encode(&all).unwrap_or_default());
        self.next_chunk += 1;
        let write = InstanceWrite {
            id,
            create: self.uncreated.clone(),
            chunk,
            events: record.events,
            run,
            parcels: record.parcels,
            outcome: record.outcome,
        };
        (
            write,
            Prepared {
                entries: record.entries,
                carried: self.unflushed.iter().map(|entry| entry.seq).collect(),
            },
        )
    }

    pub fn committed(&mut self, prepared: Prepared) {
        self.uncreated = None;
        self.unflushed
            .retain(|entry| prepared.carried.binary_search(&entry.seq).is_err());
        prepared
            .entries
            .into_iter()
            .for_each(|entry| self.apply(entry));
    }
}

/// What one commit adds.
#[derive(Default)]
pub(super) struct Record {
    pub entries: Vec<Entry>,
    pub events: Vec<OutboxEvent>,
    pub parcels: Vec<Parcel>,
    pub outcome: Option<Outcome>,
}

impl From<Entry> for Record {
    fn from(entry: Entry) -> Self {
        Self {
            entries: vec![entry],
            ..Self::default()
        }
    }
}
