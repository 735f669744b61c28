//! `#[flow]` and `#[stream_trigger]`. Whichever expands first consumes the others, so their order does not matter.

mod expand;
mod parse;
mod registration;
#[cfg(test)]
mod tests;
mod trigger;
pub mod trigger_value;
mod validate;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Item, ItemFn, Meta};

use crate::diagnostic::{Code, Errors, mistake};
use crate::hollow;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    Flow,
    Trigger,
}

/// One of our attributes on the function.
pub struct Written {
    kind: Attribute,
    name: TokenStream,
    args: TokenStream,
}

pub fn attribute(kind: Attribute, args: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let name = if kind == Attribute::Flow {
        quote!(flow)
    } else {
        quote!(stream_trigger)
    };
    let mut function: ItemFn = match hollow::item(item.clone()) {
        Ok(Item::Fn(function)) => function,
        // Broken syntax is the compiler's to report, and passing it on keeps completion working.
        Err(_) => return item,
        Ok(_) => {
            errors.push(not_a_flow(kind, &name));
            return quote!(#errors #item);
        }
    };

    let mut written = vec![Written { kind, name, args }];
    let mut imports = TokenStream::new();
    function.attrs.retain(|attribute| {
        let path = attribute.path();
        let kind = match path.segments.last() {
            Some(last) if last.ident == "flow" => Attribute::Flow,
            Some(last) if last.ident == "stream_trigger" => Attribute::Trigger,
            _ => return true,
        };
        let args = if let Meta::List(list) = &attribute.meta {
            list.tokens.clone()
        } else {
            TokenStream::new()
        };
        written.push(Written {
            kind,
            name: path.to_token_stream(),
            args,
        });
        // A consumed attribute never expands, so its import would count as unused.
        imports.extend(
            quote!(#[allow(unused_imports, clippy::single_component_path_imports)] use #path as _;),
        );
        false
    });

    let (flows, triggers): (Vec<_>, Vec<_>) = written
        .into_iter()
        .partition(|written| written.kind == Attribute::Flow);
    let Some((flow, repeated)) = flows.split_first() else {
        errors.push(not_a_flow(kind, &triggers[0].name));
        let Ok(types) = parse::types(&function) else {
            return quote!(#errors #imports #function);
        };
        let stub = expand::stub(function, Some(&types), true, &errors);
        return quote!(#errors #imports #stub);
    };
    for again in repeated {
        errors.push(mistake(
            Code::RepeatedKey,
            &again.name,
            "`#[flow]` is given twice; remove one",
        ));
    }
    let declaration = parse::declaration(flow, &mut errors);
    let triggers: Vec<_> = triggers
        .iter()
        .map(|written| trigger::parse(written, &mut errors))
        .collect();
    validate::purity(&function, &declaration, &mut errors);
    let in_attributes = errors.count();
    validate::builder_calls(&function, &mut errors);
    let types = errors.keep(parse::types(&function));
    let stream = validate::triggers(&declaration, &triggers, types.as_ref(), &mut errors);
    let triggers: Vec<_> = triggers.into_iter().flatten().collect();
    let expanded = match &types {
        Some(types) if errors.count() == 0 => expand::flow(
            function,
            &declaration,
            types,
            stream.as_ref().map(|stream| (stream, &triggers[..])),
        ),
        _ => expand::stub(
            function,
            types.as_ref(),
            errors.count() == in_attributes,
            &errors,
        ),
    };
    quote!(#errors #imports #expanded)
}

fn not_a_flow(kind: Attribute, name: &TokenStream) -> syn::Error {
    match kind {
        Attribute::Flow => mistake(Code::FlowShape, name, parse::SHAPE),
        Attribute::Trigger => mistake(
            Code::TriggerWithoutFlow,
            name,
            "a trigger starts a flow, and this is not one; put it on a function that has `#[flow(\"id\", version = \"1.0.0\", profile = Streaming)]`",
        ),
    }
}
