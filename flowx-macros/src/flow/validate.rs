//! Checks a flow, its triggers and its body against each other.

use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{Expr, ExprMethodCall, FnArg, Ident, ItemFn, Pat, Type};

use super::parse::{Declaration, Types};
use super::trigger::Trigger;
use crate::diagnostic::{Code, Errors};
use crate::purity;
use crate::support::outer;

/// The input of a stream flow: `WindowBatch<Of, Key>` or `Folded<Of, Key>`.
pub struct StreamInput {
    pub is_fold: bool,
    pub of: Type,
    pub key: Option<Type>,
}

pub fn triggers(
    declaration: &Declaration,
    triggers: &[Trigger],
    types: Option<&Types>,
    errors: &mut Errors,
) -> Option<StreamInput> {
    let (profile, written) = declaration.profile.as_ref()?;
    let mistake = match (*profile == "Streaming", triggers.is_empty()) {
        (false, true) => return None,
        (true, false) => None,
        (true, true) => {
            Some("nothing starts this flow; add `#[stream_trigger(\"source\", window = \"tumbling:1m\")]`")
        }
        (false, false) => Some("a stream trigger starts only journaled windows; write `profile = Streaming`"),
    };
    if let Some(message) = mistake {
        errors.push(Code::StreamFlow.at(written, message));
        return None;
    }
    let input = errors.keep(stream_input(&types?.input))?;
    for (index, trigger) in triggers.iter().enumerate().filter(|(_, trigger)| trigger.is_sound) {
        errors.keep(key_fits(trigger, &input));
        if triggers[..index].iter().any(|earlier| earlier.name == trigger.name) {
            let message = format!(
                "this flow already has a subscription named {:?}; give this one its own `name = \"…\"`",
                trigger.name
            );
            errors.push(Code::RepeatedSubscription.at(&trigger.attribute, message));
        }
    }
    Some(input)
}

fn stream_input(input: &Type) -> syn::Result<StreamInput> {
    match outer(input) {
        Some((name, arguments)) if (name == "WindowBatch" || name == "Folded") && !arguments.is_empty() => {
            let key = arguments.get(1).filter(|key| !matches!(key, Type::Tuple(unit) if unit.elems.is_empty()));
            Ok(StreamInput { is_fold: name == "Folded", of: arguments[0].clone(), key: key.copied().cloned() })
        }
        _ => Err(Code::StreamFlow.at(
            input,
            "a stream flow starts with a closed window; write out `WindowBatch<YourRecord>` or `Folded<YourFold>` here",
        )),
    }
}

fn key_fits(trigger: &Trigger, input: &StreamInput) -> syn::Result<()> {
    let (name, of) = (if input.is_fold { "Folded" } else { "WindowBatch" }, input.of.to_token_stream());
    match (&trigger.key, &input.key) {
        (Some((written, _)), None) => Err(Code::StreamFlow.at(
            written,
            format!("the flow's input has no key; give it this key's type, as in `{name}<{of}, String>`"),
        )),
        (None, Some(key)) => Err(Code::StreamFlow
            .at(key, "a trigger of this flow has no key; add `key = field` to it, or remove this type")),
        _ => Ok(()),
    }
}

pub fn purity(function: &ItemFn, declaration: &Declaration, errors: &mut Errors) {
    if !declaration.allows_impure {
        let advice = "read it in a step, whose output is journaled";
        purity::check(function.block.to_token_stream(), Code::ImpureFlow, advice, errors);
    }
}

pub fn builder_calls(function: &ItemFn, errors: &mut Errors) {
    if let Some(FnArg::Typed(parameter)) = function.sig.inputs.first()
        && let Pat::Ident(name) = &*parameter.pat
        && let Ok(body) = syn::parse2(function.block.to_token_stream())
    {
        BuilderCalls { builders: vec![name.ident.clone()], errors }.visit_block(&body);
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
            "when" | "either" | "switch" | "parallel" | "branch" | "case" | "otherwise" | "for_each" => {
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
        self.errors.push(Code::NotOnTheBuilder.at(&call.method, advice));
    }
}
