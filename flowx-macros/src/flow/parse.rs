//! Reads the arguments of `#[flow]`, and the function's types.

use flowx_spec::{DEFAULT_DEADLINE, micros, parse_length};
use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::{FnArg, ItemFn, ReturnType, Type};

use super::Written;
use crate::args::{Args, Grammar};
use crate::diagnostic::{Code, Errors, mistake};
use crate::support::inside;

const ON_THE_TRIGGER: &str = "it belongs on `#[stream_trigger]`";
const GRAMMAR: Grammar = Grammar {
    attribute: "flow",
    example: "#[flow(\"telemetry.aggregate\", version = \"1.0.0\", profile = Streaming)]",
    needs_arguments: true,
    keys: &[
        "version",
        "profile",
        "owner",
        "deadline",
        "delivery",
        "on_exhausted",
        "allow_impure",
    ],
    elsewhere: &[
        ("window", ON_THE_TRIGGER),
        ("lateness", ON_THE_TRIGGER),
        ("key", ON_THE_TRIGGER),
        ("parallelism", ON_THE_TRIGGER),
        ("checkpoint", ON_THE_TRIGGER),
    ],
};

pub const SHAPE: &str = "a flow is a plain function, neither async nor generic: `fn name(flow: Start<Input>) -> Flow<Output>`";

#[derive(Default)]
pub struct Declaration {
    pub id: String,
    pub version: String,
    /// The word and where it is written; `None` after a mistake.
    pub profile: Option<(&'static str, TokenStream)>,
    pub owner: Option<String>,
    pub deadline: i64,
    pub delivery: Option<&'static str>,
    pub on_exhausted: &'static str,
    pub allows_impure: bool,
}

impl Declaration {
    pub fn is_streaming(&self) -> Option<bool> {
        self.profile.as_ref().map(|(word, _)| *word == "Streaming")
    }
}

pub fn declaration(written: &Written, errors: &mut Errors) -> Declaration {
    let mut args = Args::parse(&GRAMMAR, &written.name, written.args.clone(), errors);
    let (id, version) = args.identity();
    args.require("profile", "Streaming`, `Durable` or `Ephemeral");
    let profile = args.word("profile", &["Streaming", "Durable", "Ephemeral"]);
    Declaration {
        id,
        version,
        profile: profile.zip(args.value("profile").map(|value| value.to_token_stream())),
        owner: args.text("owner", Code::BadValue),
        deadline: args
            .parsed("deadline", Code::BadValue, parse_length)
            .unwrap_or(micros(DEFAULT_DEADLINE)),
        delivery: args.word(
            "delivery",
            &[
                "ExactlyOnce",
                "EffectivelyOnce",
                "AtLeastOnce",
                "BestEffort",
            ],
        ),
        on_exhausted: args
            .word("on_exhausted", &["Wait", "Park"])
            .unwrap_or("Wait"),
        allows_impure: args.allows_impure(),
    }
}

/// The `I` and `O` of `fn(Start<I>) -> Flow<O>`.
#[derive(Clone)]
pub struct Types {
    pub input: Type,
    pub output: Type,
}

pub fn types(function: &ItemFn) -> syn::Result<Types> {
    let signature = &function.sig;
    let misshapen = |guilty: &dyn ToTokens| mistake(Code::FlowShape, guilty, SHAPE);
    if let Some(asyncness) = &signature.asyncness {
        return Err(misshapen(asyncness));
    }
    let (Some(FnArg::Typed(parameter)), 1, 0) = (
        signature.inputs.first(),
        signature.inputs.len(),
        signature.generics.params.len(),
    ) else {
        return Err(misshapen(&signature.ident));
    };
    let input = inside(&parameter.ty, "Start").ok_or_else(|| misshapen(&parameter.ty))?;
    let ReturnType::Type(_, returned) = &signature.output else {
        return Err(misshapen(&signature.ident));
    };
    let output = inside(returned, "Flow").ok_or_else(|| misshapen(returned))?;
    Ok(Types {
        input: input.clone(),
        output: output.clone(),
    })
}
