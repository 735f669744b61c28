//! Turns the function into a unit struct that carries its plan and registrations.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{FnArg, Ident, ItemFn, Type, Visibility, parse_quote_spanned};

use super::parse::{Declaration, Types};
use super::registration::{checked_fold, checks, registration};
use super::trigger::Trigger;
use super::validate::StreamInput;
use crate::diagnostic::Errors;
use crate::support::{
    data_type, duration, first_argument, flowx, gate, gate_import, located_at, optional, variant,
};

pub fn flow(
    mut function: ItemFn,
    declaration: &Declaration,
    types: &Types,
    stream: Option<(&StreamInput, &[Trigger])>,
) -> TokenStream {
    let flowx = flowx();
    let name = function.sig.ident.clone();
    let import = gate_import();
    let unit = unit_struct(&mut function);
    let mut types = types.clone();
    if let Some((input, _)) = stream.filter(|(input, _)| input.kind.is_fold()) {
        let written = match function.sig.inputs.first_mut() {
            Some(FnArg::Typed(parameter)) => first_argument(&mut parameter.ty),
            _ => None,
        };
        for fold in written
            .into_iter()
            .chain([&mut types.input])
            .filter_map(first_argument)
        {
            *fold = checked_fold(fold);
        }
        types.input = Type::Verbatim(located_at(
            types.input.to_token_stream(),
            input.of[0].span(),
        ));
    }
    let (checks, kind) = match stream {
        Some((input, _)) => (checks(input), quote!(StreamFlow)),
        None => (data_type(&types.input), quote!(CallableFlow)),
    };
    let registrations = stream.iter().flat_map(|(input, triggers)| {
        triggers
            .iter()
            .map(|trigger| registration(trigger, input, &types.input))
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
pub fn stub(
    mut function: ItemFn,
    types: Option<&Types>,
    sound: bool,
    errors: &Errors,
) -> TokenStream {
    let flowx = flowx();
    let name = function.sig.ident.clone();
    let unit = unit_struct(&mut function);
    let types = match types.filter(|_| sound) {
        Some(types) => [&types.input, &types.output].map(ToTokens::to_token_stream),
        None => [(); 2].map(|()| errors.unknown_type().unwrap_or_default()),
    };
    let only_in_the_editor = (!sound).then(|| quote!(#[cfg(rust_analyzer)]));
    let never = quote!(::core::unreachable!());
    let definition = definition(
        &name,
        "",
        types,
        quote!(#only_in_the_editor #function #never),
        never,
    );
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
    let name = std::mem::replace(
        &mut function.sig.ident,
        Ident::new("__flowx_declare", Span::call_site()),
    );
    let visibility = std::mem::replace(&mut function.vis, Visibility::Inherited);
    let docs: Vec<_> = function
        .attrs
        .extract_if(.., |attribute| attribute.path().is_ident("doc"))
        .collect();
    let allowed = function
        .attrs
        .iter()
        .filter(|attribute| attribute.path().is_ident("allow"));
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
    let flowx = flowx();
    let input = quote_spanned!(input.span()=> type Input = #input;);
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

fn plan(mut function: ItemFn, declaration: &Declaration, types: &Types) -> TokenStream {
    let flowx = flowx();
    let Declaration {
        id,
        version,
        owner,
        deadline,
        delivery,
        on_exhausted,
        ..
    } = declaration;
    let profile = variant(
        declaration
            .profile
            .as_ref()
            .map_or("Streaming", |(word, _)| word),
    );
    if let (Some(FnArg::Typed(parameter)), Some(true)) =
        (function.sig.inputs.first_mut(), declaration.is_streaming())
    {
        let start = &parameter.ty;
        let span = types.input.span();
        *parameter.ty = parse_quote_spanned!(span=> <#start as #flowx::__private::OpenedBy<#flowx::__private::ByWindow>>::Builder);
    }
    let declared =
        quote_spanned!(types.input.span()=> __flowx_declare(::core::default::Default::default()));
    let [input, output] = [&types.input, &types.output].map(|ty| {
        let gate = gate(ty, ty.span());
        quote_spanned!(ty.span()=> #gate::data_type())
    });
    let owner = optional(owner.as_ref().map(|owner| quote!(#owner.into())));
    let deadline = duration(*deadline);
    let on_exhausted = variant(on_exhausted);
    let delivery = optional(
        delivery
            .map(variant)
            .map(|delivery| quote!(#flowx::Delivery::#delivery)),
    );
    quote! {
        #function
        let __info = #flowx::__private::FlowInfo {
            id: #id.into(),
            version: #version.into(),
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
