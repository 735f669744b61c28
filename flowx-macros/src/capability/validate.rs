//! Checks a capability's methods against what it declares.

use quote::ToTokens;
use syn::{ImplItem, ItemImpl, Type};

use super::parse::{Declaration, Kind, Method, Parameter};
use crate::diagnostic::{Code, Errors, mistake};
use crate::purity;
use crate::support::{bare, outer};

pub fn signatures(kind: &Kind, errors: &mut Errors) {
    match kind {
        Kind::Step(run) => parameters(run, 1, errors),
        Kind::Sink {
            stage,
            commit,
            recover,
        } => {
            parameters(stage, 1, errors);
            parameters(commit, 1, errors);
            parameters(recover, 0, errors);
        }
        Kind::Fold { .. } | Kind::Stage { .. } => {}
    }
}

pub fn effects(block: &ItemImpl, declaration: &Declaration, kind: &Kind, errors: &mut Errors) {
    let Some((effects, written)) = &declaration.effects else {
        return;
    };
    let misfit = match kind {
        Kind::Step(run) => match (run.transaction(), *effects == "transactional") {
            (None, true) => Some(
                "a transactional step writes through the journal's transaction; add a parameter `tx: &mut Sql` to `run`",
            ),
            (Some(_), false) => Some("`run` takes a transaction, so declare `effects = transactional`"),
            _ => None,
        },
        Kind::Sink { .. } => (*effects != "idempotent")
            .then_some("each phase of a sink may repeat, so declare `effects = idempotent`"),
        _ => (*effects != "none").then_some(
            "a fold or stage runs again after a restart, so declare `effects = none`, and act in a step",
        ),
    };
    if let Some(message) = misfit {
        errors.push(mistake(Code::CapabilityShape, written, message));
    } else if *effects == "none" && !declaration.allows_impure {
        let advice = match kind {
            Kind::Step(_) => "use `ctx.now()` or `ctx.new_id()`, pass the value in through a field",
            _ => "take the value from the record, pass it in through a field",
        };
        // A function without `self` is a constructor, where reading the environment is right.
        for item in &block.items {
            if let ImplItem::Fn(method) = item
                && method.sig.receiver().is_some()
            {
                purity::check(
                    method.block.to_token_stream(),
                    Code::ImpureCapability,
                    advice,
                    errors,
                );
            }
        }
    }
}

fn parameters(method: &Method, inputs: usize, errors: &mut Errors) {
    let count = |wanted: fn(&Parameter) -> bool| {
        method
            .parameters
            .iter()
            .filter(|parameter| wanted(parameter))
            .count()
    };
    let is_unsized = |ty: &&Type| {
        matches!(bare(ty), Type::Slice(_)) || outer(ty).is_some_and(|(name, _)| name == "str")
    };
    let name = &method.name;
    if let Some(ty) = method.parameters.iter().find_map(|parameter| {
        if let Parameter::Owned(ty) = parameter {
            Some(ty)
        } else {
            None
        }
    }) {
        errors.push(mistake(Code::CapabilityShape,
            ty,
            format!(
                "`{name}` borrows its input, since later steps may need it too; put `&` before this type"
            ),
        ));
    } else if let Some(ty) = method.input().filter(is_unsized) {
        errors.push(mistake(Code::CapabilityShape,
            ty,
            "a step finds its input by its exact type; write the owned one, as in `&String` or `&Vec<T>`",
        ));
    } else if count(|parameter| matches!(parameter, Parameter::Input(_))) != inputs {
        let advice = if inputs == 0 {
            "no input"
        } else {
            "one `&Input`; join several values in a struct, and build it with `.step_with`"
        };
        errors.push(mistake(
            Code::CapabilityShape,
            name,
            format!("`{name}` takes {advice}"),
        ));
    } else if count(|parameter| matches!(parameter, Parameter::Mutable(_)))
        > usize::from(name == "run")
    {
        errors.push(mistake(
            Code::CapabilityShape,
            name,
            "only `run` takes a `&mut` parameter, and only one: the transaction",
        ));
    }
}
