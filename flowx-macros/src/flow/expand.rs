//! Turns the function into a unit struct that carries its plan and registrations.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{FnArg, Ident, ItemFn, Type, Visibility, parse_quote_spanned};

use super::parse::{Declaration, Types};
use super::trigger::Trigger;
use super::validate::StreamInput;
use crate::diagnostic::Errors;
use crate::support::{
    bare_expr, data_type, first_argument, flowx, flowx_at, gate, gate_import, located_at, optional,
};

pub fn flow(
    mut function: ItemFn,
    declaration: &Declaration,
    types: &Types,
    stream: Option<(&StreamInput, &[Trigger])>,
) -> TokenStream {
    let (flowx, name, import) = (flowx(), function.sig.ident.clone(), gate_import());
    let unit = unit_struct(&mut function);
    let mut types = types.clone();
    if let Some((input, _)) = stream.filter(|(input, _)| input.is_fold) {
        let written = match function.sig.inputs.first_mut() {
            Some(FnArg::Typed(parameter)) => first_argument(&mut parameter.ty),
            _ => None,
        };
        for fold in written.into_iter().chain([&mut types.input]).filter_map(first_argument) {
            *fold = checked_fold(fold);
        }
        types.input = Type::Verbatim(located_at(types.input.to_token_stream(), input.of.span()));
    }
    let (checks, kind) = match stream {
        Some((input, _)) => (checks(input), quote!(StreamFlow)),
        None => (data_type(&types.input), quote!(CallableFlow)),
    };
    let registrations = stream.iter().flat_map(|(input, triggers)| {
        triggers.iter().map(|trigger| registration(trigger, input, &types.input))
    });
    let plan = plan(function, declaration, &types);
    let definition = definition(
        &name,
        &declaration.id,
        [&types.input, &types.output].map(ToTokens::to_token_stream),
        quote!(#import let _ = #checks; #plan),
        quote!(#import ::std::vec![#(#registrations),*]),
    );
    quote!(#unit #definition impl #flowx::#kind for #name {})
}

/// Stands in for a flow with a mistake, and fits wherever it is used.
///
/// The body stays, for completion. Unless it is `sound`, checking it would report the mistake again,
/// so only the editor sees it.
pub fn stub(mut function: ItemFn, types: Option<&Types>, sound: bool, errors: &Errors) -> TokenStream {
    let (flowx, name) = (flowx(), function.sig.ident.clone());
    let unit = unit_struct(&mut function);
    let types = match types.filter(|_| sound) {
        Some(types) => [&types.input, &types.output].map(ToTokens::to_token_stream),
        None => [(); 2].map(|()| errors.unknown_type().unwrap_or_default()),
    };
    let only_in_the_editor = (!sound).then(|| quote!(#[cfg(rust_analyzer)]));
    let never = quote!(::core::unreachable!());
    let definition = definition(&name, "", types, quote!(#only_in_the_editor #function #never), never);
    quote! {
        #unit
        #[allow(unexpected_cfgs, dead_code)]
        #definition
        impl #flowx::StreamFlow for #name {}
        impl #flowx::CallableFlow for #name {}
    }
}

/// Takes over the function's name, visibility and documentation.
fn unit_struct(function: &mut ItemFn) -> TokenStream {
    // Under its own name the function would hide the struct from a body that names it.
    let name = std::mem::replace(&mut function.sig.ident, Ident::new("__flowx_declare", Span::call_site()));
    let visibility = std::mem::replace(&mut function.vis, Visibility::Inherited);
    let docs: Vec<_> = function.attrs.extract_if(.., |attribute| attribute.path().is_ident("doc")).collect();
    let allowed = function.attrs.iter().filter(|attribute| attribute.path().is_ident("allow"));
    quote! {
        #(#docs)*
        #(#allowed)*
        #[allow(non_camel_case_types)]
        #[derive(Debug, Clone, Copy)]
        #visibility struct #name;
    }
}

fn definition(
    name: &Ident,
    id: &str,
    [input, output]: [TokenStream; 2],
    plan: TokenStream,
    registrations: TokenStream,
) -> TokenStream {
    let (flowx, input) = (flowx(), quote_spanned!(input.span()=> type Input = #input;));
    quote! {
        impl #flowx::FlowDefinition for #name {
            #input
            type Output = #output;
            const ID: &'static str = #id;

            fn plan() -> #flowx::__private::Plan { #plan }

            fn registrations() -> ::std::vec::Vec<::std::sync::Arc<#flowx::__private::Registration>> { #registrations }
        }
    }
}

/// What a stream flow asks of its record and key, each asked once. A fold checks its own accumulator.
fn checks(stream: &StreamInput) -> TokenStream {
    let (flowx, record) = (flowx_at(stream.of.span()), record(stream));
    let timed = quote_spanned!(stream.of.span()=> <#record as #flowx::Event>::TIME_FIELD);
    let stored = (!stream.is_fold).then(|| data_type(&stream.of)).into_iter();
    let key = stream.key.iter().map(|key| {
        let flowx = flowx_at(key.span());
        quote_spanned!(key.span()=> <#key as #flowx::__private::KeyType>::CHECKED)
    });
    quote!((#timed, #(#stored,)* #(#key)*))
}

fn checked_fold(fold: &Type) -> Type {
    let flowx = flowx_at(fold.span());
    Type::Verbatim(quote_spanned!(fold.span()=> <#fold as #flowx::__private::IsFold>::Itself))
}

fn record(stream: &StreamInput) -> TokenStream {
    let (of, flowx) = (&stream.of, flowx_at(stream.of.span()));
    let fold = checked_fold(of);
    if stream.is_fold {
        quote_spanned!(of.span()=> <#fold as #flowx::fold::Fold>::Record)
    } else {
        quote!(#of)
    }
}

fn variant(name: &str) -> Ident {
    Ident::new(name, Span::call_site())
}

fn duration(micros: i64) -> TokenStream {
    let micros = micros.unsigned_abs();
    quote!(::core::time::Duration::from_micros(#micros))
}

fn plan(mut function: ItemFn, declaration: &Declaration, types: &Types) -> TokenStream {
    let flowx = flowx();
    let Declaration { id, version, owner, deadline, delivery, on_exhausted, .. } = declaration;
    let profile = variant(declaration.profile.as_ref().map_or("Streaming", |(word, _)| word));
    if let (Some(FnArg::Typed(parameter)), Some(true)) =
        (function.sig.inputs.first_mut(), declaration.is_streaming())
    {
        let (start, span) = (&parameter.ty, types.input.span());
        *parameter.ty = parse_quote_spanned!(span=> <#start as #flowx::__private::OpenedBy<#flowx::__private::ByWindow>>::Builder);
    }
    let declared = quote_spanned!(types.input.span()=> __flowx_declare(::core::default::Default::default()));
    let [input, output] = [&types.input, &types.output].map(|ty| {
        let gate = gate(ty, ty.span());
        quote_spanned!(ty.span()=> #gate::data_type())
    });
    let (owner, deadline, on_exhausted) =
        (optional(owner.as_ref()), duration(*deadline), variant(on_exhausted));
    let delivery = optional(delivery.map(variant).map(|delivery| quote!(#flowx::Delivery::#delivery)));
    quote! {
        #function
        let __info = #flowx::__private::FlowInfo {
            id: #id,
            version: #version,
            profile: #flowx::__private::Profile::#profile,
            owner: #owner,
            deadline: #deadline,
            delivery: #delivery,
            on_exhausted: #flowx::__private::OnExhausted::#on_exhausted,
            input: #input,
            output: #output,
        };
        #flowx::__private::Plan::new(__info, #declared)
    }
}

fn registration(trigger: &Trigger, stream: &StreamInput, input: &Type) -> TokenStream {
    let flowx = flowx();
    let Trigger {
        source, name, watermark, max_record, time_from_entry_id, statics, start, parallelism, ..
    } = trigger;
    let [window, offset, zone, cut] = &trigger.shape;
    let [offset, zone, cut, renamed_from] =
        [offset, zone, cut, &trigger.renamed_from].map(|text| optional(text.as_ref()));
    let [idle, max_ahead, until] = [trigger.idle, trigger.max_ahead, trigger.until].map(optional);
    let (on_late, checkpoint) = (variant(trigger.on_late), duration(trigger.checkpoint));
    let key_fields = trigger
        .key
        .iter()
        .flat_map(|(_, fields)| fields)
        .map(|field| field.to_token_stream().to_string().replace(' ', ""));
    let declared = quote! {
        #flowx::__private::Trigger {
            source: #source,
            name: #name,
            renamed_from: #renamed_from,
            shape: #flowx::__private::ShapeOptions { window: #window, offset: #offset, zone: #zone, cut: #cut },
            key: &[#(#key_fields),*],
            watermark: #flowx::__private::WatermarkRule::#watermark,
            on_late: #flowx::__private::OnLate::#on_late,
            idle: #idle,
            max_ahead: #max_ahead,
            max_record: #max_record,
            time_from_entry_id: #time_from_entry_id,
            start: #flowx::__private::StartAt::#start,
            until: #until,
            statics: &[#(#statics),*],
            checkpoint: #checkpoint,
            parallelism: #parallelism,
        }
    };

    let (gate, record) = (gate(input, input.span()), record(stream));
    let (intake, key) = (intake(trigger, input, &record), key(trigger, stream, &gate, &record));
    quote_spanned!(input.span()=> #gate::register(#declared, #intake, #key))
}

/// Each call lies wholly in the span of what the user wrote for it, or its error would point at `#[flow]`.
fn intake(trigger: &Trigger, input: &Type, record: &TokenStream) -> TokenStream {
    let span = trigger.stages.first().map_or(record.span(), Spanned::span);
    let (flowx, gate) = (flowx_at(span), gate(input, span));
    let standard = quote_spanned!(span=> #flowx::__private::Standard);
    let decoder = trigger.decoder.as_ref().map_or(standard, ToTokens::to_token_stream);
    let (Some((first, rest)), Some(last)) = (trigger.stages.split_first(), trigger.stages.last()) else {
        return quote_spanned!(span=> #gate::decoded_by::<#record, #decoder>());
    };
    let mut intake = quote_spanned!(span=> #gate::through::<#first, #decoder>());
    for stage in rest {
        intake = quote_spanned!(stage.span()=> (#intake).then::<#stage>());
    }
    quote_spanned!(last.span()=> (#intake).giving::<#record>())
}

fn key(
    trigger: &Trigger,
    stream: &StreamInput,
    gate: &TokenStream,
    record_type: &TokenStream,
) -> TokenStream {
    let (Some((written, fields)), Some(key)) = (&trigger.key, &stream.key) else {
        return quote!(|_, __slot| *__slot = ::core::option::Option::Some(()));
    };
    let span = written.span();
    let (record, slot) = (Ident::new("__record", span), Ident::new("__slot", span));
    let borrowed = fields.iter().map(|field| {
        // A field that a `macro_rules!` passed as an expression cannot follow a dot until it is unwrapped.
        let field = bare_expr(field);
        quote_spanned!(field.span()=> &#record.#field)
    });
    let fields =
        if fields.len() == 1 { quote!(#(#borrowed)*) } else { quote_spanned!(span=> (#(#borrowed),*)) };
    quote_spanned!(span=> |#record: &#record_type, #slot| #gate::fill_key::<#key, _>(#slot, #fields))
}
