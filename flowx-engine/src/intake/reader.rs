//! What the standard decoder needs to know of a record's type, be that compiled or declared at run time.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::OnceLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserializer;
use serde::de::{DeserializeOwned, DeserializeSeed};

use super::schema::Fields;
use crate::data::schema_of;
use crate::event::Event;

/// Reads one record from serde. [`Intake::read_by`](super::Intake::read_by) gives it every standard layout.
pub trait RecordReader: Send + Sync + 'static {
    /// What it makes.
    type Record: Event;

    /// Returns the fields that have a role.
    fn marks(&self) -> Marks;

    /// Returns the JSON Schema of what it takes.
    fn schema(&self) -> serde_json::Value;

    /// Returns the same schema with no references in it.
    fn inlined_schema(&self) -> serde_json::Value {
        self.schema()
    }

    /// Reads a record. It must be a pure function of the record.
    fn read<'de, D: Deserializer<'de>>(&self, record: D) -> Result<Self::Record, D::Error>;

    /// Rewrites JSON that a first, quick try has not read.
    fn prepared<'a>(&self, json: &'a str) -> Cow<'a, str> {
        json.into()
    }
}

/// The fields of a record that have a role. They are part of a subscription's meaning.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Marks {
    /// The member that has the event time. A time that an entry gives apart takes its place.
    pub time: Option<String>,
    /// The unit of that member's numbers.
    pub unit: Option<String>,
    /// The zone of its local times.
    pub zone: Option<String>,
    /// Its spelling.
    pub format: Option<String>,
    /// The field at which the event ends.
    pub end: Option<String>,
    /// The field by which a duplicate is known.
    pub id: Option<String>,
}

impl Marks {
    /// The end and the id are left out, as they are those of the type that the last stage gives.
    pub(super) fn of<T: Event>() -> Self {
        Self {
            time: Some(T::TIME_FIELD.into()),
            unit: T::TIME_UNIT.map(Into::into),
            zone: T::TIME_ZONE.map(Into::into),
            format: T::TIME_FORMAT.map(Into::into),
            end: None,
            id: None,
        }
    }
}

/// Reads a type by its serde derive.
pub(super) struct Derived<T>(PhantomData<fn() -> T>);

impl<T> Derived<T> {
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T: Event + DeserializeOwned + JsonSchema> RecordReader for Derived<T> {
    type Record = T;

    fn marks(&self) -> Marks {
        Marks::of::<T>()
    }

    fn schema(&self) -> serde_json::Value {
        schema_of::<T>()
    }

    fn inlined_schema(&self) -> serde_json::Value {
        let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        settings
            .into_generator()
            .into_root_schema_for::<T>()
            .to_value()
    }

    #[inline(always)]
    fn read<'de, D: Deserializer<'de>>(&self, record: D) -> Result<T, D::Error> {
        T::deserialize(record)
    }
}

/// A reader, with what has been worked out about it.
pub(super) struct Reading<R> {
    pub reader: R,
    pub marks: Marks,
    /// Only flat fields, envelopes and errors need them.
    fields: OnceLock<Fields>,
}

impl<R: RecordReader> Reading<R> {
    pub fn new(reader: R) -> Self {
        Self {
            marks: reader.marks(),
            reader,
            fields: OnceLock::new(),
        }
    }

    pub fn fields(&self) -> &Fields {
        self.fields
            .get_or_init(|| Fields::of(&self.reader.inlined_schema()))
    }

    #[inline(always)]
    pub fn seed(&self) -> Seed<'_, R> {
        Seed(&self.reader)
    }
}

pub(super) struct Seed<'a, R>(&'a R);

impl<'de, R: RecordReader> DeserializeSeed<'de> for Seed<'_, R> {
    type Value = R::Record;

    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(self, record: D) -> Result<R::Record, D::Error> {
        self.0.read(record)
    }
}
