//! Parses an item without its function bodies, which are often half-typed.
//!
//! Bodies are passed on as the tokens that they came as. The compiler then reports their syntax
//! once, the rest of the item still expands, and an editor can complete inside them.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::{Block, Expr, ImplItem, Item, Stmt, token};

pub fn item(tokens: TokenStream) -> syn::Result<Item> {
    let tokens = flattened(tokens);
    let mut bodies = Vec::new();
    let Ok(mut item) = syn::parse2(without_bodies(tokens.clone(), true, &mut bodies)) else {
        return syn::parse2(tokens);
    };
    let blocks: Vec<&mut Block> = match &mut item {
        Item::Fn(function) => vec![&mut function.block],
        Item::Impl(block) => block
            .items
            .iter_mut()
            .filter_map(|item| {
                if let ImplItem::Fn(method) = item {
                    Some(&mut method.block)
                } else {
                    None
                }
            })
            .collect(),
        _ => Vec::new(),
    };
    if blocks.len() != bodies.len() {
        return syn::parse2(tokens);
    }
    for (block, body) in blocks.into_iter().zip(bodies) {
        // Rebuilt braces would lose their two spans, so the old ones go inside new ones.
        block.brace_token = token::Brace::default();
        block.stmts = vec![Stmt::Expr(
            Expr::Verbatim(TokenTree::from(body).into()),
            None,
        )];
    }
    Ok(item)
}

/// Removes the invisible group around an item that a `macro_rules!` took as `$item`.
fn flattened(tokens: TokenStream) -> TokenStream {
    match &tokens.clone().into_iter().collect::<Vec<_>>()[..] {
        [TokenTree::Group(group)] if group.delimiter() == Delimiter::None => group.stream(),
        _ => tokens,
    }
}

/// Moves the first braces after each `fn` to `bodies`. With `descend`, it also looks inside an `impl`'s braces.
fn without_bodies(tokens: TokenStream, descend: bool, bodies: &mut Vec<Group>) -> TokenStream {
    let mut in_signature = false;
    let hollow = |token| match token {
        TokenTree::Group(group)
            if group.delimiter() == Delimiter::Brace && (in_signature || descend) =>
        {
            let inside = if std::mem::take(&mut in_signature) {
                bodies.push(group.clone());
                TokenStream::new()
            } else {
                without_bodies(group.stream(), false, bodies)
            };
            let mut braces = Group::new(Delimiter::Brace, inside);
            braces.set_span(group.span());
            braces.into()
        }
        other => {
            in_signature |= matches!(&other, TokenTree::Ident(word) if word == "fn");
            other
        }
    };
    tokens.into_iter().map(hollow).collect()
}
