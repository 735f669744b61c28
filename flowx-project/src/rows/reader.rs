//! Reads a record straight into its cells. The engine's decoder finds the record in an entry of any layout.

use std::borrow::Cow;
use std::fmt;

use flowx::EventTime;
use flowx::dynamic::{Marks, RecordReader};
use flowx_connect::rows::RowType;
use flowx_spec::TimeFormat;
use serde::Deserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value, json};
use serde_path_to_error::Track;

use super::spelling::CellOf;
use super::{Cell, Cells, Column, Columns, Places, Row};

/// A column, and where and how a record has it.
#[derive(Clone)]
pub(crate) struct Field {
    pub column: Column,
    /// The names of the members on the way to it.
    pub path: Vec<String>,
    pub format: TimeFormat,
}

impl Field {
    /// One that a record has under the column's own name.
    pub fn plain(column: Column) -> Self {
        Self {
            path: vec![column.name.clone()],
            column,
            format: TimeFormat::NONE,
        }
    }
}

/// What some of a record's fields are for.
#[derive(Clone, Default)]
pub(crate) struct Roles {
    pub time: Option<usize>,
    pub end: Option<usize>,
    pub places: Places,
    pub marks: Marks,
}

#[derive(Clone)]
pub(crate) struct RowReader {
    fields: Vec<Field>,
    root: Object,
    row_type: RowType,
    pub roles: Roles,
}

/// The members of a JSON object that are wanted.
#[derive(Clone, Default)]
struct Object(Vec<(String, Wanted)>);

#[derive(Clone)]
enum Wanted {
    /// The field with this index.
    Field(usize),
    Object(Object),
}

impl Object {
    /// Returns whether there was room for the path, which no other may repeat or continue.
    fn insert(&mut self, path: &[String], field: usize) -> bool {
        let Some((name, rest)) = path.split_first() else {
            return false;
        };
        match self.0.iter_mut().find(|(taken, _)| taken == name) {
            Some((_, Wanted::Object(inner))) => inner.insert(rest, field),
            Some((_, Wanted::Field(_))) => false,
            None if rest.is_empty() => {
                self.0.push((name.clone(), Wanted::Field(field)));
                true
            }
            None => {
                self.0.push((name.clone(), Wanted::Object(Self::default())));
                self.insert(path, field)
            }
        }
    }

    /// Its JSON Schema, and whether it may be absent.
    fn schema(&self, fields: &[Field]) -> (Value, bool) {
        let mut properties = Map::new();
        let mut required = Vec::new();
        for (name, wanted) in &self.0 {
            let (schema, is_optional) = match wanted {
                Wanted::Field(index) => (
                    fields[*index].column.json_schema(),
                    fields[*index].column.is_optional,
                ),
                Wanted::Object(inner) => inner.schema(fields),
            };
            properties.insert(name.clone(), schema);
            required.extend((!is_optional).then_some(name));
        }
        (
            json!({ "type": "object", "properties": properties, "required": required }),
            required.is_empty(),
        )
    }
}

impl RowReader {
    /// The error is the index of a field that comes from where another does.
    pub fn new(fields: Vec<Field>) -> Result<Self, usize> {
        let mut root = Object::default();
        if let Some(clash) =
            (0..fields.len()).find(|index| !root.insert(&fields[*index].path, *index))
        {
            return Err(clash);
        }
        let row_type = RowType::of_schema(&root.schema(&fields).0);
        Ok(Self {
            fields,
            root,
            row_type,
            roles: Roles::default(),
        })
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn columns(&self) -> Columns {
        self.fields
            .iter()
            .map(|field| field.column.clone())
            .collect()
    }

    /// The names of the columns that place a record.
    pub fn time_names(&self) -> impl Iterator<Item = &str> {
        let places = [self.roles.time, self.roles.end].into_iter().flatten();
        places.map(|place| &*self.fields[place].column.name)
    }

    /// Reads a record that is in no entry. The error names the field.
    pub fn read_json(&self, json: &str) -> Result<Row, String> {
        let json = self.prepared(json);
        let mut json = serde_json::Deserializer::from_str(&json);
        let mut track = Track::new();
        let read = self.read(serde_path_to_error::Deserializer::new(
            &mut json, &mut track,
        ));
        let row = read.and_then(|row| json.end().map(|()| row));
        row.map_err(|error| format!("`{}`: {error}", track.path()))
    }

    pub fn row_type(&self) -> &RowType {
        &self.row_type
    }
}

impl RecordReader for RowReader {
    type Record = Row;

    fn marks(&self) -> Marks {
        self.roles.marks.clone()
    }

    fn schema(&self) -> Value {
        self.root.schema(&self.fields).0
    }

    #[inline]
    fn read<'de, D: Deserializer<'de>>(&self, record: D) -> Result<Row, D::Error> {
        let mut cells: Cells = self.fields.iter().map(|_| Cell::Null).collect();
        Filling {
            object: &self.root,
            fields: &self.fields,
            cells: &mut cells,
        }
        .visit_some(record)?;
        let mut pairs = self.fields.iter().zip(&cells);
        if let Some((field, _)) =
            pairs.find(|(field, cell)| cell.is_null() && !field.column.is_optional)
        {
            return Err(de::Error::custom(format_args!(
                "missing field `{}`",
                field.path.join(".")
            )));
        }
        let time_at = |place: Option<usize>| match cells[place?] {
            Cell::Int(micros) => Some(EventTime::from_micros(micros)),
            _ => None,
        };
        Ok(Row {
            // A record has no time only where none places it.
            time: time_at(self.roles.time).unwrap_or_default(),
            end: time_at(self.roles.end),
            places: self.roles.places,
            cells,
        })
    }

    fn prepared<'a>(&self, json: &'a str) -> Cow<'a, str> {
        self.row_type
            .with_quoted_decimals(json.as_bytes())
            .map_or(json.into(), Cow::Owned)
    }
}

/// Reads one object into the cells of its fields.
struct Filling<'a> {
    object: &'a Object,
    fields: &'a [Field],
    cells: &'a mut [Cell],
}

/// An inner object may be null, which leaves its fields so.
impl<'de> DeserializeSeed<'de> for Filling<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, object: D) -> Result<(), D::Error> {
        object.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Filling<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_none<E>(self) -> Result<(), E> {
        Ok(())
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, object: D) -> Result<(), D::Error> {
        object.deserialize_struct("record", &[], self)
    }

    #[inline]
    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<(), M::Error> {
        let Self {
            object,
            fields,
            cells,
        } = self;
        let mut next = 0;
        while let Some(found) = members.next_key_seed(Finding { object, next })? {
            let Some(place) = found else {
                members.next_value::<IgnoredAny>()?;
                continue;
            };
            next = place + 1;
            match &object.0[place] {
                (_, Wanted::Field(index)) if cells[*index].is_null() => {
                    cells[*index] = members.next_value_seed(CellOf(&fields[*index]))?;
                }
                (name, Wanted::Field(_)) => {
                    return Err(de::Error::custom(format_args!("duplicate field `{name}`")));
                }
                (_, Wanted::Object(object)) => members.next_value_seed(Filling {
                    object,
                    fields,
                    cells,
                })?,
            }
        }
        Ok(())
    }
}

/// Finds a member's place among those that are wanted. They mostly come in order, so it begins at `next`.
struct Finding<'a> {
    object: &'a Object,
    next: usize,
}

impl<'de> DeserializeSeed<'de> for Finding<'_> {
    type Value = Option<usize>;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, name: D) -> Result<Option<usize>, D::Error> {
        name.deserialize_str(self)
    }
}

impl Visitor<'_> for Finding<'_> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a member's name")
    }

    #[inline]
    fn visit_str<E>(self, name: &str) -> Result<Option<usize>, E> {
        let wanted = &self.object.0;
        Ok((self.next..wanted.len())
            .chain(0..self.next)
            .find(|place| wanted[*place].0 == name))
    }
}
