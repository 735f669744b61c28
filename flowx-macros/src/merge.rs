//! `#[derive(Merge)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, parse_quote};

use crate::diagnostic::{Code, mistake};
use crate::support::{flowx, flowx_at};

pub fn derive(input: &DeriveInput) -> TokenStream {
    let flowx = flowx();
    let name = &input.ident;
    let body = match &input.data {
        Data::Struct(data) => {
            let merge = |(field, member): (&syn::Field, syn::Member)| {
                let ty = &field.ty;
                let flowx = flowx_at(field.ty.span());
                let arguments = quote!(&mut self.#member, __later.#member);
                quote_spanned!(ty.span()=> <#ty as #flowx::fold::Merge>::merge(#arguments);)
            };
            data.fields
                .iter()
                .zip(data.fields.members())
                .map(merge)
                .collect()
        }
        _ => mistake(
            Code::CapabilityShape,
            name,
            "only a struct can derive `Merge`; implement it by hand",
        )
        .to_compile_error(),
    };
    let mut generics = input.generics.clone();
    generics
        .type_params_mut()
        .for_each(|parameter| parameter.bounds.push(parse_quote!(#flowx::fold::Merge)));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    quote! {
        #[automatically_derived]
        impl #parameters #flowx::fold::Merge for #name #arguments #bounds {
            fn merge(&mut self, __later: Self) { #body }
        }
    }
}
