//! What a record's JSON Schema says of its fields, where serde does not say it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::envelope::is_from_envelope;

/// The keywords that list a schema's alternatives or ingredients.
const COMBINATIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// The JSON types that a field may have. None is set for a field that may have any.
#[derive(Clone, Copy, Default)]
pub(super) struct Types {
    pub string: bool,
    pub number: bool,
    pub boolean: bool,
    pub null: bool,
    /// An array or an object.
    pub nested: bool,
}

impl Types {
    fn add(&mut self, schema: &Value) {
        let listed = schema["type"]
            .as_array()
            .map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        for name in listed.iter().filter_map(Value::as_str) {
            match name {
                "string" => self.string = true,
                "number" | "integer" => self.number = true,
                "boolean" => self.boolean = true,
                "null" => self.null = true,
                _ => self.nested = true,
            }
        }
        combined(schema).for_each(|inner| self.add(inner));
    }
}

/// The fields of a record type.
#[derive(Default)]
pub(super) struct Fields {
    types: BTreeMap<String, Types>,
    /// The types of the values of a flattened map.
    others: Types,
    /// The names of the fields at every depth.
    names: BTreeSet<String>,
    /// The names of the fields that come from beside an entry's value.
    of_envelope: Vec<String>,
}

impl Fields {
    pub fn of(schema: &Value) -> Self {
        let mut fields = Self::default();
        fields.add_types(schema);
        fields.add_names(schema);
        let of_envelope = fields.types.keys().filter(|name| is_from_envelope(name));
        fields.of_envelope = of_envelope.cloned().collect();
        fields
    }

    pub fn of_envelope(&self) -> &[String] {
        &self.of_envelope
    }

    pub fn types_of(&self, name: &str) -> Types {
        self.types.get(name).copied().unwrap_or(self.others)
    }

    /// Whether the program itself has this name. Any other one is part of a payload.
    pub fn declares(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    fn add_types(&mut self, schema: &Value) {
        for (name, field) in properties(schema) {
            self.types.entry(name.clone()).or_default().add(field);
        }
        self.others.add(&schema["additionalProperties"]);
        self.others.add(&schema["unevaluatedProperties"]);
        combined(schema).for_each(|inner| self.add_types(inner));
    }

    fn add_names(&mut self, schema: &Value) {
        self.names
            .extend(properties(schema).map(|(name, _)| name.clone()));
        match schema {
            Value::Object(members) => members.values().for_each(|inner| self.add_names(inner)),
            Value::Array(items) => items.iter().for_each(|inner| self.add_names(inner)),
            _ => {}
        }
    }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn combined(schema: &Value) -> impl Iterator<Item = &Value> {
    COMBINATIONS
        .iter()
        .filter_map(|keyword| schema[*keyword].as_array())
        .flatten()
}
