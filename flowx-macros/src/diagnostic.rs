//! Turns mistakes into the compiler's errors.

use std::fmt::Display;

pub use flowx_spec::Code;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};

/// An error with a code, which points at the guilty tokens.
pub fn mistake(code: Code, guilty: impl ToTokens, message: impl Display) -> syn::Error {
    syn::Error::new_spanned(guilty, format!("{code}: {message}"))
}

/// Collects errors, so that independent mistakes are all reported at once.
#[derive(Default)]
pub struct Errors(Vec<syn::Error>);

impl Errors {
    pub fn push(&mut self, error: syn::Error) {
        self.0.push(error);
    }

    pub fn keep<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.push(error)).ok()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The first error again, to stand for a type that cannot be told.
    ///
    /// The compiler prints equal errors once, and reports nothing about code that uses such a type.
    pub fn unknown_type(&self) -> Option<TokenStream> {
        // In the place of a type the error would become `()`; as a length it stays an error.
        self.0
            .first()
            .map(syn::Error::to_compile_error)
            .map(|error| quote!([(); #error]))
    }
}

impl ToTokens for Errors {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(self.0.iter().map(syn::Error::to_compile_error));
    }
}
