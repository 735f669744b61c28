//! Turns the function into a unit struct that carries its plan and registrations.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{FnArg, Ident, ItemFn, Type, Visibility, parse_quote};

use super::parse::{Declaration, Types};
use super::trigger::Trigger;
use super::validate::StreamInput;
use crate::support::{flowx, flowx_at, optional};

/// With `stub`, the flow fits wherever it is used, and its body is left out of the checks that a mistake would upset.
pub fn flow(
    mut function: ItemFn,
    declaration: &Declaration,
    types: Option<&Types>,
    stream: Option<(&StreamInput, &[Trigger])>,
    stub: bool,
) -> TokenStream {
    let (flowx, name, id) = (flowx(), function.sig.ident.clone(), &declaration.id);
    let visibility = std::mem::replace(&mut function.vis, Visibility::Inherited);
    let (docs, others) =
        function.attrs.drain(..).partition::<Vec<_>, _>(|attribute| attribute.path().is_ident("doc"));
    function.attrs = others;
    let (input, output) = types.map_or((quote!(()), quote!(())), |types| {
        (types.input.to_token_stream(), types.output.to_token_stream())
    });

    let (plan, registrations) = match types.filter(|_| !stub) {
        Some(types) => {
            let registrations = stream.iter().flat_map(|(input, triggers)| {
                triggers.iter().map(|trigger| registration(trigger, input, &types.input))
            });
            (plan(function, declaration, types), quote!(::std::vec![#(#registrations),*]))
        }
        None => (quote!(::core::unreachable!()), quote!(::core::unreachable!())),
    };
    let streaming = declaration.is_streaming().filter(|_| !stub);
    let stream_flow = (streaming != Some(false)).then(|| quote!(impl #flowx::StreamFlow for #name {}));
    let callable = (streaming != Some(true)).then(|| quote!(impl #flowx::CallableFlow for #name {}));
    quote! {
        #(#docs)*
        #[allow(non_camel_case_types)]
        #[derive(Debug, Clone, Copy)]
        #visibility struct #name;

        impl #flowx::FlowDefinition for #name {
            type Input = #input;
            type Output = #output;
            const ID: &'static str = #id;

            fn plan() -> #flowx::__private::Plan { #plan }

            fn registrations() -> ::std::vec::Vec<::std::sync::Arc<#flowx::__private::Registration>> { #registrations }
        }
        #stream_flow
        #callable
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
        let start = &parameter.ty;
        *parameter.ty =
            parse_quote!(<#start as #flowx::__private::OpenedBy<#flowx::__private::ByWindow>>::Builder);
    }
    // Under its own name the function would hide the struct from a body that names it.
    function.sig.ident = Ident::new("__flowx_declare", Span::call_site());
    let stored = |ty: &Type| {
        let flowx = flowx_at(ty.span());
        quote_spanned!(ty.span()=> <#ty as #flowx::Data>::data_type())
    };
    let (input, output) = (stored(&types.input), stored(&types.output));
    let (owner, deadline, on_exhausted) =
        (optional(owner.as_ref()), duration(*deadline), variant(on_exhausted));
    let delivery = optional(delivery.map(variant).map(|delivery| quote!(#flowx::Delivery::#delivery)));
    quote! {
        #function
        let info = #flowx::__private::FlowInfo {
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
        #flowx::__private::Plan::new(info, __flowx_declare(::core::default::Default::default()))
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

    let of = &stream.of;
    let record = if stream.is_fold {
        quote_spanned!(of.span()=> <#of as #flowx::fold::Fold>::Record)
    } else {
        quote!(#of)
    };
    let (intake, key) = (intake(trigger, &record), key(trigger, stream, &record));
    quote!(#flowx::__private::Registration::new::<#input>(#declared, #intake, #key))
}

fn intake(trigger: &Trigger, record: &TokenStream) -> TokenStream {
    let flowx = flowx();
    let decoder =
        trigger.decoder.as_ref().map_or(quote!(#flowx::__private::Standard), ToTokens::to_token_stream);
    let (Some(first), Some(last)) = (trigger.stages.first(), trigger.stages.last()) else {
        return quote!(#flowx::__private::Intake::<#record>::decoded_by::<#decoder>());
    };
    let stages = trigger.stages.iter().map(|stage| quote_spanned!(stage.span()=> .then::<#stage>()));
    let giving = quote_spanned!(last.span()=> .giving());
    quote!(#flowx::__private::Intake::<<#first as #flowx::Stage>::Input>::decoded_by::<#decoder>() #(#stages)* #giving)
}

fn key(trigger: &Trigger, stream: &StreamInput, record_type: &TokenStream) -> TokenStream {
    let (Some((written, fields)), Some(key)) = (&trigger.key, &stream.key) else {
        return quote!(|_, slot| *slot = ::core::option::Option::Some(()));
    };
    let (flowx, span) = (flowx_at(written.span()), written.span());
    let (record, slot) = (Ident::new("record", span), Ident::new("slot", span));
    let borrowed = fields.iter().map(|field| quote_spanned!(field.span()=> &#record.#field));
    let fields =
        if fields.len() == 1 { quote!(#(#borrowed)*) } else { quote_spanned!(span=> (#(#borrowed),*)) };
    quote_spanned!(span=> |#record: &#record_type, #slot| <#key as #flowx::__private::KeyFrom<_>>::fill(#slot, #fields))
}
