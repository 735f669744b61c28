//! Says why a scan has stopped, and what to do about it.

use flowx_engine::windowing::ScanError;

use crate::{Code, Error};

pub(crate) fn scan_failure(error: ScanError) -> Error {
    match error {
        ScanError::Overflow { held, limits } => Error::new(
            Code::WindowOverflow,
            format!(
                "open windows hold {} records in {} bytes, and the limits are {} and {}; raise FLOWX_RESIDENT_RECORDS or FLOWX_RESIDENT_BYTES and restart, or use a fold, a shorter window or less lateness",
                held.records, held.bytes, limits.records, limits.bytes
            ),
        ),
        ScanError::JoinSide {
            input,
            held,
            limits,
        } => {
            let explain = |key: &str, held: usize, limit: usize, unit: &str| {
                format!(
                    "the join's input `{input}` holds {held} {unit}, and its `{key}` is {limit}; raise that and deploy"
                )
            };
            if held.records > limits.records {
                Error::new(
                    Code::JoinRecords,
                    explain("max_held", held.records, limits.records, "records"),
                )
            } else {
                Error::new(
                    Code::JoinBytes,
                    explain("max_held_bytes", held.bytes, limits.bytes, "bytes"),
                )
            }
        }
        ScanError::JoinMatches {
            window,
            matches,
            limit,
        } => Error::new(
            Code::JoinMatches,
            format!(
                "the window {window} has {matches} matches, and `max_matches` is {limit}; raise that and deploy, or filter out the key that matches so often"
            ),
        ),
        ScanError::Late(position) => Error::new(
            Code::LateRecord,
            format!(
                "the record at {position} is late, and the trigger says `on_late = Stop`; deploy `on_late = Divert` to send it to the side output"
            ),
        ),
        ScanError::FoldFailed { why, record: None } => Error::new(
            Code::FoldFailed,
            format!(
                "the fold {why}; mend it so that it takes every record that it is given, and restart"
            ),
        ),
        ScanError::FoldFailed {
            why,
            record: Some(position),
        } => Error::new(
            Code::FoldFailed,
            format!(
                "on the record at {position}, the fold {why}; mend it, or send that record to the side output with `flowx skip`, and restart"
            ),
        ),
        ScanError::FoldChanged(why) => Error::new(
            Code::FoldChanged,
            format!(
                "{why}; deploy a fold that reads it, or give the trigger a new `name`, and `start = After(…)` with the present one, which folds the open windows again"
            ),
        ),
        ScanError::Inconsistent(what) => Error::new(Code::Internal, what),
    }
}
