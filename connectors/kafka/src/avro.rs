//! Turns an Avro value into JSON.

use std::io::{self, Write};

use serde_avro_fast::Schema;
use serde_avro_fast::de::read::SliceRead;
use serde_avro_fast::de::{DeserializerConfig, DeserializerState};

const MAX_JSON_BYTES: usize = 16 << 20;

/// `None` if it does not fit the schema, or its JSON is too large.
pub(crate) fn to_json(schema: &Schema, data: &[u8]) -> Option<Vec<u8>> {
    let mut state =
        DeserializerState::with_config(SliceRead::new(data), DeserializerConfig::new(schema));
    let mut json = Bounded(Vec::new());
    serde_transcode::transcode(
        state.deserializer(),
        &mut serde_json::Serializer::new(&mut json),
    )
    .ok()?;
    Some(json.0)
}

/// A few bytes of Avro can stand for any number of nulls.
struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_JSON_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
