//! Expands one trigger into the registration that a host runs.

use flowx_spec::Correction;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, Ident, Type};

use super::input::{Input, Partitions};
use super::trigger::Trigger;
use super::validate::{Kind, StreamInput};
use crate::support::{bare_expr, data_type, duration, flowx, flowx_at, gate, optional, variant};

/// What a stream flow asks of its records and key, each asked once. A fold checks its own accumulator.
pub fn checks(stream: &StreamInput) -> TokenStream {
    let timed = stream.of.iter().map(|of| {
        let (flowx, record) = (flowx_at(of.span()), record(stream, of));
        quote_spanned!(of.span()=> <#record as #flowx::Event>::TIME_FIELD)
    });
    let stored = stream
        .of
        .iter()
        .filter(|_| stream.kind != Kind::Folded)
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
    let (flowx, fold) = (flowx_at(of.span()), checked_fold(of));
    if stream.kind == Kind::Folded {
        quote_spanned!(of.span()=> <#fold as #flowx::fold::Fold>::Record)
    } else {
        quote!(#of)
    }
}

/// `whole` is the type of the flow's input.
pub fn registration(trigger: &Trigger, stream: &StreamInput, whole: &Type) -> TokenStream {
    let (gate, flowx) = (gate(whole, whole.span()), flowx_at(whole.span()));
    let inlets = trigger.inputs.iter().zip(&stream.of).map(|(input, of)| {
        let record = record(stream, of);
        let (intake, key) = (
            intake(input, whole, &record),
            key(input, stream, &gate, &record),
        );
        quote_spanned!(whole.span()=> #flowx::__private::Inlet::new(#intake, #key))
    });
    let (declared, matcher) = (
        declared(trigger),
        trigger.join.map(|_| matcher(trigger, stream)),
    );
    quote_spanned!(whole.span()=> #gate::register(#declared, (#(#inlets,)* #matcher)))
}

fn declared(trigger: &Trigger) -> TokenStream {
    let flowx = flowx();
    let Trigger {
        name,
        empty,
        statics,
        start,
        parallelism,
        ..
    } = trigger;
    let [window, offset, zone, cut] = &trigger.shape;
    let [offset, zone, cut, renamed_from] =
        [offset, zone, cut, &trigger.renamed_from].map(|text| optional(text.as_ref()));
    let (on_late, checkpoint, until) = (
        variant(trigger.on_late),
        duration(trigger.checkpoint),
        optional(trigger.until),
    );
    let join = optional(trigger.join.map(|(before, after, max_matches)| {
        quote!(#flowx::__private::Join { before: #before, after: #after, max_matches: #max_matches })
    }));
    let inputs = trigger.inputs.iter().map(input_spec);
    quote! {
        #flowx::__private::Trigger {
            name: #name,
            renamed_from: #renamed_from,
            shape: #flowx::__private::ShapeOptions { window: #window, offset: #offset, zone: #zone, cut: #cut },
            on_late: #flowx::__private::OnLate::#on_late,
            empty: #empty,
            join: #join,
            start: #flowx::__private::StartAt::#start,
            until: #until,
            statics: &[#(#statics),*],
            checkpoint: #checkpoint,
            parallelism: #parallelism,
            inputs: ::std::vec![#(#inputs),*],
        }
    }
}

fn input_spec(input: &Input) -> TokenStream {
    let flowx = flowx();
    let Input {
        name,
        source,
        watermark,
        optional: is_optional,
        max_record,
        time_from_entry_id,
        ..
    } = input;
    let [idle, max_ahead, cadence] = [input.idle, input.max_ahead, input.cadence].map(optional);
    let payload = optional(input.payload.as_ref());
    let spelt = |field: &Expr| field.to_token_stream().to_string().replace(' ', "");
    let (key, on) = (
        input.key.iter().flat_map(|(_, fields)| fields).map(spelt),
        optional(input.on.as_ref().map(spelt)),
    );
    let partitions = match input.partitions {
        Partitions::Whole => quote!(Whole),
        Partitions::Any(count) => quote!(Any(#count)),
        Partitions::ByKey(count) => quote!(ByKey(#count)),
    };
    let Correction {
        offset,
        rate_ppm,
        epoch,
    } = input.clock;
    let limits = optional(input.limits.map(
        |(records, bytes)| quote!(#flowx::__private::Load { records: #records, bytes: #bytes }),
    ));
    quote! {
        #flowx::__private::InputSpec {
            name: #name,
            source: #source,
            partitions: #flowx::__private::Partitions::#partitions,
            key: &[#(#key),*],
            watermark: #flowx::__private::WatermarkRule::#watermark,
            idle: #idle,
            optional: #is_optional,
            max_ahead: #max_ahead,
            max_record: #max_record,
            time_from_entry_id: #time_from_entry_id,
            payload: #payload,
            clock: #flowx::__private::Correction { offset: #offset, rate_ppm: #rate_ppm, epoch: #epoch },
            cadence: #cadence,
            on: #on,
            limits: #limits,
        }
    }
}

fn matcher(trigger: &Trigger, stream: &StreamInput) -> TokenStream {
    let span = trigger.inputs[1]
        .on
        .as_ref()
        .map_or(stream.of[1].span(), Spanned::span);
    let (flowx, record) = (flowx_at(span), Ident::new("__record", span));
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
    let (flowx, gate) = (flowx_at(span), gate(whole, span));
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
    let (Some((written, fields)), Some(key)) = (&input.key, &stream.key) else {
        return quote!(|_, __slot| *__slot = ::core::option::Option::Some(()));
    };
    let span = written.span();
    let (record, slot) = (Ident::new("__record", span), Ident::new("__slot", span));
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
