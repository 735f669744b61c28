//! Entries whose fields are the record's fields: `XADD s * device_id a temperature_c 21.5`.

use serde::de::value::MapDeserializer;
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::Error;

use super::decoder::{EVENT_TIME, text};
use super::{DecodeError, Entry};
use crate::Event;

pub(super) fn decode<T: Event + DeserializeOwned>(
    entry: Entry<'_>,
    time: Option<&str>,
) -> Result<T, DecodeError> {
    let replaced = |name: &[u8]| time.is_some() && (name == EVENT_TIME || name == T::TIME_FIELD.as_bytes());
    let mut fields = Vec::with_capacity(entry.fields().len() + 1);
    for (name, value) in entry.fields().filter(|(name, _)| !replaced(name)) {
        fields.push((text(name)?, Text(value)));
    }
    fields.extend(time.map(|time| (T::TIME_FIELD, Text(time.as_bytes()))));
    T::deserialize(MapDeserializer::<_, Error>::new(fields.into_iter())).map_err(DecodeError::new)
}

/// A field's value, read as whatever type the record asks for. Lists and maps are JSON.
struct Text<'a>(&'a [u8]);

impl<'a> Text<'a> {
    fn as_str(&self) -> Result<&'a str, Error> {
        text(self.0).map_err(Error::custom)
    }

    fn as_json(&self) -> Result<serde_json::Value, Error> {
        serde_json::from_slice(self.0)
    }
}

impl<'de> IntoDeserializer<'de, Error> for Text<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! parsed {
    ($($method:ident $visit:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.as_str()?.trim().parse().map_err(Error::custom)?)
        }
    )*};
}

macro_rules! verbatim {
    ($view:ident $visit:ident: $($method:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.$view()?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Text<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.as_json() {
            Ok(json) if !json.is_string() => json.deserialize_any(visitor),
            _ => self.deserialize_str(visitor),
        }
    }

    parsed! {
        deserialize_i8 visit_i8, deserialize_i16 visit_i16, deserialize_i32 visit_i32, deserialize_i64 visit_i64,
        deserialize_i128 visit_i128, deserialize_u8 visit_u8, deserialize_u16 visit_u16, deserialize_u32 visit_u32,
        deserialize_u64 visit_u64, deserialize_u128 visit_u128, deserialize_f32 visit_f32, deserialize_f64 visit_f64
    }

    verbatim!(as_str visit_borrowed_str: deserialize_str, deserialize_string, deserialize_char, deserialize_identifier);

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.as_str()?.trim().to_ascii_lowercase().as_str() {
            "true" | "1" => visitor.visit_bool(true),
            "false" | "0" => visitor.visit_bool(false),
            _ => Err(Error::custom("expected true, false, 1 or 0")),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_bytes(self.0)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_bytes(self.0)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.as_json() {
            Ok(json) if json.is_object() => json.deserialize_enum(name, variants, visitor),
            _ => visitor.visit_enum(self.as_str()?.into_deserializer()),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! { unit unit_struct seq tuple tuple_struct map struct }
}
