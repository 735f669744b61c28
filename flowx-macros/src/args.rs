//! The arguments of an attribute: `"first", key = value, …`.

use std::fmt::Display;

use flowx_spec::{check_id, check_version, unknown_key, unknown_word};
use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::{Expr, ExprLit, Ident, Lit, LitStr, Token};

use crate::diagnostic::{Code, Errors, mistake};
use crate::support::bare_expr;

/// What an attribute accepts.
pub struct Grammar {
    pub attribute: &'static str,
    pub example: &'static str,
    pub needs_arguments: bool,
    /// Empty if the attribute checks its keys itself.
    pub keys: &'static [&'static str],
    /// Keys that people try here, and where each belongs.
    pub elsewhere: &'static [(&'static str, &'static str)],
}

pub struct Args<'a> {
    grammar: &'static Grammar,
    /// The attribute's name, which takes the blame for what is missing.
    name: TokenStream,
    first: Option<LitStr>,
    pub pairs: Vec<(Ident, Expr)>,
    /// Set once a key is unknown or the list does not parse: a missing key is then the same mistake.
    pub garbled: bool,
    pub errors: &'a mut Errors,
}

impl<'a> Args<'a> {
    pub fn parse(
        grammar: &'static Grammar,
        name: impl ToTokens,
        tokens: TokenStream,
        errors: &'a mut Errors,
    ) -> Self {
        let mut args = Self {
            grammar,
            name: name.to_token_stream(),
            first: None,
            pairs: Vec::new(),
            garbled: false,
            errors,
        };
        let is_empty = tokens.is_empty();
        if let Err(error) = (|input: ParseStream<'_>| args.read(input)).parse2(tokens) {
            let message = format!(
                "{}: {error}; write it like `{}`",
                Code::BadValue,
                grammar.example
            );
            args.errors.push(syn::Error::new(error.span(), message));
            args.garbled = true;
        } else if is_empty && grammar.needs_arguments {
            args.missing(&format!("its arguments, as in `{}`", grammar.example));
            args.garbled = true;
        }
        args
    }

    fn read(&mut self, input: ParseStream<'_>) -> syn::Result<()> {
        let comma = || {
            if input.is_empty() {
                Ok(())
            } else {
                input.parse::<Token![,]>().map(drop)
            }
        };
        if input.peek(LitStr) {
            self.first = Some(input.parse()?);
            comma()?;
        }
        while !input.is_empty() {
            let key: Ident = input.parse()?;
            input.parse::<Token![=]>()?;
            let value = input.parse()?;
            comma()?;
            self.add(key, value);
        }
        Ok(())
    }

    fn add(&mut self, key: Ident, value: Expr) {
        let name = key.to_string();
        let Grammar {
            attribute,
            keys,
            elsewhere,
            ..
        } = self.grammar;
        if self.value(&name).is_some() {
            self.errors.push(mistake(
                Code::RepeatedKey,
                &key,
                format!("`{name}` is given twice; remove one"),
            ));
        } else if keys.is_empty() || keys.contains(&name.as_str()) {
            self.pairs.push((key, value));
        } else {
            let advice = match elsewhere.iter().find(|(key, _)| *key == name) {
                Some((_, advice)) => (*advice).to_owned(),
                None => unknown_key(&name, keys),
            };
            self.errors.push(mistake(
                Code::UnknownKey,
                &key,
                format!("`#[{attribute}]` has no key `{name}`; {advice}"),
            ));
            self.garbled = true;
        }
    }

    pub fn value(&self, key: &str) -> Option<Expr> {
        self.pairs
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, value)| bare_expr(value).clone())
    }

    /// Reports a mistake in a key's value.
    pub fn blame(&mut self, code: Code, key: &str, message: impl Display) {
        let guilty = self
            .value(key)
            .map_or_else(|| self.name.clone(), |value| value.to_token_stream());
        self.errors.push(mistake(code, guilty, message));
    }

    pub fn require(&mut self, key: &str, example: &str) {
        if self.value(key).is_none() {
            self.missing(&format!("`{key}`; add `{key} = {example}`"));
        }
    }

    fn missing(&mut self, what: &str) {
        if !self.garbled {
            self.errors.push(mistake(
                Code::MissingKey,
                &self.name,
                format!("`#[{}]` needs {what}", self.grammar.attribute),
            ));
        }
    }

    /// The leading string, checked.
    pub fn first<E: Display>(
        &mut self,
        what: &str,
        check: impl FnOnce(&str) -> Result<(), E>,
    ) -> Option<LitStr> {
        let Some(first) = self.first.clone() else {
            self.missing(&format!("{what} first, as in `{}`", self.grammar.example));
            return None;
        };
        self.errors
            .keep(check(&first.value()).map_err(|error| mistake(Code::BadId, &first, error)))
            .map(|()| first)
    }

    /// Refuses a leading string.
    pub fn no_first(&mut self) {
        if let Some(first) = &self.first {
            self.errors.push(mistake(
                Code::BadValue,
                first,
                format!("name the key, as in `{}`", self.grammar.example),
            ));
        }
    }

    /// The leading id and the `version`, or stand-ins.
    pub fn identity(&mut self) -> (String, String) {
        let id = self.first("an id", check_id).map(|id| id.value());
        self.require("version", "\"1.0.0\"");
        let version = self.parsed("version", Code::BadVersion, |text| {
            check_version(text).map(|_| text.to_owned())
        });
        (id.unwrap_or_default(), version.unwrap_or_default())
    }

    pub fn text(&mut self, key: &str, code: Code) -> Option<String> {
        self.parsed(key, code, |text| Ok::<_, String>(text.to_owned()))
    }

    /// A string value, through `parse`.
    pub fn parsed<T, E: Display>(
        &mut self,
        key: &str,
        code: Code,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let parsed = match string(&self.value(key)?) {
            Some(text) => parse(&text).map_err(|error| error.to_string()),
            None => Err(format!(
                "`{key}` takes a string; put its value in double quotes"
            )),
        };
        parsed
            .map_err(|message| self.blame(code, key, message))
            .ok()
    }

    /// One of several bare words.
    pub fn word(&mut self, key: &str, words: &[&'static str]) -> Option<&'static str> {
        let written = self.value(key)?.to_token_stream().to_string();
        let found = words.iter().find(|word| **word == written).copied();
        if found.is_none() {
            self.blame(Code::BadValue, key, unknown_word(key, &written, words));
        }
        found
    }

    /// The text of a value written `name("text")`.
    pub fn call(&self, key: &str, name: &str) -> Option<String> {
        let Expr::Call(call) = self.value(key)? else {
            return None;
        };
        string(call.args.first()?)
            .filter(|_| call.args.len() == 1 && call.func.to_token_stream().to_string() == name)
    }

    /// Whether a reasoned exception to the purity check is given.
    pub fn allows_impure(&mut self) -> bool {
        let reasoned = |reason: &str| {
            if reason.trim().is_empty() {
                Err("`allow_impure` takes the reason why it is safe")
            } else {
                Ok(())
            }
        };
        self.parsed("allow_impure", Code::BadValue, reasoned);
        self.value("allow_impure").is_some()
    }
}

pub fn string(value: &Expr) -> Option<String> {
    if let Expr::Lit(ExprLit {
        lit: Lit::Str(text),
        ..
    }) = bare_expr(value)
    {
        Some(text.value())
    } else {
        None
    }
}
