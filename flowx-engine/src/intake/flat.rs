//! Entries whose fields are the record's fields: `XADD s * device_id a temperature_c 21.5`.
//!
//! Every value is text. serde mostly asks for the type that it wants. Where it does not, as for a decimal or
//! under `#[serde(flatten)]`, the record's schema says whether `1234` is a number.

use serde::de::value::MapDeserializer;
use serde::de::{Deserializer, Error as _, IntoDeserializer, Unexpected, Visitor};
use serde_json::Error;

use super::decoder::Outside;
use super::layout::{EVENT_TIME, text};
use super::reader::{Reading, RecordReader};
use super::schema::Types;
use super::{DecodeError, Entry};

pub(super) fn decode<R: RecordReader>(
    reading: &Reading<R>,
    entry: Entry<'_>,
    outside: Outside<'_>,
) -> Result<R::Record, DecodeError> {
    let fields = reading.fields();
    let time_field = reading.marks.time.as_deref().unwrap_or_default().as_bytes();
    let time = outside.replacement(|| entry.field(time_field).is_some_and(|own| !own.is_empty()));
    let is_replaced = |name: &[u8]| time.is_some() && (name == EVENT_TIME || name == time_field);
    let kept = entry.fields().filter(|(name, _)| !is_replaced(name));
    let mut values = Vec::with_capacity(entry.fields().len() + 1);
    for (name, bytes) in kept.chain(time.as_ref().map(|time| (time_field, time.as_bytes()))) {
        let name = text(name)?;
        values.push((
            name,
            Text {
                bytes,
                types: fields.types_of(name),
                asker: Asker::Field,
            },
        ));
    }
    let read = reading.reader.read(Record(&values));
    read.map_err(|error| reading.locate(error, Record(&values)))
}

/// The names and values of an entry.
struct Record<'v, 'a>(&'v [(&'a str, Text<'a>)]);

impl<'de> Deserializer<'de> for Record<'_, 'de> {
    type Error = Error;

    /// serde asks for a map in place of a struct that has a flattened field.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let values = self.0.iter().map(|(name, value)| {
            (
                *name,
                Text {
                    asker: Asker::Buffer,
                    ..*value
                },
            )
        });
        MapDeserializer::new(values).deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        MapDeserializer::new(self.0.iter().copied()).deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// Who may ask for a value without naming a type.
#[derive(Clone, Copy, PartialEq)]
enum Asker {
    /// The field's own type, which takes several kinds of value.
    Field,
    /// serde's buffer for flattened fields, which must get the very kind that the field takes later.
    Buffer,
}

/// A field's value, read as whatever type the record asks for. Lists and maps are JSON.
#[derive(Clone, Copy)]
struct Text<'a> {
    bytes: &'a [u8],
    types: Types,
    asker: Asker,
}

impl<'a> Text<'a> {
    fn as_str(&self) -> Result<&'a str, Error> {
        str::from_utf8(self.bytes).map_err(|_| refusal("UTF-8"))
    }

    fn as_json(&self) -> Result<serde_json::Value, Error> {
        serde_json::from_str(&super::standard_json(self.as_str()?))
    }

    /// Whether it stands for no value: it is empty, or it is `nan` or `inf` where a number belongs.
    fn is_none(&self) -> bool {
        let number = self
            .as_str()
            .ok()
            .and_then(|text| text.trim().parse::<f64>().ok());
        self.bytes.is_empty()
            || (self.types.number && number.is_some_and(|number| !number.is_finite()))
    }

    /// Gives a number as one, unless it would lose digits that the asker could keep.
    fn visit_number<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.as_str()?.trim();
        let may_be_rounded = self.types.number && !self.types.string && self.asker == Asker::Buffer;
        if let Ok(whole) = text.parse() {
            visitor.visit_u64(whole)
        } else if let Ok(whole) = text.parse() {
            visitor.visit_i64(whole)
        } else if let Ok(number) = text.parse::<f64>()
            && number.is_finite()
            && (may_be_rounded
                || significant_digits(&number.to_string()) == significant_digits(text))
        {
            visitor.visit_f64(number)
        } else {
            self.deserialize_str(visitor)
        }
    }
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa
        .replace(['.', '-', '+'], "")
        .trim_matches('0')
        .to_owned()
}

fn refusal(expected: &str) -> Error {
    Error::invalid_value(Unexpected::Other("other text"), &expected)
}

impl<'de> IntoDeserializer<'de, Error> for Text<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! parsed {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let number = self.as_str()?.trim().parse::<$type>().ok();
            let finite = number.filter(|number| (*number as f64).is_finite());
            visitor.$visit(finite.ok_or_else(|| refusal(concat!("a finite number that fits ", stringify!($type))))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Text<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Types {
            string,
            number,
            boolean,
            null,
            nested,
        } = self.types;
        if null && self.is_none() {
            visitor.visit_unit()
        } else if string && !number && !nested {
            self.deserialize_str(visitor)
        } else if boolean && !string && !number {
            self.deserialize_bool(visitor)
        } else {
            match self.as_json() {
                Ok(json) if json.is_number() => self.visit_number(visitor),
                _ if number && !string && !nested => self.visit_number(visitor),
                Ok(json) if !json.is_string() && !json.is_null() => json.deserialize_any(visitor),
                _ if self.bytes == b"null" => visitor.visit_unit(),
                _ => self.deserialize_str(visitor),
            }
        }
    }

    parsed! {
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128, deserialize_u8 visit_u8 u8,
        deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64,
        deserialize_u128 visit_u128 u128, deserialize_f32 visit_f32 f32, deserialize_f64 visit_f64 f64
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_str(self.as_str()?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.as_str()?.trim().to_ascii_lowercase().as_str() {
            "true" | "1" => visitor.visit_bool(true),
            "false" | "0" => visitor.visit_bool(false),
            _ => Err(refusal("true, false, 1 or 0")),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_bytes(self.bytes)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_bytes(self.bytes)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_none() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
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

    serde::forward_to_deserialize_any! { identifier unit unit_struct seq tuple tuple_struct map struct }
}
