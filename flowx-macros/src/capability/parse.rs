//! Reads a capability's arguments, and tells its kind from its methods.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Expr, FnArg, Ident, ImplItem, ItemImpl, ReturnType, Signature, Type, parse_quote};

use crate::args::{Args, Grammar};
use crate::diagnostic::{Code, Errors, mistake};
use crate::support::{bare, inside, outer, referent};

const GRAMMAR: Grammar = Grammar {
    attribute: "capability",
    example: "#[capability(\"orders.charge\", version = \"1.0.0\", effects = idempotent)]",
    needs_arguments: true,
    keys: &["version", "effects", "authorization", "allow_impure"],
    elsewhere: &[
        (
            "retry",
            "a policy follows the step in the flow, as in `.retry(POLICY)`",
        ),
        (
            "timeout",
            "a policy follows the step in the flow, as in `.timeout(POLICY)`",
        ),
    ],
};

#[derive(Default)]
pub struct Declaration {
    pub id: String,
    pub version: String,
    /// The word and where it is written; `None` after a mistake.
    pub effects: Option<(&'static str, Expr)>,
    /// A variant of `Authorization`; `None` for `Internal`.
    pub authorization: Option<TokenStream>,
    pub allows_impure: bool,
}

pub fn declaration(tokens: TokenStream, errors: &mut Errors) -> Declaration {
    let mut args = Args::parse(&GRAMMAR, quote!(capability), tokens, errors);
    let (id, version) = args.identity();
    args.require(
        "effects",
        "none`, `idempotent`, `transactional` or `at_least_once",
    );
    let effects = args
        .word(
            "effects",
            &["none", "idempotent", "transactional", "at_least_once"],
        )
        .zip(args.value("effects"));
    let authorization = match args.call("authorization", "Permission") {
        Some(permission) => Some(quote!(Permission(#permission))),
        None => {
            let word = args.word(
                "authorization",
                &["Internal", "Authenticated", "Permission(\"name\")"],
            );
            (word == Some("Authenticated")).then(|| quote!(Authenticated))
        }
    };
    Declaration {
        id,
        version,
        effects,
        authorization,
        allows_impure: args.allows_impure(),
    }
}

pub enum Kind {
    Step(Method),
    Sink {
        stage: Method,
        commit: Method,
        recover: Method,
    },
    Fold {
        accumulator: Type,
        record: Type,
        has_init: bool,
        has_merge: bool,
    },
    Stage {
        method: Method,
        verb: Verb,
        batched: bool,
        input: Type,
        output: Type,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Filter,
    Map,
    Expand,
}

pub struct Method {
    pub name: Ident,
    pub is_async: bool,
    pub parameters: Vec<Parameter>,
    /// The `T` of `Result<T, _>`, or the whole return type.
    pub output: Type,
    pub fallible: bool,
}

pub enum Parameter {
    Input(Type),
    Context,
    Mutable(Type),
    Owned(Type),
}

impl Method {
    pub fn input(&self) -> Option<&Type> {
        self.parameters.iter().find_map(|parameter| {
            if let Parameter::Input(ty) = parameter {
                Some(ty)
            } else {
                None
            }
        })
    }

    pub fn transaction(&self) -> Option<&Type> {
        self.parameters.iter().find_map(|parameter| {
            if let Parameter::Mutable(ty) = parameter {
                Some(ty)
            } else {
                None
            }
        })
    }

    fn read(signature: &Signature) -> syn::Result<Self> {
        let on_shared_self = signature.receiver().is_some_and(|receiver| {
            matches!(receiver.kind, syn::ReceiverKind::Reference(_, _, None))
        });
        if !on_shared_self || signature.generics.type_params().next().is_some() {
            let message = format!(
                "`{}` takes `&self` first and has no type parameters; calls run at once, so keep changing state behind a lock",
                signature.ident
            );
            return Err(mistake(Code::CapabilityShape, &signature.ident, message));
        }
        let types = signature.inputs.iter().filter_map(|input| {
            if let FnArg::Typed(typed) = input {
                Some(&*typed.ty)
            } else {
                None
            }
        });
        let parameter = |ty: &Type| match (referent(ty, false), referent(ty, true)) {
            (Some(shared), _) if outer(shared).is_some_and(|(name, _)| name == "StepContext") => {
                Parameter::Context
            }
            (Some(shared), _) => Parameter::Input(shared.clone()),
            (_, Some(mutable)) => Parameter::Mutable(mutable.clone()),
            _ => Parameter::Owned(ty.clone()),
        };
        let returned: Type = match &signature.output {
            ReturnType::Type(_, ty) => (**ty).clone(),
            ReturnType::Default => parse_quote!(()),
        };
        let success = inside(&returned, "Result").cloned();
        if let borrowed @ (Type::Reference(_) | Type::ImplTrait(_)) =
            bare(success.as_ref().unwrap_or(&returned))
        {
            let message = "an output is stored, so it is an owned type with a name; return a `String`, a `Vec` or your own struct";
            return Err(mistake(Code::CapabilityShape, borrowed, message));
        }
        Ok(Self {
            name: signature.ident.clone(),
            is_async: signature.asyncness.is_some(),
            parameters: types.map(parameter).collect(),
            fallible: success.is_some(),
            output: success.unwrap_or(returned),
        })
    }

    fn misshapen(&self, wanted: &str) -> syn::Error {
        mistake(
            Code::CapabilityShape,
            &self.name,
            format!("write `{}` as `{wanted}`", self.name),
        )
    }
}

const STAGES: [(&str, Verb, bool, &str); 6] = [
    (
        "filter",
        Verb::Filter,
        false,
        "fn filter(&self, record: &T) -> bool",
    ),
    ("map", Verb::Map, false, "fn map(&self, record: T) -> U"),
    (
        "expand",
        Verb::Expand,
        false,
        "fn expand(&self, record: T) -> Vec<U>",
    ),
    (
        "filter_batch",
        Verb::Filter,
        true,
        "fn filter_batch(&self, records: &[T]) -> Vec<bool>",
    ),
    (
        "map_batch",
        Verb::Map,
        true,
        "fn map_batch(&self, records: &[T]) -> Vec<U>",
    ),
    (
        "expand_batch",
        Verb::Expand,
        true,
        "fn expand_batch(&self, records: &[T]) -> Vec<Vec<U>>",
    ),
];

pub fn kind(block: &ItemImpl) -> syn::Result<Kind> {
    let find = |name: &str| {
        block.items.iter().find_map(|item| match item {
            ImplItem::Fn(function) if function.sig.ident == name => Some(&function.sig),
            _ => None,
        })
    };
    if let Some(run) = find("run") {
        return Method::read(run).map(Kind::Step);
    }
    if let Some(add) = find("add") {
        let add = Method::read(add)?;
        let ([Parameter::Mutable(accumulator), Parameter::Input(record)], false, false) =
            (&add.parameters[..], add.is_async, add.fallible)
        else {
            return Err(add.misshapen("fn add(&self, accumulator: &mut A, record: &T)"));
        };
        let accumulator = accumulator.clone();
        let record = inside(record, "Record").unwrap_or(record).clone();
        let init = find("init");
        let merge = find("merge");
        if let Some(init) = init.map(Method::read).transpose()?
            && (!init.parameters.is_empty() || init.is_async || init.fallible)
        {
            return Err(init.misshapen("fn init(&self) -> A"));
        }
        if let Some(merge) = merge.map(Method::read).transpose()?
            && (!matches!(
                merge.parameters[..],
                [Parameter::Mutable(_), Parameter::Owned(_)]
            ) || merge.is_async
                || merge.fallible)
        {
            return Err(merge.misshapen("fn merge(&self, accumulator: &mut A, later: A)"));
        }
        return Ok(Kind::Fold {
            accumulator,
            record,
            has_init: init.is_some(),
            has_merge: merge.is_some(),
        });
    }
    if let (Some(stage), Some(commit), Some(recover)) =
        (find("stage"), find("commit"), find("recover"))
    {
        return Ok(Kind::Sink {
            stage: Method::read(stage)?,
            commit: Method::read(commit)?,
            recover: Method::read(recover)?,
        });
    }
    if let Some((signature, (_, verb, batched, wanted))) = STAGES
        .into_iter()
        .find_map(|stage| Some((find(stage.0)?, stage)))
    {
        let method = Method::read(signature)?;
        let (input, output) =
            stage_types(&method, verb, batched).ok_or_else(|| method.misshapen(wanted))?;
        return Ok(Kind::Stage {
            method,
            verb,
            batched,
            input,
            output,
        });
    }
    let message = "this capability has no method that FlowX calls; give a step `run`, a fold `add`, a stage `filter`, `map` or `expand`, or a sink `stage`, `commit` and `recover`";
    Err(mistake(Code::CapabilityShape, &block.self_ty, message))
}

fn stage_types(method: &Method, verb: Verb, batched: bool) -> Option<(Type, Type)> {
    let input = match (&method.parameters[..], batched) {
        ([Parameter::Input(ty)], true) => {
            if let Type::Slice(slice) = bare(ty) {
                &*slice.elem
            } else {
                return None;
            }
        }
        ([Parameter::Input(ty)], false) => ty,
        ([Parameter::Owned(ty)], false) if verb != Verb::Filter => ty,
        _ => return None,
    };
    let each = if batched {
        inside(&method.output, "Vec")?
    } else {
        &method.output
    };
    let output = match verb {
        Verb::Filter => outer(each)
            .filter(|(name, _)| name == "bool")
            .map(|_| input)?,
        Verb::Map => each,
        Verb::Expand => inside(each, "Vec")?,
    };
    (!method.is_async).then(|| (input.clone(), output.clone()))
}
