//! An instance's log as a list of attempts, for an operator. No output leaves the log this way.

use std::collections::{BTreeMap, HashMap};

use flowx::EventTime;
use flowx_engine::data::decode;
use serde::Serialize;

use crate::log::{Entry, Fact};

/// One attempt at one step.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StepAttempt {
    /// The step's path, with `/fallback` or `/undo` after it for its fallback or compensation.
    pub step: String,
    /// How many redrives came before it.
    pub generation: u32,
    /// Its number, from 1. A step without outside effects counts from 1 again after a restart.
    pub attempt: u32,
    /// When it began, by its host's clock.
    pub started_at: EventTime,
    /// How many microseconds it took, with any wait for the journal before the call. Absent while it has no end.
    pub duration_us: Option<u64>,
    /// How it ended.
    pub outcome: AttemptOutcome,
    /// The step's error, if it failed.
    pub error: Option<String>,
}

/// How a [`StepAttempt`] ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AttemptOutcome {
    /// The journal has no end for it: it is running, its host stopped, or its failure is not written yet.
    Begun,
    /// It succeeded.
    Done,
    /// It returned an error, panicked or ran out of time.
    Failed,
}

impl AttemptOutcome {
    /// The outcome's stable name, such as `done`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Begun => "begun",
            Self::Done => "done",
            Self::Failed => "failed",
        }
    }
}

/// Entries by their number, since one may be in several chunks.
#[derive(Default)]
pub(crate) struct History(BTreeMap<u32, Entry>);

impl History {
    pub fn add(&mut self, chunk: &[u8]) -> Result<(), String> {
        for mut entry in decode::<Vec<Entry>>(chunk)? {
            if let Fact::Done { output, .. } = &mut entry.fact {
                *output = Default::default();
            }
            self.0.insert(entry.seq, entry);
        }
        Ok(())
    }

    pub fn entries(&self) -> usize {
        self.0.len()
    }

    pub fn attempts(self) -> Vec<StepAttempt> {
        let mut attempts = Vec::new();
        let mut open = HashMap::new();
        for Entry {
            generation,
            at,
            path,
            fact,
            attempt,
            ..
        } in self.0.into_values()
        {
            let (step, outcome, error) = match fact {
                Fact::Begun => (path.clone(), AttemptOutcome::Begun, None),
                Fact::Done {
                    by_fallback: true, ..
                } => (format!("{path}/fallback"), AttemptOutcome::Done, None),
                Fact::Done { .. } => (path.clone(), AttemptOutcome::Done, None),
                Fact::Undone => (format!("{path}/undo"), AttemptOutcome::Done, None),
                Fact::Errored { message } => (path.clone(), AttemptOutcome::Failed, Some(message)),
                Fact::Failed { .. } => continue,
            };
            // An emit makes no call.
            let (number, began) = attempt.unwrap_or((1, at));
            let is_open = outcome == AttemptOutcome::Begun;
            // A sink's undoing begins under the path that it staged under.
            let opened = [&step, &path]
                .into_iter()
                .find_map(|name| open.remove(&(name.clone(), number, began)));
            if is_open {
                open.insert((path, number, began), attempts.len());
            }
            let row = StepAttempt {
                step,
                generation,
                attempt: number,
                started_at: EventTime::from_micros(began),
                duration_us: (!is_open).then(|| at.saturating_sub(began).max(0) as u64),
                outcome,
                error,
            };
            match opened
                .filter(|_| !is_open)
                .and_then(|index| attempts.get_mut(index))
            {
                Some(begun) => *begun = row,
                None => attempts.push(row),
            }
        }
        attempts
    }
}
