//! `#[derive(Event)]`.

mod expand;
mod parse;
mod serde_name;

use proc_macro2::TokenStream;
use quote::quote;

use crate::diagnostic::Errors;

pub fn derive(input: &syn::DeriveInput) -> TokenStream {
    let mut errors = Errors::default();
    let expanded = expand::event(input, &parse::event(input, &mut errors));
    quote!(#errors #expanded)
}
