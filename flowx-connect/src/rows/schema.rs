//! Reads columns out of a JSON Schema. Whatever has no plain shape is [`Kind::Json`].

use serde_json::Value;

use super::{Column, Kind, Width};

/// What nests deeper than this is kept as JSON.
const MAX_DEPTH: usize = 16;
/// How the pattern of a decimal type's schema begins.
const DECIMAL_PATTERN: &str = r"^-?\d+(\.\d+)?";

/// The columns of the schema's own type, and whether it has nothing else.
pub(super) fn root_columns(schema: &Value) -> (Vec<Column>, bool) {
    let mut walk = Walk {
        root: schema,
        references: vec!["#"],
        depth: 0,
    };
    // The schema of a newtype only refers to that of its field.
    let schema = walk.referent(schema).unwrap_or(schema);
    (walk.columns(schema), is_closed(schema))
}

struct Walk<'a> {
    root: &'a Value,
    /// Those that are being read. A type that holds itself would otherwise have no end.
    references: Vec<&'a str>,
    depth: usize,
}

fn listed(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    listed(&schema["anyOf"])
        .iter()
        .chain(listed(&schema["oneOf"]))
}

fn is_closed(schema: &Value) -> bool {
    let forbids = |keyword: &str| matches!(schema[keyword], Value::Null | Value::Bool(false));
    let more = [
        "additionalProperties",
        "unevaluatedProperties",
        "patternProperties",
        "allOf",
        "anyOf",
        "oneOf",
    ];
    schema["properties"].is_object() && more.into_iter().all(forbids)
}

fn may_be_null(schema: &Value) -> bool {
    listed(&schema["type"]).iter().any(|name| name == "null")
        || alternatives(schema).any(may_be_null)
}

impl<'a> Walk<'a> {
    fn referent(&self, schema: &Value) -> Option<&'a Value> {
        self.root
            .pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
    }

    /// Properties are sorted by name, so only the list of the required ones has the order of the declaration.
    fn columns(&mut self, schema: &'a Value) -> Vec<Column> {
        let required = listed(&schema["required"]);
        let place = |name: &str| required.iter().position(|listed| listed == name);
        let mut properties: Vec<_> = schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .collect();
        properties.sort_by_key(|(name, _)| (place(name).unwrap_or(usize::MAX), *name));
        let column = |(name, property): (&String, &'a Value)| {
            let kind = self.kind(property);
            let is_nullable = may_be_null(self.referent(property).unwrap_or(property));
            Column {
                name: name.clone(),
                is_optional: is_nullable || kind == Kind::Json || place(name).is_none(),
                kind,
            }
        };
        properties.into_iter().map(column).collect()
    }

    fn kind(&mut self, schema: &'a Value) -> Kind {
        let reference = schema["$ref"].as_str();
        if self.depth == MAX_DEPTH || reference.is_some_and(|it| self.references.contains(&it)) {
            return Kind::Json;
        }
        self.depth += 1;
        self.references.extend(reference);
        let kind = match self.referent(schema) {
            Some(referent) => self.kind(referent),
            None => self.own_kind(schema),
        };
        if reference.is_some() {
            self.references.pop();
        }
        self.depth -= 1;
        kind
    }

    fn own_kind(&mut self, schema: &'a Value) -> Kind {
        let pattern = schema["pattern"].as_str().unwrap_or_default();
        if pattern.starts_with(DECIMAL_PATTERN) {
            return Kind::Decimal;
        }
        let types = listed(&schema["type"]).iter().filter_map(Value::as_str);
        let types: Vec<_> = types.filter(|name| *name != "null").collect();
        let format = schema["format"].as_str().unwrap_or_default();
        match (&types[..], format) {
            ([], _) => self.common_kind(schema),
            (["boolean"], _) => Kind::Bool,
            (["integer"], _) => Kind::Integer(Width {
                bits: format
                    .trim_start_matches(char::is_alphabetic)
                    .parse()
                    .unwrap_or(64),
                is_signed: !format.starts_with('u'),
            }),
            (["number"], _) => Kind::Float,
            (["string"], "date-time") => Kind::Time,
            (["string"], "date") => Kind::Date,
            (["string"], "uuid") => Kind::Uuid,
            (["string"], _) => Kind::Text,
            (["array"], _) if schema["prefixItems"].is_null() => {
                Kind::List(Box::new(self.kind(&schema["items"])))
            }
            (["object"], _) if is_closed(schema) => Kind::Struct(self.columns(schema)),
            (["object"], _)
                if schema["properties"].is_null() && schema["additionalProperties"].is_object() =>
            {
                Kind::Map(Box::new(self.kind(&schema["additionalProperties"])))
            }
            _ => Kind::Json,
        }
    }

    /// An `Option` has one alternative beside null, and each variant of a plain enum is text.
    fn common_kind(&mut self, schema: &'a Value) -> Kind {
        let present = alternatives(schema).filter(|schema| schema["type"] != "null");
        let mut kinds: Vec<Kind> = present.map(|schema| self.kind(schema)).collect();
        kinds.dedup();
        match <[Kind; 1]>::try_from(kinds) {
            Ok([only]) => only,
            Err(_) => Kind::Json,
        }
    }
}
