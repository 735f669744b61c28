//! The name under which serde reads a field, which is where a time from outside the payload goes.

use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Attribute, Ident, Meta, Token};

use crate::args::string;

pub fn of(field: &Ident, on_field: &[Attribute], on_struct: &[Attribute]) -> String {
    let name = field.unraw().to_string();
    setting(on_field, "rename")
        .unwrap_or_else(|| recased(&name, setting(on_struct, "rename_all").as_deref()))
}

/// `#[serde(key = "…")]`, or `#[serde(key(deserialize = "…"))]`.
fn setting(attributes: &[Attribute], key: &str) -> Option<String> {
    let lists = attributes
        .iter()
        .filter(|attribute| attribute.path().is_ident("serde"));
    lists
        .filter_map(|attribute| attribute.meta.require_list().ok())
        .find_map(|list| setting_in(list, key))
}

fn setting_in(list: &syn::MetaList, key: &str) -> Option<String> {
    let items = list
        .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
        .ok()?;
    items
        .iter()
        .filter(|item| item.path().is_ident(key))
        .find_map(|item| match item {
            Meta::NameValue(pair) => string(&pair.value),
            Meta::List(list) => setting_in(list, "deserialize"),
            Meta::Path(_) => None,
        })
}

fn recased(name: &str, rule: Option<&str>) -> String {
    let capitalised = |word: &str| -> String {
        let mut letters = word.chars();
        letters
            .next()
            .map(|first| first.to_ascii_uppercase())
            .into_iter()
            .chain(letters)
            .collect()
    };
    match rule {
        Some("UPPERCASE" | "SCREAMING_SNAKE_CASE") => name.to_ascii_uppercase(),
        Some("kebab-case") => name.replace('_', "-"),
        Some("SCREAMING-KEBAB-CASE") => name.to_ascii_uppercase().replace('_', "-"),
        Some("PascalCase") => name.split('_').map(capitalised).collect(),
        Some("camelCase") => {
            let mut words = name.split('_').filter(|word| !word.is_empty());
            words
                .next()
                .map(str::to_owned)
                .into_iter()
                .chain(words.map(capitalised))
                .collect()
        }
        _ => name.to_owned(),
    }
}
