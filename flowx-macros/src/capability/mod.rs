//! `#[capability]`.

mod expand;
mod parse;
mod validate;

use proc_macro2::TokenStream;
use quote::quote;
use syn::ItemImpl;

use crate::diagnostic::{Code, Errors};

pub fn attribute(args: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let block = match syn::parse2::<ItemImpl>(item.clone()) {
        Ok(block) if block.trait_.is_none() && block.generics.params.is_empty() => block,
        // Broken syntax is the compiler's to report, and passing it on keeps completion working.
        _ if syn::parse2::<syn::Item>(item.clone()).is_err() => return item,
        _ => {
            let message = "`#[capability]` goes on a plain `impl` block, with no trait and no generics, that holds its methods";
            errors.push(Code::CapabilityShape.at(quote!(capability), message));
            return quote!(#errors #item);
        }
    };
    let declaration = parse::declaration(args, &mut errors);
    let kind = errors.keep(parse::kind(&block));
    if let Some(kind) = &kind {
        validate::capability(&block, &declaration, kind, &mut errors);
    }
    let expanded = expand::capability(&block.self_ty, &declaration, kind.as_ref(), errors.count() > 0);
    quote!(#errors #block #expanded)
}
