//! Small pieces of syntax that every macro needs.

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{GenericArgument, Ident, PathArguments, Type};

/// The path of `flowx`, under whatever name the user's manifest gives it.
pub fn flowx() -> TokenStream {
    flowx_at(Span::call_site())
}

/// The same, placed so that an error in what follows it points at the user's token.
pub fn flowx_at(span: Span) -> TokenStream {
    let name = match crate_name("flowx") {
        Ok(FoundCrate::Name(name)) => name,
        _ => "flowx".into(),
    };
    let name = Ident::new(&name, span);
    quote_spanned!(span=> ::#name)
}

pub fn optional(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or(quote!(::core::option::Option::None), |value| quote!(::core::option::Option::Some(#value)))
}

/// A type without the invisible group that a `macro_rules!` puts around it.
pub fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        _ => ty,
    }
}

/// The last name in a type's path, and its type arguments: `("Vec", [T])`.
pub fn outer(ty: &Type) -> Option<(String, Vec<&Type>)> {
    let Type::Path(path) = bare(ty) else { return None };
    let last = path.path.segments.last()?;
    let arguments = match &last.arguments {
        PathArguments::AngleBracketed(list) => list.args.iter().collect(),
        _ => Vec::new(),
    };
    let types = arguments
        .into_iter()
        .filter_map(|argument| if let GenericArgument::Type(ty) = argument { Some(ty) } else { None });
    Some((last.ident.to_string(), types.collect()))
}

/// The `T` of `name<T, …>`.
pub fn inside<'a>(ty: &'a Type, name: &str) -> Option<&'a Type> {
    outer(ty).filter(|(found, _)| found == name)?.1.first().copied()
}

/// The `T` of `&T`, or of `&mut T` if `mutable`.
pub fn referent(ty: &Type, mutable: bool) -> Option<&Type> {
    match bare(ty) {
        Type::Reference(reference) if reference.mutability.is_some() == mutable => Some(&reference.elem),
        _ => None,
    }
}
