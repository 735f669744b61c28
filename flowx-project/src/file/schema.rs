//! The grammar as a JSON Schema, for editors.

use flowx_spec::{KEYS, Scope};
use serde_json::{Map, Value, json};

use super::grammar::{Form, Key};
use super::keys::{PROJECT, REFERENCE};

/// Returns the JSON Schema of a project, indented.
pub fn json_schema() -> String {
    let mut schema = of_form(PROJECT);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "A FlowX project".into();
    schema.sort_all_objects();
    format!("{schema:#}\n")
}

fn of_form(form: Form) -> Value {
    let either = |one, other| json!({ "anyOf": [of_form(one), of_form(other)] });
    match form {
        Form::Text | Form::Duration | Form::Size => json!({ "type": "string" }),
        Form::Texts => either(Form::Text, Form::List(&Form::Text)),
        Form::Flag => json!({ "type": "boolean" }),
        Form::Count => json!({ "type": "integer", "minimum": 0 }),
        Form::Word(words) => json!({ "enum": words }),
        Form::Secret => of_form(REFERENCE),
        Form::Address => either(Form::Text, REFERENCE),
        Form::Headers => of_form(Form::Named(&Form::Address)),
        Form::Table(keys) => of_table(keys),
        Form::Kinds(kinds, shared) => {
            let each: Vec<_> = kinds
                .iter()
                .map(|kind| of_table(&[kind.0, shared].concat()))
                .collect();
            json!({ "anyOf": each })
        }
        Form::Trigger(keys, scope) => {
            let mut schema = of_table(keys);
            for key in KEYS
                .iter()
                .filter(|key| scope == Scope::Trigger || key.scope == scope)
            {
                if let Some(form) = of_trigger_key(key.form) {
                    schema["properties"][key.name] = of_form(form);
                }
            }
            schema
        }
        Form::Named(inner) => json!({ "type": "object", "additionalProperties": of_form(*inner) }),
        Form::List(inner) => json!({ "type": "array", "items": of_form(*inner) }),
        Form::Several(inner) => either(*inner, Form::List(inner)),
        Form::Either(one, other) => either(*one, *other),
    }
}

/// A key that names code has no form here.
fn of_trigger_key(form: flowx_spec::Form) -> Option<Form> {
    use flowx_spec::Form as Of;

    match form {
        Of::Text | Of::Field => Some(Form::Text),
        Of::Word => Some(Form::Either(&Form::Text, &Form::Count)),
        Of::Number => Some(Form::Count),
        Of::Flag => Some(Form::Flag),
        Of::Fields | Of::Names => Some(Form::Texts),
        Of::Capabilities | Of::Decoder => None,
    }
}

fn of_table(keys: &[Key]) -> Value {
    let property = |key: &Key| {
        let mut schema = of_form(key.form);
        schema["description"] = key.help.into();
        (key.name.to_owned(), schema)
    };
    let properties: Map<_, _> = keys.iter().map(property).collect();
    let required: Vec<_> = keys
        .iter()
        .filter(|key| key.is_required)
        .map(|key| key.name)
        .collect();
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}
