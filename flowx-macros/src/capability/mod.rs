//! `#[capability]`.

mod conditional;
mod expand;
mod parse;
mod validate;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::Item;

use crate::diagnostic::{Code, Errors, mistake};
use crate::hollow;

pub fn attribute(args: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let block = match hollow::item(item.clone()) {
        Ok(Item::Impl(block)) if block.trait_.is_none() && block.generics.params.is_empty() => {
            block
        }
        // Broken syntax is the compiler's to report, and passing it on keeps completion working.
        Err(_) => return item,
        Ok(other) => {
            let message = "`#[capability]` goes on a plain `impl` block, with no trait and no generics, that holds its methods";
            errors.push(mistake(Code::CapabilityShape, quote!(capability), message));
            let meant = match other {
                Item::Struct(meant) => Some((meant.ident.to_token_stream(), meant.generics)),
                Item::Impl(meant) => Some((meant.self_ty.to_token_stream(), meant.generics)),
                _ => None,
            };
            let stub = meant
                .filter(|(_, generics)| generics.params.is_empty())
                .map(|(name, _)| expand::of_any_kind(&name, &errors));
            return quote!(#errors #item #stub);
        }
    };
    if let Some(both) = conditional::split(&args, &block) {
        return both;
    }
    let declaration = parse::declaration(args, &mut errors);
    let in_attribute = errors.count();
    let kind = errors.keep(parse::kind(&block));
    kind.iter()
        .for_each(|kind| validate::signatures(kind, &mut errors));
    let expanded = match kind.filter(|_| errors.count() == in_attribute) {
        Some(kind) => {
            validate::effects(&block, &declaration, &kind, &mut errors);
            expand::capability(&block.self_ty, &declaration, &kind, errors.count() > 0)
        }
        None => expand::of_any_kind(&block.self_ty.to_token_stream(), &errors),
    };
    // A step takes `&String` or `&Vec<T>`, as it finds its input by the exact type.
    quote!(#errors #[allow(clippy::ptr_arg)] #item #expanded)
}
