//! Compares two JSON Schemas by what they accept, whatever their definitions are called.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use serde_json::{Map, Value};

/// How many references and unions may lead to one schema, and how deep fields may nest.
const MAX_DEPTH: usize = 128;
/// How many schemas one comparison may visit. Unions within `allOf` multiply.
const MAX_STEPS: usize = 2_000_000;

static ANYTHING: Value = Value::Bool(true);

/// Keywords that are compared on their own terms, or that say nothing about what is accepted.
const KNOWN: &str = "$ref $defs definitions $schema $id $comment anyOf oneOf allOf type enum const properties \
    required additionalProperties unevaluatedProperties items prefixItems format minimum maximum minLength \
    maxLength minItems maxItems minProperties maxProperties title description default examples deprecated \
    readOnly writeOnly";

#[derive(Debug)]
pub struct Difference {
    /// Such as `records[].device_id`; empty for the whole value.
    pub path: String,
    pub message: String,
    pub effect: Effect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Effect {
    /// A reader of the new schema refuses something that was written by the old.
    pub refuses_old: bool,
    /// A reader of the old schema refuses, or misses, something that is written by the new.
    pub surprises_old: bool,
}

const NARROWS: Effect = Effect {
    refuses_old: true,
    surprises_old: false,
};
const WIDENS: Effect = Effect {
    refuses_old: false,
    surprises_old: true,
};
const BOTH: Effect = Effect {
    refuses_old: true,
    surprises_old: true,
};

struct Incomparable;

pub fn differences(old: &Value, new: &Value) -> Vec<Difference> {
    let mut walk = Walk {
        roots: [old, new],
        seen: HashSet::new(),
        pending: VecDeque::new(),
        steps: 0,
        found: Vec::new(),
    };
    if old != new && walk.run().is_err() {
        walk.note(
            "",
            BOTH,
            "changed, and is too large to compare or has a `$ref` that leads nowhere".into(),
        );
    }
    walk.found
}

/// One alternative of a union, with references followed: a value must satisfy all its parts.
#[derive(Clone, Default)]
struct Form<'a> {
    parts: Vec<&'a Map<String, Value>>,
    kind: Option<&'a str>,
    constant: Option<&'a Value>,
}

impl<'a> Form<'a> {
    fn get(&self, keyword: &str) -> Option<&'a Value> {
        self.parts.iter().find_map(|part| part.get(keyword))
    }

    fn all(&self, keyword: &'static str) -> impl Iterator<Item = &'a Value> {
        self.parts.iter().filter_map(move |part| part.get(keyword))
    }

    fn fields(&self) -> BTreeMap<&'a str, &'a Value> {
        let fields = self
            .all("properties")
            .filter_map(Value::as_object)
            .flatten();
        fields
            .map(|(name, schema)| (name.as_str(), schema))
            .collect()
    }

    fn required(&self) -> BTreeSet<&'a str> {
        self.all("required")
            .filter_map(Value::as_array)
            .flatten()
            .filter_map(Value::as_str)
            .collect()
    }

    fn other_fields(&self) -> &'a Value {
        self.get("additionalProperties")
            .or(self.get("unevaluatedProperties"))
            .unwrap_or(&ANYTHING)
    }

    fn is_closed(&self) -> bool {
        self.other_fields() == false
    }

    /// What tells it from its siblings: its constant, an enum variant's tag, or its type.
    fn name(&self, in_union: bool) -> String {
        let fields = self.fields();
        let tag = fields
            .iter()
            .find_map(|(name, schema)| Some(format!("{name} = {}", schema.get("const")?)));
        let wrapper = fields
            .keys()
            .next()
            .filter(|_| fields.len() == 1 && self.is_closed());
        match (
            self.constant,
            tag.or(wrapper.map(|name| (*name).to_owned()))
                .filter(|_| in_union),
        ) {
            (Some(constant), _) => constant.to_string(),
            (None, Some(variant)) => format!("the variant `{variant}`"),
            (None, None) => self.kind.unwrap_or("anything").to_owned(),
        }
    }

    /// Whether it takes every value of a form that has another name.
    fn covers(&self, other: &Self) -> bool {
        let limits = [
            "format",
            "pattern",
            "minimum",
            "maximum",
            "minLength",
            "maxLength",
            "properties",
            "not",
        ];
        let is_free =
            self.constant.is_none() && limits.iter().all(|limit| self.get(limit).is_none());
        (is_free && (self.kind.is_none() || (other.constant.is_some() && self.kind == other.kind)))
            || (self.kind == Some("number")
                && other.kind == Some("integer")
                && self.get("minimum").or(self.get("maximum")).is_none())
    }

    /// The bounds of a number, those that a format such as `uint32` implies included.
    fn range(&self) -> [f64; 2] {
        let format = self
            .get("format")
            .and_then(Value::as_str)
            .unwrap_or_default();
        let bits = |prefix| Some(format.strip_prefix(prefix)?.parse().unwrap_or(64));
        let [low, high] = match (bits("uint"), bits("int")) {
            (Some(bits), _) => [0.0, 2_f64.powi(bits) - 1.0],
            (_, Some(bits)) => [-2_f64.powi(bits) / 2.0, 2_f64.powi(bits) / 2.0 - 1.0],
            _ if format == "float" => [f32::MIN.into(), f32::MAX.into()],
            _ => [f64::NEG_INFINITY, f64::INFINITY],
        };
        let stated = |keyword| self.all(keyword).filter_map(Value::as_f64);
        [
            stated("minimum").fold(low, f64::max),
            stated("maximum").fold(high, f64::min),
        ]
    }
}

struct Walk<'a> {
    roots: [&'a Value; 2],
    /// The pairs compared so far, which is what ends the walk through a recursive type.
    seen: HashSet<[*const Value; 2]>,
    /// Shallowest first, so that a difference is reported at its shortest path.
    pending: VecDeque<(String, [&'a Value; 2], usize)>,
    steps: usize,
    found: Vec<Difference>,
}

impl<'a> Walk<'a> {
    fn run(&mut self) -> Result<(), Incomparable> {
        self.later("", self.roots[0], self.roots[1], 0);
        while let Some((path, [old, new], depth)) = self.pending.pop_front() {
            self.schemas(&path, old, new, depth)?;
        }
        Ok(())
    }

    fn later(&mut self, path: &str, old: &'a Value, new: &'a Value, depth: usize) {
        if self.seen.insert([old, new]) {
            self.pending.push_back((path.to_owned(), [old, new], depth));
        }
    }

    fn note(&mut self, path: &str, effect: Effect, message: String) {
        self.found.push(Difference {
            path: path.trim_start_matches('.').to_owned(),
            message,
            effect,
        });
    }

    /// The forms that satisfy both `base` and `schema`.
    fn forms(
        &mut self,
        root: &'a Value,
        mut base: Form<'a>,
        schema: &'a Value,
        depth: usize,
    ) -> Result<Vec<Form<'a>>, Incomparable> {
        self.steps += 1 + base.parts.len();
        if depth > MAX_DEPTH || self.steps > MAX_STEPS {
            return Err(Incomparable);
        }
        let Some(part) = schema.as_object() else {
            return Ok(if schema == false {
                Vec::new()
            } else {
                vec![base]
            });
        };
        base.parts.push(part);
        let list = |keyword| {
            part.get(keyword)
                .and_then(Value::as_array)
                .into_iter()
                .flatten()
        };
        let kinds = list("type")
            .chain(part.get("type"))
            .filter_map(Value::as_str);
        let constants = list("enum").chain(part.get("const"));
        let mut forms: Vec<_> = constants
            .map(|constant| Form {
                kind: Some(kind_of(constant)),
                constant: Some(constant).filter(|value| !value.is_null()),
                ..base.clone()
            })
            .collect();
        if forms.is_empty() && base.constant.is_none() {
            let allowed = kinds.filter(|kind| base.kind.is_none_or(|known| known == *kind));
            forms = allowed
                .map(|kind| Form {
                    kind: Some(kind),
                    ..base.clone()
                })
                .collect();
        }
        if forms.is_empty() {
            forms.push(base);
        }
        self.steps += forms.len();

        let target = |reference: &Value| root.pointer(reference.as_str()?.strip_prefix('#')?);
        let referred = part
            .get("$ref")
            .map(|reference| target(reference).ok_or(Incomparable))
            .transpose()?;
        let each = referred
            .into_iter()
            .chain(list("allOf"))
            .map(|schema| vec![schema]);
        for union in each
            .chain([list("anyOf").collect(), list("oneOf").collect()])
            .filter(|union| !union.is_empty())
        {
            for form in std::mem::take(&mut forms) {
                for alternative in &union {
                    forms.extend(self.forms(root, form.clone(), alternative, depth + 1)?);
                }
            }
        }
        Ok(forms)
    }

    fn schemas(
        &mut self,
        path: &str,
        old: &'a Value,
        new: &'a Value,
        depth: usize,
    ) -> Result<(), Incomparable> {
        let olds = self.forms(self.roots[0], Form::default(), old, depth)?;
        let news = self.forms(self.roots[1], Form::default(), new, depth)?;
        self.steps += olds.len() * news.len() / 64;
        let objects = |forms: &[Form<'_>]| {
            forms
                .iter()
                .filter(|form| form.kind == Some("object"))
                .count()
        };
        let in_union = objects(&olds).max(objects(&news)) > 1;
        let mut unpaired: Vec<_> = news
            .iter()
            .map(|form| (form.name(in_union), form))
            .collect();
        for old in &olds {
            let name = old.name(in_union);
            // Variants without a tag share a name, and are told apart by their fields.
            let namesakes = (0..unpaired.len()).filter(|at| unpaired[*at].0 == name);
            match namesakes
                .min_by_key(|at| !unpaired[*at].1.fields().keys().eq(old.fields().keys()))
            {
                Some(at) => self.pair(path, old, unpaired.remove(at).1, depth + 1),
                None if news.iter().any(|new| new.covers(old)) => {}
                None => self.note(path, NARROWS, format!("can no longer be {name}")),
            }
        }
        for (name, new) in unpaired {
            if !olds.iter().any(|old| old.covers(new)) {
                self.note(path, WIDENS, format!("can now be {name}"));
            }
        }
        Ok(())
    }

    fn pair(&mut self, path: &str, old: &Form<'a>, new: &Form<'a>, depth: usize) {
        let is = |kind| old.kind.is_none_or(|known| known == kind);
        if old.constant.is_some() || old.kind == Some("null") {
            return;
        }
        let is_number = is("integer") || is("number");
        if is_number {
            self.bounds(path, "range", old.range(), new.range());
        }
        for (what, least, most) in [
            ("length", "minLength", "maxLength"),
            ("number of items", "minItems", "maxItems"),
            ("number of fields", "minProperties", "maxProperties"),
        ] {
            let [was, now] = [old, new].map(|form| {
                let bound = |keyword| form.get(keyword).and_then(Value::as_f64);
                [
                    bound(least).unwrap_or(0.0),
                    bound(most).unwrap_or(f64::INFINITY),
                ]
            });
            self.bounds(path, what, was, now);
        }
        let keywords = old
            .parts
            .iter()
            .chain(&new.parts)
            .flat_map(|part| part.keys().map(String::as_str));
        let is_other = |keyword: &&str| {
            (*keyword == "format" && !is_number)
                || !(keyword.starts_with("x-") || KNOWN.split(' ').any(|known| known == *keyword))
        };
        for keyword in keywords.filter(is_other).collect::<BTreeSet<_>>() {
            match (old.get(keyword), new.get(keyword)) {
                (Some(Value::Object(was)), Some(Value::Object(now)))
                    if keyword == "patternProperties" && was.keys().eq(now.keys()) =>
                {
                    for (was, now) in was.values().zip(now.values()) {
                        self.later(&format!("{path}.*"), was, now, depth);
                    }
                }
                (None, Some(now)) => self.note(path, NARROWS, format!("gains `{keyword}` {now}")),
                (Some(was), None) => self.note(path, WIDENS, format!("loses `{keyword}` {was}")),
                (Some(was), Some(now)) if was != now => {
                    self.note(path, BOTH, format!("`{keyword}` was {was}, and is {now}"))
                }
                _ => {}
            }
        }
        if is("array") {
            let [was, now] = [old, new].map(|form| {
                form.get("prefixItems")
                    .and_then(Value::as_array)
                    .map_or(&[][..], Vec::as_slice)
            });
            let [rest_was, rest_now] =
                [old, new].map(|form| form.get("items").unwrap_or(&ANYTHING));
            for at in 0..was.len().max(now.len()) {
                self.later(
                    &format!("{path}[{at}]"),
                    was.get(at).unwrap_or(rest_was),
                    now.get(at).unwrap_or(rest_now),
                    depth,
                );
            }
            self.later(&format!("{path}[]"), rest_was, rest_now, depth);
        }
        if is("object") {
            self.fields(path, old, new, depth);
        }
    }

    fn bounds(&mut self, path: &str, what: &str, was: [f64; 2], now: [f64; 2]) {
        if was != now {
            let effect = Effect {
                refuses_old: now[0] > was[0] || now[1] < was[1],
                surprises_old: now[0] < was[0] || now[1] > was[1],
            };
            let spelt = |[low, high]: [f64; 2]| {
                format!("{low:?} to {high:?}")
                    .replace(".0 ", " ")
                    .trim_end_matches(".0")
                    .to_owned()
            };
            self.note(
                path,
                effect,
                format!("its {what} was {}, and is {}", spelt(was), spelt(now)),
            );
        }
    }

    /// A writer is taken to write only the fields that it declares, as a Rust struct does.
    fn fields(&mut self, path: &str, old: &Form<'a>, new: &Form<'a>, depth: usize) {
        let (were, are) = (old.fields(), new.fields());
        let (needed, needs) = (old.required(), new.required());
        let names = were.keys().chain(are.keys()).chain(&needed).chain(&needs);
        for name in names.collect::<BTreeSet<_>>() {
            let path = format!("{path}.{name}");
            let was_required = needed.contains(name);
            let is_required = needs.contains(name);
            match (were.get(name), are.get(name)) {
                (Some(_), None) => self.note(
                    &path,
                    Effect {
                        refuses_old: new.is_closed(),
                        ..WIDENS
                    },
                    "is removed".into(),
                ),
                (None, Some(_)) => {
                    let effect = Effect {
                        refuses_old: is_required,
                        surprises_old: old.is_closed(),
                    };
                    self.note(
                        &path,
                        effect,
                        format!(
                            "is new, and {}",
                            if is_required { "required" } else { "optional" }
                        ),
                    );
                }
                (was, now) => {
                    if was_required != is_required {
                        let (effect, message) = if is_required {
                            (NARROWS, "is now required")
                        } else {
                            (WIDENS, "is now optional")
                        };
                        self.note(&path, effect, message.into());
                    }
                    if let Some((was, now)) = was.zip(now) {
                        self.later(&path, was, now, depth);
                    }
                }
            }
        }
        match (old.is_closed(), new.is_closed()) {
            (false, true) => self.note(path, NARROWS, "now refuses unknown fields".into()),
            (true, false) => self.note(
                path,
                Effect {
                    surprises_old: new.other_fields() != true,
                    refuses_old: false,
                },
                "now takes unknown fields".into(),
            ),
            _ => self.later(
                &format!("{path}.*"),
                old.other_fields(),
                new.other_fields(),
                depth,
            ),
        }
    }
}

fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Whether the change refuses old values, and whether it surprises old readers.
    fn effect(old: &Value, new: &Value) -> (bool, bool) {
        let found = differences(old, new);
        (
            found.iter().any(|one| one.effect.refuses_old),
            found.iter().any(|one| one.effect.surprises_old),
        )
    }

    #[test]
    fn widening_and_narrowing_mirror_each_other() {
        let variant =
            |name: &str| json!({ "type": "object", "properties": { "kind": { "const": name } } });
        let pairs = [
            (
                json!({ "type": "string" }),
                json!({ "type": ["string", "null"] }),
            ),
            (
                json!({ "type": "string", "enum": ["a"] }),
                json!({ "oneOf": [{ "const": "b" }, { "const": "a" }] }),
            ),
            (json!({ "enum": ["a"] }), json!({ "type": "string" })),
            (
                json!({ "type": "integer", "format": "uint32" }),
                json!({ "type": "integer", "format": "int64" }),
            ),
            (
                json!({ "type": "integer" }),
                json!({ "type": "number", "format": "double" }),
            ),
            (
                json!({ "type": "string", "format": "uuid" }),
                json!({ "type": "string" }),
            ),
            (
                json!({ "type": "array", "items": { "type": "string" } }),
                json!({ "type": "array" }),
            ),
            (
                json!({ "oneOf": [variant("a")] }),
                json!({ "oneOf": [variant("b"), variant("a")] }),
            ),
            (
                json!({ "type": "object", "required": ["a"] }),
                json!({ "type": "object" }),
            ),
            (json!({ "type": "boolean" }), json!(true)),
        ];
        for (narrow, wide) in pairs {
            assert_eq!(effect(&narrow, &wide), (false, true), "{narrow} to {wide}");
            assert_eq!(effect(&wide, &narrow), (true, false), "{wide} to {narrow}");
        }
    }

    #[test]
    fn recursive_types_compare_by_shape_and_not_by_name() {
        let tree = |name: &str, leaf: &str| {
            let itself = json!({ "$ref": format!("#/$defs/{name}") });
            let fields = json!({ "leaf": { "type": leaf }, "children": { "type": "array", "items": itself } });
            json!({ "$ref": itself["$ref"], "title": name, "$defs": { name: { "type": "object", "properties": fields } } })
        };
        assert!(differences(&tree("A", "string"), &tree("B", "string")).is_empty());
        let found = differences(&tree("A", "string"), &tree("B", "boolean"));
        assert_eq!(
            found
                .iter()
                .map(|one| one.path.as_str())
                .collect::<Vec<_>>(),
            ["leaf", "leaf"]
        );
    }

    #[test]
    fn a_reference_to_itself_or_to_nothing_counts_as_breaking() {
        for broken in [json!({ "$ref": "#" }), json!({ "$ref": "#/$defs/Gone" })] {
            assert_eq!(effect(&json!({ "type": "string" }), &broken), (true, true));
        }
    }
}
