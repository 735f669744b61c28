//! The codes of the macros' errors. Those that trait bounds give are in `flowx`.

use std::fmt::Display;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};

#[derive(Clone, Copy)]
pub enum Code {
    UnknownKey = 1001,
    RepeatedKey = 1002,
    MissingKey = 1003,
    BadValue = 1004,
    BadId = 1005,
    BadVersion = 1006,
    ImpureCapability = 1007,
    ImpureFlow = 1011,
    CapabilityShape = 1012,
    EventTimeCount = 1020,
    FlowShape = 1040,
    TriggerWithoutFlow = 1041,
    StreamFlow = 1042,
    NotOnTheBuilder = 1043,
    RepeatedSubscription = 1044,
    Inputs = 1046,
    Tuning = 1049,
}

impl Code {
    pub fn at(self, guilty: impl ToTokens, message: impl Display) -> syn::Error {
        syn::Error::new_spanned(guilty, format!("FLOWX{}: {message}", self as u16))
    }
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
