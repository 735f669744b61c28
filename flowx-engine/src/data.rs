//! Values that steps pass on, and their form in the journal.

use std::any::{Any, type_name};
use std::sync::Arc;

use rmp_serde::config::{DefaultConfig, HumanReadableConfig};
use rmp_serde::decode::ReadReader;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// How deep a stored value may nest. It is also serde_json's limit.
pub(crate) const MAX_DEPTH: usize = 128;

/// A value whose type the plan knows.
pub type Value = Arc<dyn Any + Send + Sync>;

/// Produces a type's JSON Schema.
pub type SchemaFn = fn() -> serde_json::Value;

/// A JSON Schema, which a compiled type works out only when it is asked for.
#[derive(Clone)]
pub enum Schema {
    /// That of a Rust type.
    Of(SchemaFn),
    /// One that was made at run time.
    Given(Arc<serde_json::Value>),
}

impl Schema {
    /// Returns the schema itself.
    pub fn get(&self) -> serde_json::Value {
        match self {
            Self::Of(schema) => schema(),
            Self::Given(schema) => serde_json::Value::clone(schema),
        }
    }
}

impl From<serde_json::Value> for Schema {
    fn from(schema: serde_json::Value) -> Self {
        Self::Given(Arc::new(schema))
    }
}

/// A type that the journal can store and the manifest can describe.
///
/// Every type with `Serialize`, `Deserialize` and `JsonSchema` has it.
#[diagnostic::on_unimplemented(
    message = "FLOWX1016: the journal cannot store `{Self}`",
    label = "this type is stored",
    note = "add `#[derive(Serialize, Deserialize, JsonSchema)]` to it"
)]
pub trait Data: Send + Sync + 'static {
    #[doc(hidden)]
    fn data_type() -> DataType;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static> Data for T {
    fn data_type() -> DataType {
        DataType {
            name: type_name::<T>(),
            schema: schema_of::<T>,
            encode: |value| {
                encode(
                    value
                        .downcast_ref::<T>()
                        .ok_or("the value has another type")?,
                )
            },
            decode: |bytes| Ok(Arc::new(decode::<T>(bytes)?)),
        }
    }
}

/// A [`Data`] type, erased.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct DataType {
    pub name: &'static str,
    pub schema: SchemaFn,
    pub encode: fn(&Value) -> Result<Vec<u8>, String>,
    pub decode: fn(&[u8]) -> Result<Value, String>,
}

/// The JSON Schema of `T`, self-contained.
pub fn schema_of<T: JsonSchema>() -> serde_json::Value {
    root_schema::<T>(SchemaSettings::default().for_deserialize())
}

/// The schema of what `T` writes, which differs where serde renames or skips in one direction only.
pub fn written_schema_of<T: JsonSchema>() -> serde_json::Value {
    root_schema::<T>(SchemaSettings::default().for_serialize())
}

fn root_schema<T: JsonSchema>(settings: SchemaSettings) -> serde_json::Value {
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("$schema");
    schema.to_value()
}

/// The stored form: MessagePack with field names, which keeps NUL, NaN and 128-bit numbers.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::with_capacity(128);
    encode_into(&mut bytes, value).map(|()| bytes)
}

pub(crate) fn encode_into<T: Serialize + ?Sized>(
    bytes: &mut Vec<u8>,
    value: &T,
) -> Result<(), String> {
    let mut serializer = rmp_serde::Serializer::new(bytes)
        .with_struct_map()
        .with_human_readable();
    value
        .serialize(&mut serializer)
        .map_err(|error| error.to_string())
}

/// Reads what [`encode`] wrote. The error names the type, as serde's own may quote the value.
pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, String> {
    decode_next(&mut bytes)
}

type Reader<R> = rmp_serde::Deserializer<ReadReader<R>, HumanReadableConfig<DefaultConfig>>;

/// Reads the stored form, and moves `bytes` past what it has read.
pub(crate) fn reader_of<'a, 'b>(bytes: &'a mut &'b [u8]) -> Reader<&'a mut &'b [u8]> {
    let mut reader = rmp_serde::Deserializer::new(bytes).with_human_readable();
    reader.set_max_depth(MAX_DEPTH);
    reader
}

/// Reads one value from the front of `bytes`.
pub(crate) fn decode_next<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, String> {
    T::deserialize(&mut reader_of(bytes)).map_err(|error| match error {
        rmp_serde::decode::Error::DepthLimitExceeded => {
            format!("it nests deeper than {MAX_DEPTH} levels")
        }
        _ => format!("it does not read back as `{}`", type_name::<T>()),
    })
}

/// Holds between a type and itself. It stands in for equality, to give one readable error.
#[diagnostic::on_unimplemented(
    message = "FLOWX1035: expected `{Wanted}` here, but this gives `{Self}`",
    label = "the types must be the same",
    note = "branches end with the same type; a fallback has the input and output of its step; `.update` gives what it takes; a stage gives what the next stage, or the flow, takes"
)]
pub trait Same<Wanted> {}

#[diagnostic::do_not_recommend]
impl<T> Same<T> for T {}
