//! A record's fields, and the roles that some have.

use flowx_spec::{Code, DateOrder, ParseError, TimeFormat, TimePattern, TimeUnit, Zone};

use super::Compiler;
use crate::file::{Member, Node};
use crate::rows::{Column, Field, RowReader, Type};

const SPELLINGS: [&str; 4] = ["unit", "zone", "format", "order"];
/// The most names on the way to a field.
const MAX_PATH: usize = 8;

impl Compiler<'_> {
    pub(super) fn reader(&mut self, fields: &Node) -> Option<RowReader> {
        let members = fields.as_members();
        let read: Vec<_> = members.iter().map(|member| self.field(member)).collect();
        match RowReader::new(read.into_iter().collect::<Option<_>>()?) {
            Ok(reader) => Some(reader),
            Err(clash) => {
                let message = "another field comes from the same place, or from around it; read it once, and `compute` a copy";
                self.mistakes
                    .add(members[clash].at, Code::BadValue, message);
                None
            }
        }
    }

    fn field(&mut self, Member { name, node, .. }: &Member) -> Option<Field> {
        let spelt = node.as_text().or(node.text("type"))?;
        let column = self
            .mistakes
            .take(node.place_of("type"), Column::parse(name, spelt))?;
        let mut field = Field::plain(column);
        if node.get("from").is_some() {
            field.path = node
                .texts("from")
                .map(|(name, _)| name.to_owned())
                .collect();
        }
        if !(1..=MAX_PATH).contains(&field.path.len()) {
            self.mistakes.add(
                node.place_of("from"),
                Code::BadValue,
                "`from` has 1 to 8 names",
            );
            return None;
        }
        let is_foreign = |key: &&str| match field.column.of {
            Type::Time => false,
            Type::Date => ["unit", "zone"].contains(key),
            _ => true,
        };
        for key in SPELLINGS
            .into_iter()
            .filter(is_foreign)
            .filter(|key| node.get(key).is_some())
        {
            self.mistakes.add(
                node.place_of(key),
                Code::BadValue,
                format_args!("`{key}` is for a time; remove it"),
            );
        }
        field.format = TimeFormat {
            unit: self.parsed(node, "unit", TimeUnit::parse),
            zone: self.parsed(node, "zone", Zone::parse),
            pattern: self.parsed(node, "format", TimePattern::parse),
            order: node
                .text("order")
                .and_then(|order| DateOrder::parse(order).ok()),
        };
        Some(field)
    }

    fn parsed<T>(
        &mut self,
        node: &Node,
        key: &str,
        parse: fn(&str) -> Result<T, ParseError>,
    ) -> Option<T> {
        self.mistakes
            .check(node.place_of(key), Code::BadValue, parse(node.text(key)?))
    }

    /// The place of the field that a key such as `event_end` names, which must be a time.
    pub(super) fn time_field(&mut self, reader: &RowReader, named: &Node) -> Option<usize> {
        let columns = reader.columns();
        let place = self
            .mistakes
            .take(named.at, columns.find(named.as_text()?))?;
        let Column { name, of, .. } = &columns[place];
        if *of != Type::Time {
            self.mistakes.add(
                named.at,
                Code::EventTimeCount,
                format_args!("`{name}` is {of}; give it the type `time`"),
            );
            return None;
        }
        Some(place)
    }

    /// The place of a record's only time. `at` is where its fields are declared.
    pub(super) fn only_time(&mut self, reader: &RowReader, at: usize) -> Option<usize> {
        let columns = reader.columns();
        let times: Vec<_> = (0..columns.len())
            .filter(|place| columns[*place].of == Type::Time)
            .collect();
        let message = match times[..] {
            [only] => return Some(only),
            [] => "a window needs an event time; give a field the type `time`",
            _ => "several fields are times; name the one that places a record, with `event_time`",
        };
        self.mistakes.add(at, Code::EventTimeCount, message);
        None
    }
}

/// Makes a field the event time. Its name and its spelling are then part of the subscription's meaning.
pub(super) fn mark_time(reader: &mut RowReader, place: usize) {
    let Field { path, format, .. } = reader.fields()[place].clone();
    let order = format.order.map(|order| format!("{order:?}"));
    reader.roles.time = Some(place);
    let marks = &mut reader.roles.marks;
    marks.time = Some(path.join("."));
    marks.unit = format.unit.map(|unit| unit.name().to_owned());
    marks.zone = format.zone.map(|zone| zone.name().to_owned());
    marks.format = format
        .pattern
        .map(|pattern| pattern.as_str().to_owned())
        .or(order);
}
