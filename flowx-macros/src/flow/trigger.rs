//! Turns one `#[stream_trigger]` into a [`TriggerSpec`], and points at the tokens that its validation blames.
//!
//! No rule about triggers is written here. Those are all in `flowx-spec`.

use std::collections::BTreeMap;
use std::convert::Infallible;

use flowx_spec::{Culprit, Diagnostic, InputSpec, Key, TriggerSpec, Value};
use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{Expr, Ident, LitStr};

use super::{Written, trigger_value};
use crate::args::{Args, Grammar};
use crate::diagnostic::{Code, Errors, mistake};
use crate::support::bare_expr;

const TRIGGER: Grammar = Grammar {
    attribute: "stream_trigger",
    example: "#[stream_trigger(\"device.telemetry\", window = \"tumbling:1m\", lateness = \"10s\")]",
    needs_arguments: true,
    keys: &[],
    elsewhere: &[],
};

const INPUT: Grammar = Grammar {
    attribute: "stream_trigger(inputs)",
    example: "inputs = [camera(\"studio.video\", lateness = \"2s\"), microphone(\"studio.audio\")]",
    ..TRIGGER
};

/// A trigger without a mistake of its own.
pub struct Trigger {
    pub attribute: TokenStream,
    pub spec: TriggerSpec,
    pub checked: flowx_spec::Trigger,
    pub inputs: Vec<Input>,
}

/// The keys of one input that name Rust's fields and types.
pub struct Input {
    /// Its name, or the attribute's, which takes the blame for what is missing.
    pub written: TokenStream,
    pub key: Option<Expr>,
    pub stages: Vec<Expr>,
    pub decoder: Option<Expr>,
    pub on: Option<Expr>,
    pub zone_from: Option<Expr>,
}

/// The arguments of the trigger, or of one of its inputs.
struct Tokens {
    name: TokenStream,
    source: LitStr,
    pairs: Vec<(Ident, Expr)>,
}

pub fn parse(written: &Written, errors: &mut Errors) -> Option<Trigger> {
    let errors_before = errors.count();
    let trigger = Tokens::parse(&TRIGGER, written.name.clone(), written.args.clone(), errors)?;
    let inputs = match trigger.value("inputs") {
        Some(list) => Some(parse_inputs(list, errors)?),
        None => None,
    };
    let mut spec = TriggerSpec {
        source: trigger.source.value(),
        keys: trigger.keys(),
        inputs: inputs
            .as_ref()
            .map(|inputs| inputs.iter().map(Tokens::input_spec).collect()),
    };
    spec.keys.remove("inputs");
    let checked = spec.validate().map_err(|mistakes| {
        for Diagnostic {
            code,
            input,
            culprit,
            message,
        } in mistakes
        {
            let place = input
                .and_then(|index| inputs.as_ref()?.get(index))
                .unwrap_or(&trigger);
            errors.push(mistake(code, place.guilty(&culprit), message));
        }
    });
    let inputs = match &inputs {
        Some(inputs) => inputs.iter().map(|input| input.input(&trigger)).collect(),
        None => vec![trigger.input(&trigger)],
    };
    let checked = checked.ok().filter(|_| errors.count() == errors_before)?;
    Some(Trigger {
        attribute: written.name.clone(),
        spec,
        checked,
        inputs,
    })
}

fn parse_inputs(list: &Expr, errors: &mut Errors) -> Option<Vec<Tokens>> {
    let Some(items) = trigger_value::items(list) else {
        errors.push(mistake(
            Code::BadValue,
            list,
            "`inputs` takes a list; put its items in square brackets",
        ));
        return None;
    };
    // Each item is read, so that all their mistakes are reported at once.
    let inputs: Vec<_> = items.iter().map(|item| parse_input(item, errors)).collect();
    inputs.into_iter().collect()
}

fn parse_input(item: &Expr, errors: &mut Errors) -> Option<Tokens> {
    if let Expr::Call(call) = item
        && let Expr::Path(path) = bare_expr(&call.func)
        && let Some(name) = path.path.get_ident()
    {
        return Tokens::parse(
            &INPUT,
            name.to_token_stream(),
            call.args.to_token_stream(),
            errors,
        );
    }
    let message = format!(
        "an input is its name, then its stream and keys in brackets: `{}`",
        INPUT.example
    );
    errors.push(mistake(Code::BadValue, item, message));
    None
}

impl Tokens {
    fn parse(
        grammar: &'static Grammar,
        name: TokenStream,
        tokens: TokenStream,
        errors: &mut Errors,
    ) -> Option<Self> {
        let mut args = Args::parse(grammar, &name, tokens, errors);
        let first = if args.value("inputs").is_some() {
            "its own name"
        } else {
            "the name of its stream"
        };
        let source = args.first(first, |_| Ok::<_, Infallible>(()))?;
        (!args.garbled).then_some(Self {
            name,
            source,
            pairs: args.pairs,
        })
    }

    fn pair(&self, key: &str) -> Option<&(Ident, Expr)> {
        self.pairs.iter().find(|(name, _)| name == key)
    }

    fn value(&self, key: &str) -> Option<&Expr> {
        self.pair(key).map(|(_, value)| bare_expr(value))
    }

    fn keys(&self) -> BTreeMap<String, Value> {
        let read = |(name, written): &(Ident, Expr)| {
            let name = name.to_string();
            let value = Key::named(&name)
                .map_or(Value::Other, |key| trigger_value::read(key.form, written));
            (name, value)
        };
        self.pairs.iter().map(read).collect()
    }

    fn input_spec(&self) -> InputSpec {
        InputSpec {
            name: self.name.to_string(),
            source: self.source.value(),
            keys: self.keys(),
        }
    }

    fn input(&self, trigger: &Self) -> Input {
        let value = |key| self.value(key).or(trigger.value(key));
        Input {
            written: self.name.clone(),
            key: value("key").cloned(),
            stages: value("stages")
                .and_then(trigger_value::items)
                .unwrap_or_default(),
            decoder: value("decoder").cloned(),
            on: value("on").cloned(),
            zone_from: value("zone_from").cloned(),
        }
    }

    fn guilty(&self, culprit: &Culprit) -> TokenStream {
        let found = match culprit {
            Culprit::Whole => None,
            Culprit::Source => Some(self.source.to_token_stream()),
            Culprit::Key(key) => self.pair(key).map(|(name, _)| name.to_token_stream()),
            Culprit::Value(key) => self.value(key).map(ToTokens::to_token_stream),
        };
        found.unwrap_or_else(|| self.name.clone())
    }
}
