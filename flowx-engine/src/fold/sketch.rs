//! The stored form of a sketch: its published binary format, in base 64.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The name under which a sketch serialises. It takes far more memory than its stored form shows.
pub(crate) const SKETCH: &str = "flowx.Sketch";
/// About what one takes.
pub(crate) const SKETCH_BYTES: usize = 4 << 10;

pub(super) trait Binary: Sized {
    fn to_bytes(&self) -> Vec<u8>;
    fn from_bytes(bytes: &[u8]) -> Option<Self>;
}

#[derive(Clone)]
pub(super) struct Sketch<S>(pub Box<S>);

impl<S> std::fmt::Debug for Sketch<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sketch").finish_non_exhaustive()
    }
}

impl<S: Binary> Serialize for Sketch<S> {
    fn serialize<To: Serializer>(&self, serializer: To) -> Result<To::Ok, To::Error> {
        serializer.serialize_newtype_struct(SKETCH, &BASE64_STANDARD.encode(self.0.to_bytes()))
    }
}

impl<'de, S: Binary> Deserialize<'de> for Sketch<S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        let sketch = bytes.ok().and_then(|bytes| S::from_bytes(&bytes));
        sketch
            .map(Box::new)
            .map(Self)
            .ok_or_else(|| de::Error::custom("the sketch is damaged"))
    }
}

impl<S> JsonSchema for Sketch<S> {
    fn schema_name() -> Cow<'static, str> {
        "Sketch".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}
