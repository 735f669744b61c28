//! Reads an accumulator that an earlier deploy may have stored, and says how its type has changed since.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, Serialize, forward_to_deserialize_any};
use serde_path_to_error::Segment;

use crate::data::{decode_next, encode, reader_of};

/// An accumulator that has been read.
pub(crate) struct Restored<S> {
    pub state: S,
    /// Whether its type has a field that was not stored. That field then lacks the records from before.
    pub has_gained: bool,
}

/// Reads one from the front of `bytes`. The error names a field of its type, and never quotes a value or a map's key.
pub(super) fn read_state<S: Serialize + DeserializeOwned>(
    bytes: &mut &[u8],
) -> Result<Restored<S>, String> {
    let from = *bytes;
    let state = decode_next::<S>(bytes).map_err(|why| misfit::<S>(from).unwrap_or(why))?;
    let stored = &from[..from.len() - bytes.len()];
    let present = encode(&state)?;
    let has_gained = present != stored && !fields_in(&present).is_subset(&fields_in(stored));
    Ok(Restored { state, has_gained })
}

fn misfit<S: DeserializeOwned>(mut stored: &[u8]) -> Option<String> {
    let error = serde_path_to_error::deserialize::<_, S>(&mut reader_of(&mut stored)).err()?;
    let cause = error.inner().to_string();
    if let Some(field) = cause.strip_prefix("missing field ") {
        return Some(format!("it lacks the field {field}"));
    }
    match error.path().iter().next()? {
        Segment::Map { key } if own_fields::<S>().contains(&&**key) => {
            Some(format!("its field `{key}` has another type"))
        }
        _ => None,
    }
}

/// The names of a struct's fields; none for any other type, such as a map.
fn own_fields<S: DeserializeOwned>() -> &'static [&'static str] {
    let mut fields = OwnFields(&[]);
    _ = S::deserialize(&mut fields);
    fields.0
}

/// Gives no value, and only notes the fields that it is asked for.
struct OwnFields(&'static [&'static str]);

impl<'de> Deserializer<'de> for &mut OwnFields {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("there is no value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.0 = fields;
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// The path to each named member of a stored value. Places in lists are left out, as a set has no fixed order.
fn fields_in(mut stored: &[u8]) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let walk = Walk {
        path: "",
        found: &mut found,
    };
    _ = walk.deserialize(&mut reader_of(&mut stored));
    found
}

/// Walks any value, and returns it if it is a text.
struct Walk<'a> {
    path: &'a str,
    found: &'a mut BTreeSet<String>,
}

impl Walk<'_> {
    fn at<'a>(&'a mut self, path: &'a str) -> Walk<'a> {
        Walk {
            path,
            found: self.found,
        }
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = Option<String>;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<Option<String>, D::Error> {
        value.deserialize_any(self)
    }
}

macro_rules! pass_over {
    ($($method:ident($($type:ty)?))*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<Option<String>, E> {
            Ok(None)
        }
    )*};
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    pass_over! {
        visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_bytes(&[u8])
    }

    fn visit_str<E>(self, text: &str) -> Result<Option<String>, E> {
        Ok(Some(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Option<String>, A::Error> {
        let path = self.path;
        while items.next_element_seed(self.at(path))?.is_some() {}
        Ok(None)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Option<String>, A::Error> {
        let path = self.path;
        while let Some(name) = members.next_key_seed(self.at(path))? {
            let inner = format!("{path}.{}", name.unwrap_or_default());
            members.next_value_seed(self.at(&inner))?;
            self.found.insert(inner);
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, HashMap};

    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Totals {
        count: u64,
        #[serde(default)]
        sum: f64,
        #[serde(default)]
        parts: HashMap<String, Totals>,
    }

    fn has_gained<S: Serialize + DeserializeOwned>(
        stored: serde_json::Value,
    ) -> Result<bool, String> {
        read_state::<S>(&mut &encode(&stored)?[..]).map(|read| read.has_gained)
    }

    #[test]
    fn only_a_field_that_was_not_stored_is_a_gain() {
        let whole = json!({ "parts": {}, "sum": 1, "count": 1, "dropped": true });
        let older = json!({ "parts": {}, "count": 1 });
        let with = |part| json!({ "count": 1, "sum": 1.0, "parts": { "a": whole, "b": part } });
        assert_eq!(has_gained::<Totals>(with(&whole)), Ok(false));
        assert_eq!(has_gained::<Totals>(with(&older)), Ok(true));
        assert_eq!(has_gained::<Vec<Totals>>(json!([older])), Ok(true));
    }

    #[test]
    fn an_error_names_the_field_and_no_key_of_a_map() {
        let lacking = has_gained::<Totals>(json!({ "sum": 1.0 }));
        assert_eq!(lacking.unwrap_err(), "it lacks the field `count`");
        let retyped = has_gained::<Totals>(json!({ "count": 1, "parts": { "private": 1 } }));
        assert_eq!(retyped.unwrap_err(), "its field `parts` has another type");
        let keyed = has_gained::<BTreeMap<String, u64>>(json!({ "private": "text" }));
        assert!(!keyed.unwrap_err().contains("private"));
    }
}
