//! `#[cfg]` on a capability's methods, which reaches an attribute macro unevaluated.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{ImplItem, ItemImpl};

use crate::support::flowx;

/// Writes the block with its first conditional method and without it, and lets the compiler keep one.
pub fn split(args: &TokenStream, block: &ItemImpl) -> Option<TokenStream> {
    let mut with = block.clone();
    let (index, condition) = with
        .items
        .iter_mut()
        .enumerate()
        .find_map(|(index, item)| {
            let ImplItem::Fn(method) = item else {
                return None;
            };
            let at = method
                .attrs
                .iter()
                .position(|attribute| attribute.path().is_ident("cfg"))?;
            Some((
                index,
                method
                    .attrs
                    .remove(at)
                    .meta
                    .require_list()
                    .ok()?
                    .tokens
                    .clone(),
            ))
        })?;
    let mut without = block.clone();
    without.items.remove(index);
    let flowx = flowx();
    Some(quote! {
        #[cfg(#condition)]
        #[#flowx::capability(#args)]
        #with

        #[cfg(not(#condition))]
        #[#flowx::capability(#args)]
        #without
    })
}
