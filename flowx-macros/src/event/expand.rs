//! Implements `Event` and `Published`.

use flowx_spec::TimePattern;
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{DeriveInput, parse_quote};

use super::parse::{Event, Marked, Partitioning};
use crate::support::{bare_expr, flowx, flowx_at, optional};

pub fn event(input: &DeriveInput, event: &Event<'_>) -> TokenStream {
    let flowx = flowx();
    let name = &input.ident;
    let mut generics = input.generics.clone();
    generics
        .make_where_clause()
        .predicates
        .push(parse_quote!(Self: ::core::marker::Send + ::core::marker::Sync + 'static));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let implement = |which: TokenStream, items: TokenStream| {
        quote! {
            #[automatically_derived]
            impl #parameters #flowx::#which for #name #arguments #bounds { #items }
        }
    };

    let connection = optional(event.connection.as_ref());
    let partitioning = event.partitioning.as_ref().map(partitioning);
    let time = event.time.is_some().then(|| {
        quote! {
            fn time(&self) -> ::core::option::Option<#flowx::EventTime> {
                ::core::option::Option::Some(#flowx::Event::event_time(self))
            }
        }
    });
    let published = event.published.as_ref().map(|(name, version)| {
        implement(
            quote!(Published),
            quote! {
                const NAME: &'static str = #name;
                const VERSION: &'static str = #version;
                const CONNECTION: ::core::option::Option<&'static str> = #connection;
                #partitioning
                #time
            },
        )
    });
    let timed = (event.time.is_some() || published.is_none())
        .then(|| implement(quote!(Event), event_items(event)));
    quote!(#published #timed)
}

/// A key of one field is that field, and one of several is their tuple, as for a trigger.
fn partitioning(Partitioning { key, count }: &Partitioning) -> TokenStream {
    let flowx = flowx();
    let fields = key.iter().map(bare_expr);
    quote! {
        const PARTITIONS: ::core::option::Option<u16> = ::core::option::Option::Some(#count);
        #[allow(unused_parens)]
        fn partition_key(&self) -> #flowx::__private::EventKey {
            #flowx::__private::event_key(&(#(&self.#fields),*))
        }
    }
}

fn event_items(event: &Event<'_>) -> TokenStream {
    let flowx = flowx();
    let read = |marked: &Marked<'_>| {
        let field = marked.field;
        let ty = marked.ty;
        let flowx = flowx_at(marked.ty.span());
        // `self` keeps the span of its signature, or it would not resolve in a `macro_rules!`.
        let value = quote!(&self.#field);
        quote_spanned!(ty.span()=> #flowx::__private::event_time::<#ty, _>(#value))
    };
    let time_field = event.time.as_ref().map_or("", |time| &time.serde_name);
    let [end_field, id_field] = [&event.end, &event.id]
        .map(|marked| optional(marked.as_ref().map(|marked| &marked.serde_name)));
    let unit = optional(event.unit);
    let zone = optional(event.zone.as_ref());
    let format = optional(event.format.as_ref().map(TimePattern::as_str));
    let time = event
        .time
        .as_ref()
        .map_or(quote!(::core::default::Default::default()), read);
    let end = event
        .end
        .as_ref()
        .map_or(quote!(::core::option::Option::None), read);
    let write_id = event.id.as_ref().map(|Marked { field, ty, .. }| {
        let flowx = flowx_at(ty.span());
        let arguments = quote!(&self.#field, __id);
        let write =
            quote_spanned!(ty.span()=> #flowx::__private::write_event_id::<#ty>(#arguments));
        quote!(fn write_id(&self, __id: &mut ::std::vec::Vec<u8>) { #write })
    });
    quote! {
        const TIME_FIELD: &'static str = #time_field;
        const TIME_UNIT: ::core::option::Option<&'static str> = #unit;
        const TIME_ZONE: ::core::option::Option<&'static str> = #zone;
        const TIME_FORMAT: ::core::option::Option<&'static str> = #format;
        const END_FIELD: ::core::option::Option<&'static str> = #end_field;
        const ID_FIELD: ::core::option::Option<&'static str> = #id_field;

        #[inline]
        fn event_time(&self) -> #flowx::EventTime { #time }

        #[inline]
        fn event_end(&self) -> ::core::option::Option<#flowx::EventTime> { #end }

        #write_id
    }
}
