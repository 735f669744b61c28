//! Takes the JSON of a row apart by column, without building a tree of it.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer as _};
use serde_json::value::RawValue;

use super::Column;

/// The JSON of one column of a row. It is `None` if that is null or absent.
pub type Cell<'a> = Option<&'a RawValue>;

/// The cell of each column, in order.
///
/// A member that is no column is an error, since it would be lost. So is a required column with no value.
pub fn cells<'a>(columns: &[Column], row: &'a str) -> Result<Vec<Cell<'a>>, serde_json::Error> {
    let cells = serde_json::Deserializer::from_str(row).deserialize_map(Members(columns))?;
    let mut pairs = columns.iter().zip(&cells);
    match pairs.find(|(column, cell)| cell.is_none() && !column.is_optional) {
        Some((column, _)) => Err(serde_json::Error::custom(format_args!(
            "the row has no `{}`",
            column.name
        ))),
        None => Ok(cells),
    }
}

/// What a string holds, or the JSON of any other value.
pub fn text_of(cell: &RawValue) -> Cow<'_, str> {
    let json = cell.get();
    match json
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
    {
        Some(plain) if !plain.contains('\\') => plain.into(),
        Some(_) => serde_json::from_str::<String>(json).map_or(json.into(), Cow::Owned),
        None => json.into(),
    }
}

struct Members<'c>(&'c [Column]);

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Members<'_> {
    type Value = Vec<Cell<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<Self::Value, M::Error> {
        let mut cells = vec![None; self.0.len()];
        // Members mostly come in the order of the columns.
        let mut next = 0;
        while let Some(Name(name)) = members.next_key()? {
            let mut places = (next..self.0.len()).chain(0..next);
            let place = places
                .find(|place| self.0[*place].name == name)
                .ok_or_else(|| M::Error::custom(format_args!("`{name}` is no column")))?;
            cells[place] = members.next_value()?;
            next = place + 1;
        }
        Ok(cells)
    }
}
