//! Checks a flow, its triggers and its body against each other.

use quote::{ToTokens, quote};
use syn::visit::{self, Visit};
use syn::{Expr, ExprMethodCall, FnArg, Ident, ItemFn, Pat, Type};

use super::parse::{Declaration, Types};
use super::trigger::Trigger;
use crate::diagnostic::{Code, Errors, mistake};
use crate::purity;
use crate::support::{bare, outer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Cut,
    WindowBatch,
    Folded,
    AllKeys,
    Aligned,
    Joined,
}

impl Kind {
    pub fn is_fold(self) -> bool {
        matches!(self, Self::Folded | Self::AllKeys)
    }
}

/// The input of a stream flow.
pub struct StreamInput {
    pub kind: Kind,
    /// The record type of each input; or the fold.
    pub of: Vec<Type>,
    pub key: Option<Type>,
}

/// A trigger that has a mistake of its own is `None`.
pub fn triggers(
    declaration: &Declaration,
    triggers: &[Option<Trigger>],
    types: Option<&Types>,
    errors: &mut Errors,
) -> Option<StreamInput> {
    let (profile, written) = declaration.profile.as_ref()?;
    let misfit = match (*profile == "Streaming", triggers.is_empty()) {
        (false, true) => return None,
        (true, false) => None,
        (true, true) => Some(
            "nothing starts this flow; add `#[stream_trigger(\"source\", window = \"tumbling:1m\")]`",
        ),
        (false, false) => {
            Some("a stream trigger starts only journaled windows; write `profile = Streaming`")
        }
    };
    if let Some(message) = misfit {
        errors.push(mistake(Code::StreamFlow, written, message));
        return None;
    }
    let types = types?;
    let input = errors.keep(stream_input(&types.input))?;
    let triggers: Vec<_> = triggers.iter().flatten().collect();
    for (index, trigger) in triggers.iter().enumerate() {
        errors.keep(
            inputs_fit(trigger, &input, &types.input)
                .and_then(|()| key_fits(trigger, &input))
                .and_then(|()| revisions_fit(trigger, &input, &types.input)),
        );
        if triggers[..index]
            .iter()
            .any(|earlier| earlier.checked.name == trigger.checked.name)
        {
            let message = format!(
                "this flow already has a subscription named {:?}; give this one its own `name = \"…\"`",
                trigger.checked.name
            );
            errors.push(mistake(
                Code::RepeatedSubscription,
                &trigger.attribute,
                message,
            ));
        }
    }
    Some(input)
}

fn stream_input(input: &Type) -> syn::Result<StreamInput> {
    let (name, arguments) = outer(input).unwrap_or_default();
    let (kind, of, rest) = match (name.as_str(), &arguments[..]) {
        ("WindowBatch", [record, rest @ ..]) => (Kind::WindowBatch, vec![*record], rest),
        ("Cut", [record]) => (Kind::Cut, vec![*record], &[][..]),
        ("Folded", [fold, rest @ ..]) => (Kind::Folded, vec![*fold], rest),
        ("AllKeys", [fold, rest @ ..]) => (Kind::AllKeys, vec![*fold], rest),
        ("Joined", [left, right, rest @ ..]) => (Kind::Joined, vec![*left, *right], rest),
        ("Aligned", [records, rest @ ..]) if let Type::Tuple(records) = bare(records) => {
            (Kind::Aligned, records.elems.iter().collect(), rest)
        }
        _ => {
            let message = "a stream flow starts with a closed window; write out `WindowBatch<YourRecord>`, `Folded<YourFold>`, `AllKeys<YourFold, Key>`, `Aligned<(First, Second)>` or `Joined<Left, Right>` here";
            return Err(mistake(Code::StreamFlow, input, message));
        }
    };
    let key = rest
        .first()
        .filter(|key| !matches!(key, Type::Tuple(unit) if unit.elems.is_empty()));
    Ok(StreamInput {
        kind,
        of: of.into_iter().cloned().collect(),
        key: key.copied().cloned(),
    })
}

fn inputs_fit(trigger: &Trigger, input: &StreamInput, written: &Type) -> syn::Result<()> {
    match (trigger.checked.has_cuts, input.kind == Kind::Cut) {
        (true, true) => return Ok(()),
        (true, false) => {
            let message = "the trigger needs `window`; add `window = \"tumbling:1m\"`, or take a `Cut` of its records";
            return Err(mistake(Code::MissingKey, &trigger.attribute, message));
        }
        (false, true) => {
            let message = "a `Cut` is for a trigger with no window; take a `WindowBatch`, or remove `window` and the keys that go with it";
            return Err(mistake(Code::Inputs, written, message));
        }
        (false, false) => {}
    }
    let (fits, message) = match trigger.inputs.len() {
        1 if input.kind == Kind::AllKeys => (
            !trigger.checked.shape.is_session(),
            "each key's sessions have bounds of their own; take a `Folded`, or use a tumbling or hopping window".into(),
        ),
        1 => (
            matches!(input.kind, Kind::WindowBatch | Kind::Folded),
            "the trigger reads one stream; take a `WindowBatch` or a `Folded`, or give it `inputs`"
                .into(),
        ),
        _ if trigger.checked.join.is_some() => (
            input.kind == Kind::Joined,
            "the trigger is a join; take a `Joined<Left, Right>` of its two record types".into(),
        ),
        _ if input.kind == Kind::Joined => (
            false,
            "the trigger is not a join; give it `before`, `after` and `max_matches`".into(),
        ),
        9.. => (
            false,
            "an `Aligned` takes at most 8 inputs; use fewer, or a `key`".into(),
        ),
        count => (
            input.kind == Kind::Aligned && input.of.len() == count,
            format!(
                "the trigger has {count} inputs; take an `Aligned` of a tuple of their {count} record types"
            ),
        ),
    };
    if fits {
        Ok(())
    } else {
        Err(mistake(Code::Inputs, written, message))
    }
}

fn revisions_fit(trigger: &Trigger, input: &StreamInput, written: &Type) -> syn::Result<()> {
    match trigger.checked.needs_fold() {
        Some((_, why)) if !input.kind.is_fold() => Err(mistake(Code::Revisions, written, why)),
        _ => Ok(()),
    }
}

fn key_fits(trigger: &Trigger, input: &StreamInput) -> syn::Result<()> {
    let of = &input.of;
    let spelt = quote!(#(#of),*).to_string().replace(" ,", ",");
    let example = match input.kind {
        Kind::Cut | Kind::WindowBatch => format!("WindowBatch<{spelt}, String>"),
        Kind::Folded => format!("Folded<{spelt}, String>"),
        Kind::AllKeys => format!("AllKeys<{spelt}, String>"),
        Kind::Aligned => format!("Aligned<({spelt}), String>"),
        Kind::Joined => format!("Joined<{spelt}, String>"),
    };
    trigger
        .inputs
        .iter()
        .try_for_each(|each| match (&each.key, &input.key) {
            (Some(written), None) => Err(mistake(
                Code::StreamFlow,
                written,
                format!("the flow's input has no key; give it this key's type, as in `{example}`"),
            )),
            (None, Some(_)) if of.len() > 1 => Err(mistake(
                Code::StreamFlow,
                &each.written,
                "this input has no key, and the flow's has; add `key = field` to it",
            )),
            (None, Some(key)) => Err(mistake(
                Code::StreamFlow,
                key,
                "a trigger of this flow has no key; add `key = field` to it, or remove this type",
            )),
            _ => Ok(()),
        })
}

pub fn purity(function: &ItemFn, declaration: &Declaration, errors: &mut Errors) {
    if !declaration.allows_impure {
        let advice = "read it in a step, whose output is journaled";
        purity::check(
            function.block.to_token_stream(),
            Code::ImpureFlow,
            advice,
            errors,
        );
    }
}

pub fn builder_calls(function: &ItemFn, errors: &mut Errors) {
    if let Some(FnArg::Typed(parameter)) = function.sig.inputs.first()
        && let Pat::Ident(name) = &*parameter.pat
        && let Ok(body) = syn::parse2(function.block.to_token_stream())
    {
        BuilderCalls {
            builders: vec![name.ident.clone()],
            errors,
        }
        .visit_block(&body);
    }
}

/// Finds calls that other libraries' builders have, and says where each belongs here.
struct BuilderCalls<'a> {
    /// The flow's parameter, and those of its branches' closures.
    builders: Vec<Ident>,
    errors: &'a mut Errors,
}

impl BuilderCalls<'_> {
    fn is_builder(&self, receiver: &Expr) -> bool {
        match receiver {
            Expr::MethodCall(call) => self.is_builder(&call.receiver),
            Expr::Path(path) => self.builders.iter().any(|name| path.path.is_ident(name)),
            _ => false,
        }
    }
}

impl<'ast> Visit<'ast> for BuilderCalls<'_> {
    fn visit_expr_method_call(&mut self, call: &'ast ExprMethodCall) {
        if !self.is_builder(&call.receiver) {
            return visit::visit_expr_method_call(self, call);
        }
        self.visit_expr(&call.receiver);
        let method = call.method.to_string();
        let advice = match method.as_str() {
            "window" | "key_by" => {
                "a window closes before its flow starts, so it belongs on the trigger: `#[stream_trigger(\"source\", window = \"tumbling:1m\", key = field)]`"
            }
            "aggregate" | "fold" | "reduce" => {
                "aggregation belongs in a `#[capability]`: a step over the `WindowBatch`, or a fold that the input names, as in `Start<Folded<MyFold>>`"
            }
            "filter" | "flat_map" => {
                "records are filtered before they reach a window; write a `#[capability]` with a `filter` or `expand` method, and list it on the trigger: `stages = [ThatType]`"
            }
            "step" | "then" | "map" | "run" if !call.args.is_empty() => {
                "a step has a name, so that the journal can find it again; move this logic to a `#[capability]`, and call `.step::<ThatType>()`"
            }
            "when" | "either" | "switch" | "parallel" | "branch" | "case" | "otherwise"
            | "for_each" => {
                for argument in call.args.iter().skip(usize::from(method == "for_each")) {
                    if let Expr::Closure(closure) = argument
                        && let Some(Pat::Ident(name)) = closure.inputs.first()
                    {
                        self.builders.push(name.ident.clone());
                        self.visit_expr(&closure.body);
                        self.builders.pop();
                    }
                }
                return;
            }
            _ => return,
        };
        self.errors
            .push(mistake(Code::NotOnTheBuilder, &call.method, advice));
    }
}
