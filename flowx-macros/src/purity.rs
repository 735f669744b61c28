//! Finds reads of the clock, randomness and the environment, by the names that they are usually written with.

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;

use crate::diagnostic::{Code, Errors, mistake};

/// What `first::second` reads, if anything.
fn reads(first: &str, second: &str) -> Option<&'static str> {
    match (first, second) {
        (
            "SystemTime" | "Instant" | "Utc" | "Local" | "Timestamp" | "Zoned" | "ZonedDateTime"
            | "UtcDateTime",
            "now",
        )
        | ("OffsetDateTime", "now_utc" | "now_local") => Some("the clock"),
        ("Uuid", "new_v4" | "now_v1" | "now_v6" | "now_v7")
        | ("Ulid" | "RandomState", "new")
        | (
            "rand",
            "random" | "random_range" | "random_bool" | "random_ratio" | "rng" | "thread_rng"
            | "fill",
        )
        | (_, "from_entropy" | "from_os_rng" | "OsRng")
        | ("getrandom", _) => Some("randomness"),
        ("fastrand", name) if name != "Rng" => Some("randomness"),
        ("env", "var" | "var_os" | "vars" | "vars_os" | "args" | "args_os" | "current_dir") => {
            Some("the environment")
        }
        _ => None,
    }
}

/// Reports each impure read in `code`. It looks at tokens, so it also sees into macro calls.
pub fn check(code: TokenStream, diagnostic: Code, advice: &str, errors: &mut Errors) {
    let tokens: Vec<TokenTree> = code.into_iter().collect();
    for (index, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            check(group.stream(), diagnostic, advice, errors);
        } else if let [
            TokenTree::Ident(first),
            TokenTree::Punct(a),
            TokenTree::Punct(b),
            TokenTree::Ident(second),
            ..,
        ] = &tokens[index..]
            && [a.as_char(), b.as_char()] == [':', ':']
            && let Some(what) = reads(&first.to_string(), &second.to_string())
        {
            let message = format!(
                "`{first}::{second}` reads {what}, so a replay could differ; {advice}, or add `allow_impure = \"why\"`"
            );
            errors.push(mistake(diagnostic, quote!(#first #a #b #second), message));
        }
    }
}
