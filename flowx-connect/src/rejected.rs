//! What the ready side outputs keep of a record.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flowx::{EventTime, Rejected};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::one_line;

/// A diverted record, as the ready side outputs keep it.
///
/// In JSON its bytes are under `raw` if they are UTF-8, and under `raw_base64` otherwise.
#[derive(Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RejectedRecord {
    /// The same whenever this record is sent again.
    // Stays first: the file knows a torn line of its own by it.
    pub key: String,
    /// The subscription that read it, as `flow/name`.
    pub subscription: String,
    /// The lane that it was read from.
    pub lane: u16,
    /// The input that it came from, where the trigger lists `inputs`.
    pub input: Option<String>,
    /// Where in that lane it was.
    pub position: String,
    /// The name of its [`Reason`](flowx::Reason), such as `late`.
    pub reason: String,
    /// What the decoder or stage said. It may quote the payload.
    pub detail: Option<String>,
    /// Its event time, if it has one.
    pub event_time: Option<EventTime>,
    /// The watermark when it was read, if there was one yet.
    pub watermark: Option<EventTime>,
    /// The entry's one field, such as `payload`, whose value `raw` is. Without it, `raw` is all the fields as a RESP array.
    pub field: Option<String>,
    /// Its bytes, as [`Rejected::raw`] gives them.
    #[serde(flatten, serialize_with = "text_or_base64")]
    pub raw: Vec<u8>,
}

fn text_or_base64<S: Serializer>(raw: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(Some(1))?;
    match str::from_utf8(raw) {
        Ok(text) => map.serialize_entry("raw", text)?,
        Err(_) => map.serialize_entry("raw_base64", &STANDARD.encode(raw))?,
    }
    map.end()
}

impl RejectedRecord {
    /// One JSON object for each record, none with a newline in it.
    pub fn json_of(rejected: &[Rejected]) -> serde_json::Result<Vec<Vec<u8>>> {
        rejected
            .iter()
            .map(|rejected| serde_json::to_vec(&Self::of(rejected)))
            .collect()
    }

    /// What is kept of this record.
    pub fn of(rejected: &Rejected) -> Self {
        let raw = rejected.raw();
        let field = rejected.fields().next().filter(|(_, value)| *value == raw);
        Self {
            key: rejected.key(),
            subscription: rejected.subscription().to_owned(),
            lane: rejected.position().lane(),
            input: rejected.input().map(str::to_owned),
            position: rejected.position().to_string(),
            reason: rejected.reason().as_str().to_owned(),
            detail: rejected.detail().map(str::to_owned),
            event_time: rejected.event_time(),
            watermark: rejected.watermark(),
            field: field.map(|(name, _)| one_line(String::from_utf8_lossy(name))),
            raw,
        }
    }
}

/// Leaves the payload out, so that logging a record leaks nothing.
impl std::fmt::Debug for RejectedRecord {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RejectedRecord")
            .field("key", &self.key)
            .field("reason", &self.reason)
            .finish_non_exhaustive()
    }
}
