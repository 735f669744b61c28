//! Takes a record's key, headers and timestamp from the fields of a row.

use std::collections::HashMap;

use flowx::EventTime;
use flowx_connect::sink::SinkError;
use rdkafka::message::{Header, OwnedHeaders};
use serde_json::value::RawValue;

/// The names of the fields.
#[derive(Debug, Clone, Default)]
pub(super) struct Mapping {
    pub key: Option<String>,
    /// Each header's name, and its field.
    pub headers: Vec<(String, String)>,
    pub timestamp: Option<String>,
}

#[derive(Default)]
pub(super) struct Envelope {
    pub key: Option<String>,
    pub headers: Option<OwnedHeaders>,
    pub timestamp: Option<i64>,
}

struct Fields<'a>(HashMap<String, &'a RawValue>);

impl Fields<'_> {
    /// `None` for a null.
    fn json(&self, name: &str) -> Result<Option<&str>, SinkError> {
        let found = self
            .0
            .get(name)
            .ok_or_else(|| SinkError::refused(format_args!("the row has no field `{name}`")))?;
        Ok(Some(found.get()).filter(|json| *json != "null"))
    }

    /// A string's own text, and the JSON of anything else. `ByKey` hashes a key in the same form.
    fn text(&self, name: &str) -> Result<Option<String>, SinkError> {
        Ok(self
            .json(name)?
            .map(|json| serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())))
    }

    fn millis(&self, name: &str) -> Result<Option<i64>, SinkError> {
        let Some(json) = self.json(name)? else {
            return Ok(None);
        };
        let millis = serde_json::from_str::<EventTime>(json)
            .ok()
            .map(EventTime::as_millis);
        // librdkafka takes 0 to mean the present.
        let millis = millis.filter(|millis| *millis > 0);
        millis.map(Some).ok_or_else(|| {
            SinkError::refused(format_args!(
                "the field `{name}` is not a time after the start of 1970"
            ))
        })
    }
}

impl Mapping {
    pub fn envelope(&self, row: &str) -> Result<Envelope, SinkError> {
        let mut envelope = Envelope::default();
        if self.key.is_none() && self.headers.is_empty() && self.timestamp.is_none() {
            return Ok(envelope);
        }
        let fields = Fields(serde_json::from_str(row).map_err(|_| {
            SinkError::refused("the row is not a JSON object, and so has no fields")
        })?);
        if let Some(field) = &self.key {
            envelope.key = fields.text(field)?;
        }
        if let Some(field) = &self.timestamp {
            envelope.timestamp = fields.millis(field)?;
        }
        for (key, field) in &self.headers {
            if let Some(value) = fields.text(field)? {
                envelope.headers = Some(envelope.headers.unwrap_or_default().insert(Header {
                    key,
                    value: Some(&value),
                }));
            }
        }
        Ok(envelope)
    }
}
