//! The values of a trigger's keys: from Rust's syntax to a [`Value`], and from that to the expansion.

use flowx_spec::{Form, Value};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Expr, ExprLit, Lit};

use crate::args::string;
use crate::support::{bare_expr, flowx};

/// A value that is not written as its key's form asks becomes [`Value::Other`], which validation refuses.
pub fn read(form: Form, written: &Expr) -> Value {
    let value = match form {
        Form::Text => string(written).map(Value::Text),
        Form::Word => {
            Some(integer(written).map_or_else(|| Value::Text(word(written)), Value::Number))
        }
        Form::Number => integer(written).map(Value::Number),
        Form::Flag => flag(written).map(Value::Flag),
        Form::Field => field(written).map(Value::Text),
        Form::Fields => each(&fields(written), field),
        Form::Names => items(written).and_then(|items| each(&items, string)),
        Form::Capabilities => items(written).and_then(|items| each(&items, path)),
        Form::Decoder => path(written).map(Value::Text),
    };
    value.unwrap_or(Value::Other)
}

/// An expression that makes the same value.
pub fn expand(value: &Value) -> TokenStream {
    let flowx = flowx();
    match value {
        Value::Flag(flag) => quote!(#flag),
        Value::Number(number) => quote!(#number),
        Value::Text(text) => quote!(#text),
        Value::List(texts) => quote!([#(#texts),*]),
        Value::Other => quote!(#flowx::__private::Value::Other),
    }
}

/// The items of `[a, b]`.
pub fn items(written: &Expr) -> Option<Vec<Expr>> {
    let Expr::Array(array) = bare_expr(written) else {
        return None;
    };
    Some(array.elems.iter().map(bare_expr).cloned().collect())
}

/// The fields of `a`, `(a)` or `(a, b)`.
pub fn fields(written: &Expr) -> Vec<Expr> {
    match bare_expr(written) {
        Expr::Tuple(tuple) => tuple.elems.iter().cloned().collect(),
        Expr::Paren(one) => vec![(*one.expr).clone()],
        one => vec![one.clone()],
    }
}

fn each(items: &[Expr], read: fn(&Expr) -> Option<String>) -> Option<Value> {
    items
        .iter()
        .map(read)
        .collect::<Option<_>>()
        .map(Value::List)
}

fn spelt(written: &Expr) -> String {
    written.to_token_stream().to_string().replace(' ', "")
}

fn integer(written: &Expr) -> Option<u64> {
    match bare_expr(written) {
        Expr::Lit(ExprLit {
            lit: Lit::Int(number),
            ..
        }) => number.base10_parse().ok(),
        _ => None,
    }
}

fn flag(written: &Expr) -> Option<bool> {
    match bare_expr(written) {
        Expr::Lit(ExprLit {
            lit: Lit::Bool(flag),
            ..
        }) => Some(flag.value),
        _ => None,
    }
}

fn word(written: &Expr) -> String {
    let Expr::Call(call) = bare_expr(written) else {
        return spelt(written);
    };
    let argument = call.args.first().filter(|_| call.args.len() == 1);
    let text = argument.and_then(string).map(|text| format!("\"{text}\""));
    let number = argument.and_then(integer).map(|number| number.to_string());
    // Any other argument is left out, so that the name of a constant is not taken for its text.
    match text.or(number) {
        Some(argument) => format!("{}({argument})", spelt(&call.func)),
        None => spelt(&call.func),
    }
}

fn field(written: &Expr) -> Option<String> {
    let is_field = match bare_expr(written) {
        Expr::Path(path) => path.path.get_ident().is_some(),
        Expr::Field(nested) => field(&nested.base).is_some(),
        _ => false,
    };
    is_field.then(|| spelt(written))
}

fn path(written: &Expr) -> Option<String> {
    matches!(bare_expr(written), Expr::Path(_)).then(|| spelt(written))
}
