//! Expands one trigger into the registration that a host runs.

use std::collections::BTreeMap;

use flowx_spec::{TriggerSpec, Value};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, Ident, Type};

use super::trigger::{Input, Trigger};
use super::trigger_value;
use super::validate::StreamInput;
use crate::support::{bare_expr, data_type, flowx, flowx_at, gate};

/// What a stream flow asks of its records and key, each asked once. A fold checks its own accumulator.
pub fn checks(stream: &StreamInput) -> TokenStream {
    let timed = stream.of.iter().map(|of| {
        let flowx = flowx_at(of.span());
        let record = record(stream, of);
        quote_spanned!(of.span()=> <#record as #flowx::Event>::TIME_FIELD)
    });
    let stored = stream
        .of
        .iter()
        .filter(|_| !stream.kind.is_fold())
        .map(data_type);
    let key = stream.key.iter().map(|key| {
        let flowx = flowx_at(key.span());
        quote_spanned!(key.span()=> <#key as #flowx::__private::KeyType>::CHECKED)
    });
    quote!((#(#timed,)* #(#stored,)* #(#key)*))
}

pub fn checked_fold(fold: &Type) -> Type {
    let flowx = flowx_at(fold.span());
    Type::Verbatim(quote_spanned!(fold.span()=> <#fold as #flowx::__private::IsFold>::Itself))
}

fn record(stream: &StreamInput, of: &Type) -> TokenStream {
    let flowx = flowx_at(of.span());
    let fold = checked_fold(of);
    if stream.kind.is_fold() {
        quote_spanned!(of.span()=> <#fold as #flowx::fold::Fold>::Record)
    } else {
        quote!(#of)
    }
}

/// `whole` is the type of the flow's input.
pub fn registration(trigger: &Trigger, stream: &StreamInput, whole: &Type) -> TokenStream {
    let gate = gate(whole, whole.span());
    let flowx = flowx_at(whole.span());
    let inlets = trigger.inputs.iter().zip(&stream.of).map(|(input, of)| {
        let record = record(stream, of);
        let intake = intake(input, whole, &record);
        let key = key(input, stream, &gate, &record);
        let zone = input.zone_from.as_ref().map(|field| zone(field, &record));
        quote_spanned!(whole.span()=> #flowx::__private::Inlet::new(#intake, #key) #zone)
    });
    let declared = declared(&trigger.spec);
    let matcher = trigger.checked.join.map(|_| matcher(trigger, stream));
    quote_spanned!(whole.span()=> #gate::register(#declared, (#(#inlets,)* #matcher)))
}

/// The expansion builds the same spec again, so a new key needs nothing here.
fn declared(spec: &TriggerSpec) -> TokenStream {
    let flowx = flowx();
    let inputs = spec.inputs.iter().flatten().map(|input| {
        let name = &input.name;
        let source = &input.source;
        let keys = with_keys(&input.keys);
        quote!(.with_input(#flowx::__private::InputSpec::new(#name, #source) #keys))
    });
    let source = &spec.source;
    let keys = with_keys(&spec.keys);
    quote!(#flowx::__private::validated(#flowx::__private::TriggerSpec::new(#source) #keys #(#inputs)*))
}

fn with_keys(keys: &BTreeMap<String, Value>) -> TokenStream {
    let calls = keys.iter().map(|(key, value)| {
        let value = trigger_value::expand(value);
        quote!(.with(#key, #value))
    });
    calls.collect()
}

fn matcher(trigger: &Trigger, stream: &StreamInput) -> TokenStream {
    let span = trigger.inputs[1]
        .on
        .as_ref()
        .map_or(stream.of[1].span(), Spanned::span);
    let flowx = flowx_at(span);
    let record = Ident::new("__record", span);
    let sides = trigger.inputs.iter().zip(&stream.of).map(|(input, of)| {
        let field = input.on.as_ref().map(bare_expr).map_or(quote!(()), |field| quote_spanned!(field.span()=> #record.#field));
        quote_spanned!(span=> #flowx::__private::JoinKey::<#of, _>(|#record| #flowx::__private::On(&#field).join_key()))
    });
    quote_spanned!(span=> {
        #[allow(unused_imports)]
        use #flowx::__private::NeverNull as _;
        #flowx::__private::Matcher::new(#(#sides),*)
    })
}

/// Each call lies wholly in the span of what the user wrote for it, or its error would point at `#[flow]`.
fn intake(input: &Input, whole: &Type, record: &TokenStream) -> TokenStream {
    let span = input.stages.first().map_or(record.span(), Spanned::span);
    let flowx = flowx_at(span);
    let gate = gate(whole, span);
    let standard = quote_spanned!(span=> #flowx::__private::Standard);
    let decoder = input
        .decoder
        .as_ref()
        .map_or(standard, ToTokens::to_token_stream);
    let (Some((first, rest)), Some(last)) = (input.stages.split_first(), input.stages.last())
    else {
        return quote_spanned!(span=> #gate::decoded_by::<#record, #decoder>());
    };
    let mut intake = quote_spanned!(span=> #gate::through::<#first, #decoder>());
    for stage in rest {
        intake = quote_spanned!(stage.span()=> (#intake).then::<#stage>());
    }
    quote_spanned!(last.span()=> (#intake).giving::<#record>())
}

fn key(
    input: &Input,
    stream: &StreamInput,
    gate: &TokenStream,
    record_type: &TokenStream,
) -> TokenStream {
    let (Some(written), Some(key)) = (&input.key, &stream.key) else {
        return quote!(|_, __slot| *__slot = ::core::option::Option::Some(()));
    };
    let span = written.span();
    let fields = trigger_value::fields(written);
    let record = Ident::new("__record", span);
    let slot = Ident::new("__slot", span);
    let borrowed = fields.iter().map(|field| {
        // A field that a `macro_rules!` passed as an expression cannot follow a dot until it is unwrapped.
        let field = bare_expr(field);
        quote_spanned!(field.span()=> &#record.#field)
    });
    let fields = if fields.len() == 1 {
        quote!(#(#borrowed)*)
    } else {
        quote_spanned!(span=> (#(#borrowed),*))
    };
    quote_spanned!(span=> |#record: &#record_type, #slot| #gate::fill_key::<#key, _>(#slot, #fields))
}

fn zone(field: &Expr, record_type: &TokenStream) -> TokenStream {
    let record = Ident::new("__record", field.span());
    quote_spanned!(field.span()=> .with_zone(|#record: &#record_type| ::core::convert::AsRef::<str>::as_ref(&#record.#field)))
}
