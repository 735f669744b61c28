//! Small pieces of syntax that every macro needs.

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, GenericArgument, Ident, PathArguments, Type};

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

/// A type that other declarations check, behind the gate that keeps its mistake from being reported again.
pub fn gate(ty: &Type, span: Span) -> TokenStream {
    let flowx = flowx_at(span);
    quote_spanned!(span=> #flowx::__private::Gate::<#ty>)
}

/// What a block that uses [`gate`] begins with.
pub fn gate_import() -> TokenStream {
    let flowx = flowx();
    quote!(#[allow(unused_imports)] use #flowx::__private::Shut as _;)
}

/// Checks that the journal can store a type, and describes it.
pub fn data_type(ty: &Type) -> TokenStream {
    let flowx = flowx_at(ty.span());
    quote_spanned!(ty.span()=> <#ty as #flowx::Data>::data_type())
}

/// Moves the outermost tokens to `span`, so that an error about the whole points there.
pub fn located_at(tokens: TokenStream, span: Span) -> TokenStream {
    let relocate = |mut token: TokenTree| {
        token.set_span(token.span().located_at(span));
        token
    };
    tokens.into_iter().map(relocate).collect()
}

pub fn optional(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or(
        quote!(::core::option::Option::None),
        |value| quote!(::core::option::Option::Some(#value)),
    )
}

/// A type without the invisible group that a `macro_rules!` puts around it.
pub fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        _ => ty,
    }
}

/// The same for an expression.
pub fn bare_expr(value: &Expr) -> &Expr {
    match value {
        Expr::Group(group) => bare_expr(&group.expr),
        _ => value,
    }
}

/// The last name in a type's path, and its type arguments: `("Vec", [T])`.
pub fn outer(ty: &Type) -> Option<(String, Vec<&Type>)> {
    let Type::Path(path) = bare(ty) else {
        return None;
    };
    let last = path.path.segments.last()?;
    let arguments = match &last.arguments {
        PathArguments::AngleBracketed(list) => list.args.iter().collect(),
        _ => Vec::new(),
    };
    let types = arguments.into_iter().filter_map(|argument| {
        if let GenericArgument::Type(ty) = argument {
            Some(ty)
        } else {
            None
        }
    });
    Some((last.ident.to_string(), types.collect()))
}

/// The `T` of `name<T, …>`.
pub fn inside<'a>(ty: &'a Type, name: &str) -> Option<&'a Type> {
    outer(ty)
        .filter(|(found, _)| found == name)?
        .1
        .first()
        .copied()
}

/// The first type argument of a type's path, to change it.
pub fn first_argument(ty: &mut Type) -> Option<&mut Type> {
    let path = match ty {
        Type::Group(group) => return first_argument(&mut group.elem),
        Type::Path(path) => &mut path.path,
        _ => return None,
    };
    let PathArguments::AngleBracketed(list) = &mut path.segments.last_mut()?.arguments else {
        return None;
    };
    list.args.iter_mut().find_map(|argument| {
        if let GenericArgument::Type(ty) = argument {
            Some(ty)
        } else {
            None
        }
    })
}

/// The `T` of `&T`, or of `&mut T` if `mutable`.
pub fn referent(ty: &Type, mutable: bool) -> Option<&Type> {
    match bare(ty) {
        Type::Reference(reference) if reference.mutability.is_some() == mutable => {
            Some(&reference.elem)
        }
        _ => None,
    }
}

pub fn variant(name: &str) -> Ident {
    Ident::new(name, Span::call_site())
}

pub fn duration(micros: i64) -> TokenStream {
    let micros = micros.unsigned_abs();
    quote!(::core::time::Duration::from_micros(#micros))
}
