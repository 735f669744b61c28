//! The types of columns, and whether they suit the fields of a row or a record.

use flowx_connect::rows::{Column, Kind, Width};

/// A type without the wrappers that change nothing of its values.
pub(crate) struct Type<'a> {
    pub name: &'a str,
    arguments: Vec<&'a str>,
    pub is_nullable: bool,
}

/// Splits at the commas that are in no brackets.
fn arguments(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_parting = |letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ',' && depth == 0
    };
    list.split(is_parting).map(str::trim).collect()
}

impl<'a> Type<'a> {
    pub fn parse(declared: &'a str) -> Self {
        let (name, rest) = declared.split_once('(').unwrap_or((declared, ""));
        let arguments = arguments(rest.strip_suffix(')').unwrap_or(rest));
        match (name, &arguments[..]) {
            ("Nullable", [inner]) => Self {
                is_nullable: true,
                ..Self::parse(inner)
            },
            ("LowCardinality", [inner]) | ("SimpleAggregateFunction", [_, inner]) => {
                Self::parse(inner)
            }
            _ => Self {
                name,
                arguments,
                is_nullable: matches!(name, "Dynamic" | "Variant"),
            },
        }
    }

    pub fn width(&self) -> Option<Width> {
        let unsigned = self.name.strip_prefix('U');
        Some(Width {
            bits: unsigned
                .unwrap_or(self.name)
                .strip_prefix("Int")?
                .parse()
                .ok()?,
            is_signed: unsigned.is_none(),
        })
    }

    fn is(&self, family: &str) -> bool {
        self.name.starts_with(family)
    }

    fn last_argument(&self) -> Self {
        Self::parse(self.arguments.last().copied().unwrap_or_default())
    }

    fn has_text_keys(&self) -> bool {
        self.arguments
            .first()
            .is_some_and(|key| Self::parse(key).name == "String")
    }

    /// The type of a named tuple's element.
    fn element(&self, name: &str) -> Option<Self> {
        let elements = self
            .arguments
            .iter()
            .filter_map(|element| element.split_once(' '));
        let mut own = elements.filter(|(own, _)| own.trim_matches('`') == name);
        own.next().map(|(_, declared)| Self::parse(declared.trim()))
    }

    /// Whether it keeps every value of a field. The server would wrap an integer that does not fit, and say nothing.
    pub fn can_write(&self, kind: &Kind) -> bool {
        let fits = |field: &Column| {
            self.element(&field.name)
                .is_some_and(|element| element.can_write(&field.kind))
        };
        match kind {
            _ if matches!(self.name, "String" | "Dynamic" | "Variant") => true,
            Kind::Bool => self.is("Bool") || self.width().is_some(),
            Kind::Integer(width) => {
                self.width().is_some_and(|own| width.fits(own))
                    || self.is("Decimal")
                    || (self.is("Float64") && width.bits <= 32)
            }
            Kind::Float => self.is("Float64") || self.is("Decimal"),
            Kind::Decimal => self.is("Decimal"),
            Kind::Text => ["FixedString", "Enum", "UUID", "IPv"]
                .iter()
                .any(|family| self.is(family)),
            Kind::Uuid => self.is("UUID"),
            Kind::Time => self.is("DateTime"),
            Kind::Date => self.is("Date"),
            Kind::List(item) => self.is("Array") && self.last_argument().can_write(item),
            Kind::Map(value) => {
                self.is("JSON")
                    || (self.is("Map")
                        && self.has_text_keys()
                        && self.last_argument().can_write(value))
            }
            Kind::Struct(fields) => {
                self.is("JSON") || (self.is("Tuple") && fields.iter().all(fits))
            }
            Kind::Json => self.is("JSON"),
        }
    }

    /// Whether its JSON has the form that a field takes.
    pub fn can_read(&self, kind: &Kind) -> bool {
        let is_number = self.width().is_some() || self.is("Float") || self.is("Decimal");
        let is_nested = ["JSON", "Tuple", "Map", "Array"]
            .iter()
            .any(|family| self.is(family));
        match kind {
            _ if matches!(self.name, "Dynamic" | "Variant") => true,
            Kind::Bool => self.is("Bool"),
            Kind::Integer(_) => self.width().is_some(),
            Kind::Float => is_number,
            Kind::Decimal => is_number || self.is("String"),
            Kind::Time => is_number || self.is("Date") || self.is("String"),
            Kind::Text | Kind::Uuid | Kind::Date => !is_number && !is_nested && !self.is("Bool"),
            Kind::List(item) => self.is("Array") && self.last_argument().can_read(item),
            Kind::Map(_) | Kind::Struct(_) => is_nested,
            Kind::Json => true,
        }
    }
}
