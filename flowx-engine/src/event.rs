//! What `#[derive(Event)]` implements, and the JSON of an emitted event.

use std::fmt;

use serde::Serialize;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};

use crate::data::{decode, encode};

use crate::time::EventTime;

/// A record with an event time. Derive it.
#[diagnostic::on_unimplemented(
    message = "FLOWX1020: `{Self}` has no event time",
    label = "a stream's records need one",
    note = "add `#[derive(Event)]` to it, and mark one `EventTime` field with `#[event_time]`"
)]
pub trait Event: Send + Sync + 'static {
    /// The serde name of the `#[event_time]` field.
    #[doc(hidden)]
    const TIME_FIELD: &'static str;
    #[doc(hidden)]
    const TIME_UNIT: Option<&'static str> = None;
    #[doc(hidden)]
    const TIME_ZONE: Option<&'static str> = None;
    #[doc(hidden)]
    const TIME_FORMAT: Option<&'static str> = None;
    #[doc(hidden)]
    const END_FIELD: Option<&'static str> = None;
    #[doc(hidden)]
    const ID_FIELD: Option<&'static str> = None;

    /// When the event happened, or began.
    fn event_time(&self) -> EventTime;

    /// When it ended, if it has an `#[event_end]`.
    fn event_end(&self) -> Option<EventTime> {
        None
    }

    /// Appends the `#[event_id]`; nothing if there is none.
    #[doc(hidden)]
    fn write_id(&self, _id: &mut Vec<u8>) {}
}

/// An event that a flow may emit. Derive `Event` with `#[event("name", version = "…")]`.
#[diagnostic::on_unimplemented(
    message = "FLOWX1022: `{Self}` is not an event that a flow can emit",
    label = "this type has no event name",
    note = "add `#[derive(Event)]` and `#[event(\"my.event\", version = \"1.0.0\")]` to it"
)]
pub trait Published: Send + Sync + 'static {
    /// The event's id in the manifest, and the stream that it goes to.
    const NAME: &'static str;
    /// Its version in the manifest.
    const VERSION: &'static str;
    /// The connection that has its stream; `None` for the default one.
    const CONNECTION: Option<&'static str> = None;
    /// How many streams its key divides it among; `None` for one stream.
    const PARTITIONS: Option<u16> = None;

    /// Its `#[event_time]`, if it has one.
    #[doc(hidden)]
    fn time(&self) -> Option<EventTime> {
        None
    }

    /// The JSON of its key, if it has `PARTITIONS`.
    #[doc(hidden)]
    fn partition_key(&self) -> EventKey {
        Ok(None)
    }
}

/// A type that a field marked `#[event_time]` or `#[event_end]` may have.
#[diagnostic::on_unimplemented(
    message = "FLOWX1021: an event time is an `EventTime`, not `{Self}`",
    label = "change this type to `flowx::EventTime`",
    note = "it reads RFC 3339 and epoch numbers; `#[event_end]` also takes `Option<EventTime>`"
)]
pub trait TimeField<Wanted> {
    /// Returns the field's time.
    fn get(&self) -> Wanted;
}

#[diagnostic::do_not_recommend]
impl<Wanted: From<EventTime>> TimeField<Wanted> for EventTime {
    fn get(&self) -> Wanted {
        (*self).into()
    }
}

#[diagnostic::do_not_recommend]
impl TimeField<Self> for Option<EventTime> {
    fn get(&self) -> Self {
        *self
    }
}

/// Reads a marked field, with a readable error when it has the wrong type.
pub fn event_time<F: TimeField<Wanted>, Wanted>(field: &F) -> Wanted {
    field.get()
}

/// Returns the JSON of an emitted event's key.
pub fn event_key<K: Serialize>(key: &K) -> EventKey {
    serde_json::to_vec(key).map(Some)
}

/// The JSON of an event's key, if it has one, unless that does not serialise.
pub type EventKey = serde_json::Result<Option<Vec<u8>>>;

/// Appends an id as JSON. A null is no id.
pub fn write_event_id<T: Serialize>(id: &T, out: &mut Vec<u8>) {
    if serde_json::to_writer(&mut *out, id).is_err() || out == b"null" {
        out.clear();
    }
}

/// Returns the JSON of an event or a row. A float that is not finite is an error.
pub fn to_json(value: &impl Serialize) -> Result<String, String> {
    let json = serde_json::to_string(value).map_err(|error| error.to_string())?;
    // serde_json writes these as `null`, and says nothing.
    if json.contains("null") && !decode::<Finite>(&encode(value)?)?.0 {
        return Err("it holds NaN or an infinity, which JSON cannot carry".into());
    }
    Ok(json)
}

/// Makes the payload of an emitted event from its JSON, which must be an object. An `event_id` of its own is kept.
pub fn with_event_id(json: String, id: uuid::Uuid) -> Result<String, String> {
    #[derive(serde::Deserialize)]
    struct Members {
        event_id: Option<de::IgnoredAny>,
    }

    let Some(members) = json.strip_prefix('{') else {
        return Err("it is not a JSON object".into());
    };
    if serde_json::from_str::<Members>(&json).is_ok_and(|members| members.event_id.is_some()) {
        return Ok(json);
    }
    Ok(format!(
        "{{\"event_id\":\"{id}\"{}{members}",
        if members == "}" { "" } else { "," }
    ))
}

/// Whether every number in a value is finite.
struct Finite(bool);

impl<'de> Deserialize<'de> for Finite {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Finite(true))
    }
}

macro_rules! finite {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> de::Visitor<'de> for Finite {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    finite!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_str(&str),
        visit_bytes(&[u8])
    );

    fn visit_f64<E>(self, number: f64) -> Result<Self, E> {
        Ok(Self(number.is_finite()))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Self(finite)) = items.next_element()? {
            self.0 &= finite;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((Self(key), Self(value))) = members.next_entry()? {
            self.0 &= key && value;
        }
        Ok(self)
    }
}
