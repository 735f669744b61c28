//! A project's trigger as the `TriggerSpec` that every language has, with its mistakes put back in their places.

use std::collections::BTreeMap;

use flowx_spec::{
    Code, Culprit, Diagnostic, Form, InputSpec, Key, Trigger, TriggerSpec, Value, check_connection,
};

use super::{Compiler, STREAMS};
use crate::file::{self, INPUT_KEYS, Node};

/// One trigger that a host will have.
pub(super) struct Declared<'a> {
    pub spec: TriggerSpec,
    /// `None` if it has a mistake.
    pub checked: Option<Trigger>,
    /// The table of each of its inputs; none where it lists no `inputs`.
    pub inputs: &'a [Node],
}

impl<'a> Compiler<'a> {
    pub(super) fn triggers(&mut self, flow_id: &str, node: &'a Node) -> Vec<Declared<'a>> {
        let inputs = node.items("inputs");
        for table in inputs.iter().chain([node]) {
            self.connection(table, STREAMS);
        }
        let listed = |input: &Node| InputSpec {
            name: input.text("name").unwrap_or("unnamed").to_owned(),
            source: input.text("source").unwrap_or("unnamed").to_owned(),
            keys: keys(
                input,
                &INPUT_KEYS.iter().map(|key| key.name).collect::<Vec<_>>(),
            ),
        };
        let spec = TriggerSpec {
            source: node.text("source").unwrap_or(flow_id).to_owned(),
            inputs: node
                .get("inputs")
                .map(|_| inputs.iter().map(listed).collect()),
            keys: keys(node, &["source", "inputs"]),
        };
        self.check_own_rules(node);
        let is_join = ["before", "after"]
            .iter()
            .any(|key| node.get(key).is_some());
        if inputs.len() < 2 || node.get("window").is_some() || is_join {
            return vec![self.declare(spec, node, inputs)];
        }
        // A cut is of one partition, so nothing ties the inputs of such a union together.
        let apart = spec
            .inputs
            .iter()
            .flatten()
            .map(|input| alone(&spec, input));
        let apart: Vec<_> = apart.zip(inputs).collect();
        apart
            .into_iter()
            .map(|(spec, input)| self.declare(spec, node, std::slice::from_ref(input)))
            .collect()
    }

    /// The rules that hold in a project alone.
    fn check_own_rules(&mut self, node: &Node) {
        let inputs = node.items("inputs");
        if node.get("source").is_none() && inputs.is_empty() {
            self.mistakes.add(
                node.at,
                Code::MissingKey,
                "the trigger needs `source`; name the stream or the feed that it reads",
            );
        }
        for member in inputs
            .iter()
            .chain([node])
            .flat_map(Node::as_members)
            .filter(|member| names_code(&member.name))
        {
            let message = format_args!(
                "`{}` names code, and a project runs none; use `fields` and `operators`",
                member.name
            );
            self.mistakes.add(member.at, Code::UnknownKey, message);
        }
        for (index, input) in inputs.iter().enumerate() {
            let Some(name) = input.text("name") else {
                continue;
            };
            if check_connection(name).is_err()
                || inputs[..index]
                    .iter()
                    .any(|earlier| earlier.text("name") == Some(name))
            {
                let message = format_args!(
                    "`{name}` cannot name this input; write lower-case words joined by `_`, which no other input has"
                );
                self.mistakes
                    .add(input.place_of("name"), Code::BadId, message);
            }
        }
    }

    fn declare(&mut self, spec: TriggerSpec, node: &Node, inputs: &'a [Node]) -> Declared<'a> {
        let checked = spec.validate();
        for diagnostic in checked.as_ref().err().into_iter().flatten() {
            let own = diagnostic.input.or(spec.inputs.is_none().then_some(0));
            let at = place(diagnostic, own.and_then(|index| inputs.get(index)), node);
            self.mistakes.add(at, diagnostic.code, &diagnostic.message);
        }
        Declared {
            checked: checked.ok(),
            spec,
            inputs,
        }
    }
}

fn names_code(key: &str) -> bool {
    Key::named(key).is_some_and(|key| matches!(key.form, Form::Capabilities | Form::Decoder))
}

fn keys(table: &Node, own: &[&str]) -> BTreeMap<String, Value> {
    let members = table
        .as_members()
        .iter()
        .filter(|member| !own.contains(&&*member.name) && !names_code(&member.name));
    let pair = |member: &file::Member| {
        let is_list = Key::named(&member.name)
            .is_some_and(|key| matches!(key.form, Form::Fields | Form::Names));
        let value = match &member.node.value {
            file::Value::Text(text) if !is_list => Value::Text(text.clone()),
            file::Value::Count(count) => Value::Number(*count),
            file::Value::Flag(flag) => Value::Flag(*flag),
            _ => {
                let texts = member
                    .node
                    .as_items()
                    .iter()
                    .map(|item| item.as_text().map(str::to_owned));
                texts
                    .collect::<Option<_>>()
                    .map_or(Value::Other, Value::List)
            }
        };
        (member.name.clone(), value)
    };
    members.map(pair).collect()
}

/// One input of a union as a trigger of its own, which is named after it.
fn alone(union: &TriggerSpec, input: &InputSpec) -> TriggerSpec {
    let mut spec = TriggerSpec::new(&input.source).with("name", &*input.name);
    for (key, value) in union.keys.iter().chain(&input.keys) {
        let value = match (&**key, value) {
            ("name" | "renamed_from", Value::Text(name)) => format!("{name}.{}", input.name).into(),
            _ => value.clone(),
        };
        spec.keys.insert(key.clone(), value);
    }
    spec
}

fn place(diagnostic: &Diagnostic, input: Option<&Node>, trigger: &Node) -> usize {
    let mut members = input
        .into_iter()
        .chain([trigger])
        .flat_map(Node::as_members);
    let mut named = |key: &str| members.find(|member| member.name == key);
    let exact = match &diagnostic.culprit {
        Culprit::Whole => None,
        Culprit::Source => named("source").map(|member| member.node.at),
        Culprit::Key(key) => named(key).map(|member| member.at),
        Culprit::Value(key) => named(key).map(|member| member.node.at),
    };
    exact.unwrap_or(input.unwrap_or(trigger).at)
}
