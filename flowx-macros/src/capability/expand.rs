//! Implements `Capability`, the trait of its kind, and the markers that the builder's bounds ask for.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, Type, parse_quote};

use super::parse::{Declaration, Kind, Method, Parameter, Verb};
use crate::diagnostic::Errors;
use crate::support::{data_type, flowx, flowx_at, gate, gate_import, optional};

/// With `stub`, methods keep their types and lose their bodies, which a mistake may have broken.
pub fn capability(name: &Type, declaration: &Declaration, kind: &Kind, stub: bool) -> TokenStream {
    let flowx = flowx();
    let effects = declaration.effects.as_ref().map(|(word, _)| *word);
    let markers = [
        (effects != Some("at_least_once"), quote!(SafeToRepeat)),
        (stub || effects == Some("none"), quote!(Pure)),
        (declaration.authorization.is_none(), quote!(InternalOnly)),
        (true, quote!(TakesPolicy)),
    ];
    let markers = markers
        .into_iter()
        .filter_map(|(holds, marker)| holds.then_some(marker));
    let expansion = Expansion {
        flowx: flowx.clone(),
        stub,
    };
    let info = expansion.body(info(name, declaration, kind));
    let of_kind = expansion.kind(name, kind);
    quote! {
        #[diagnostic::do_not_recommend]
        impl #flowx::Capability for #name {
            fn info() -> #flowx::__private::CapabilityInfo { #info }
        }
        #(#[diagnostic::do_not_recommend] impl #flowx::__private::#markers for #name {})*
        #of_kind
    }
}

/// Stands in for a capability whose types cannot be told, and fits wherever it is used.
pub fn of_any_kind(name: &TokenStream, errors: &Errors) -> TokenStream {
    let flowx = flowx();
    let unknown = Type::Verbatim(errors.unknown_type().unwrap_or_default());
    let name = Type::Verbatim(name.clone());
    let expansion = Expansion {
        flowx: flowx.clone(),
        stub: true,
    };
    let method = || Method {
        name: Ident::new("unknown", Span::call_site()),
        is_async: false,
        parameters: vec![Parameter::Input(unknown.clone())],
        output: unknown.clone(),
        fallible: false,
    };
    let ty = || unknown.clone();
    let kinds = [
        Kind::Step(method()),
        Kind::Sink {
            stage: method(),
            commit: method(),
            recover: method(),
        },
        Kind::Fold {
            accumulator: ty(),
            record: ty(),
            has_init: true,
            has_merge: true,
        },
        Kind::Stage {
            method: method(),
            verb: Verb::Map,
            batched: false,
            input: ty(),
            output: ty(),
        },
    ];
    let declaration = Declaration::default();
    let others = kinds[1..].iter().map(|kind| expansion.kind(&name, kind));
    let first = capability(&name, &declaration, &kinds[0], true);
    quote!(#first #(#others)*)
}

fn input_of(method: &Method) -> Type {
    method.input().cloned().unwrap_or_else(|| parse_quote!(()))
}

fn info(name: &Type, declaration: &Declaration, kind: &Kind) -> TokenStream {
    let flowx = flowx();
    let described = |ty: &Type| {
        let flowx = flowx_at(ty.span());
        quote_spanned!(ty.span()=> <#ty as #flowx::__private::Described>::SCHEMA)
    };
    // A step's input is checked where a flow makes it.
    let gated = |method: &Method| {
        let gate = gate(&input_of(method), method.name.span());
        quote!(#gate::schema())
    };
    let (role, input, output) = match kind {
        Kind::Step(run) => (
            quote!(Step),
            gated(run),
            quote!(<Self as #flowx::Step>::output_type().schema),
        ),
        Kind::Sink { stage, .. } => {
            let staged = gate(&stage.output, stage.name.span());
            (quote!(Sink), gated(stage), quote!(#staged::schema()))
        }
        Kind::Stage { input, output, .. } => (quote!(Stage), described(input), described(output)),
        Kind::Fold {
            accumulator,
            record,
            ..
        } => {
            let stored = data_type(accumulator);
            (quote!(Fold), described(record), quote!(#stored.schema))
        }
    };
    let import = gate_import();
    let effects = match declaration.effects.as_ref().map(|(word, _)| *word) {
        Some("idempotent") => quote!(Idempotent),
        Some("transactional") => quote!(Transactional),
        Some("at_least_once") => quote!(AtLeastOnce),
        _ => quote!(None),
    };
    let transaction = if let Kind::Step(run) = kind {
        run.transaction()
    } else {
        None
    };
    let transaction =
        optional(transaction.map(|ty| quote!(#flowx::__private::RustType::of::<#ty>())));
    let Declaration {
        id,
        version,
        authorization,
        ..
    } = declaration;
    let authorization = authorization.clone().unwrap_or(quote!(Internal));
    quote! {
        #import
        #[allow(unused_imports)]
        use #flowx::__private::{ProbeDefault as _, ProbeFallback as _, ProbeLifecycle as _};
        let __probe = &#flowx::__private::Probe::<#name>(::core::marker::PhantomData);
        #flowx::__private::CapabilityInfo {
            id: #id.into(),
            version: #version.into(),
            role: #flowx::__private::Role::#role,
            effects: #flowx::__private::Effects::#effects,
            authorization: #flowx::__private::Authorization::#authorization,
            rust_type: #flowx::__private::RustType::of::<#name>(),
            transaction: #transaction,
            input: #flowx::__private::Schema::Of(#input),
            output: #flowx::__private::Schema::Of(#output),
            automatic: __probe.automatic(),
            hooks: __probe.hooks(),
        }
    }
}

struct Expansion {
    flowx: TokenStream,
    stub: bool,
}

impl Expansion {
    fn body(&self, real: TokenStream) -> TokenStream {
        if self.stub {
            quote!(::core::unreachable!())
        } else {
            real
        }
    }

    fn future(&self, output: TokenStream) -> TokenStream {
        let flowx = &self.flowx;
        quote!(#flowx::__private::BoxFuture<'a, ::core::result::Result<#output, #flowx::StepError>>)
    }

    /// Calls a method that is written like `run`.
    fn call(&self, method: &Method) -> TokenStream {
        let flowx = &self.flowx;
        let arguments = method.parameters.iter().map(|parameter| match parameter {
            Parameter::Context => quote!(_context),
            Parameter::Mutable(ty) => quote!(#flowx::__private::transaction::<#ty>(_transaction)?),
            _ => quote!(_input),
        });
        let name = &method.name;
        let awaited = method.is_async.then(|| quote!(.await));
        let tried = method.fallible.then(|| quote_spanned!(name.span()=> ?));
        // `self` keeps the span of its signature, or it would not resolve in a `macro_rules!`.
        let this = quote!(self);
        let future = quote_spanned!(name.span()=> ::std::boxed::Box::pin(async move {
            let __output = Self::#name(#this, #(#arguments),*) #awaited #tried;
            ::core::result::Result::Ok(__output)
        }));
        self.body(future)
    }

    fn kind(&self, name: &Type, kind: &Kind) -> TokenStream {
        let flowx = &self.flowx;
        let (which, items) = match kind {
            Kind::Step(run) => (quote!(Step), self.step(run)),
            Kind::Sink {
                stage,
                commit,
                recover,
            } => (quote!(TwoPhaseSink), self.sink(stage, commit, recover)),
            Kind::Fold {
                accumulator,
                record,
                has_init,
                has_merge,
            } => (
                quote!(fold::Fold),
                self.fold(accumulator, record, *has_init, *has_merge),
            ),
            Kind::Stage {
                method,
                verb,
                batched,
                input,
                output,
            } => {
                let apply = self.body(self.stage(method, *verb, *batched));
                let items = quote! {
                    type Input = #input;
                    type Output = #output;
                    const BATCHED: bool = #batched;

                    #[inline]
                    fn apply(
                        &self,
                        _records: &mut ::std::vec::Vec<#input>,
                        _results: &mut ::std::vec::Vec<#flowx::__private::Made<#output>>,
                    ) -> ::core::result::Result<(), #flowx::StepError> { #apply }
                };
                (quote!(Stage), items)
            }
        };
        let witness = match kind {
            Kind::Step(_) => Some(quote!(LastStep for #name { type Step = Self; })),
            Kind::Fold { .. } => Some(quote!(IsFold for #name { type Itself = Self; })),
            _ => None,
        };
        let witness = witness.iter();
        quote! {
            #(#[diagnostic::do_not_recommend] impl #flowx::__private::#witness)*
            #[allow(clippy::all)]
            #[diagnostic::do_not_recommend]
            impl #flowx::#which for #name { #items }
        }
    }

    fn step(&self, run: &Method) -> TokenStream {
        let flowx = &self.flowx;
        let input = input_of(run);
        let output = &run.output;
        let stored = self.body(data_type(output));
        let future = self.future(quote!(#output));
        let call = self.call(run);
        quote! {
            type Input = #input;
            type Output = #output;
            type Itself = Self;

            fn output_type() -> #flowx::__private::DataType { #stored }

            fn call<'a>(
                &'a self,
                _input: &'a #input,
                _context: &'a #flowx::StepContext,
                _transaction: ::core::option::Option<&'a mut (dyn ::core::any::Any + ::core::marker::Send)>,
            ) -> #future { #call }
        }
    }

    fn sink(&self, stage: &Method, commit: &Method, recover: &Method) -> TokenStream {
        let flowx = &self.flowx;
        let input = input_of(stage);
        let staged = &stage.output;
        let staging = self.future(quote!(#staged));
        let finishing = self.future(quote!(()));
        let [stage, commit, recover] = [stage, commit, recover].map(|method| self.call(method));
        quote! {
            type Input = #input;
            type Staged = #staged;
            type Itself = Self;

            fn call_prepare<'a>(&'a self, _input: &'a #input, _context: &'a #flowx::StepContext) -> #staging { #stage }
            fn call_commit<'a>(&'a self, _input: &'a #staged, _context: &'a #flowx::StepContext) -> #finishing { #commit }
            fn call_recover<'a>(&'a self, _context: &'a #flowx::StepContext) -> #finishing { #recover }
        }
    }

    fn fold(
        &self,
        accumulator: &Type,
        record: &Type,
        has_init: bool,
        has_merge: bool,
    ) -> TokenStream {
        let flowx = &self.flowx;
        let span = accumulator.span();
        let state = Ident::new("_state", Span::call_site());
        let later = Ident::new("_later", Span::call_site());
        let spanned = flowx_at(span);
        let init = if has_init {
            quote!(Self::init(self))
        } else {
            quote_spanned!(span=> <#accumulator as #spanned::__private::Initial>::initial())
        };
        let merge = match has_merge {
            true => quote!(Self::merge(self, #state, #later)),
            false => {
                quote_spanned!(span=> <#accumulator as #spanned::fold::Merge>::merge(#state, #later))
            }
        };
        let [init, add, merge] =
            [init, quote!(Self::add(self, #state, _record)), merge].map(|body| self.body(body));
        quote! {
            type Record = #record;
            type Accumulator = #accumulator;

            fn call_init(&self) -> #accumulator { #init }
            #[inline]
            fn call_add(&self, #state: &mut #accumulator, _record: &#flowx::Record<#record>) { #add }
            fn call_merge(&self, #state: &mut #accumulator, #later: #accumulator) { #merge }
        }
    }

    fn stage(&self, method: &Method, verb: Verb, batched: bool) -> TokenStream {
        let flowx = &self.flowx;
        let name = &method.name;
        let tried = method.fallible.then(|| quote!(?));
        let made = match verb {
            Verb::Filter => quote!(#flowx::__private::Made::kept_if(__result, _record)),
            Verb::Map => quote!(#flowx::__private::Made::One(__result)),
            Verb::Expand => quote!(#flowx::__private::Made::Many(__result)),
        };
        let each = if batched {
            quote! {
                let __made = #flowx::__private::one_each(_records.len(), Self::#name(self, _records) #tried)?;
                _results.extend(_records.drain(..).zip(__made).map(|(_record, __result)| #made));
            }
        } else {
            let borrow = method.input().map(|_| quote!(&));
            quote! {
                for _record in _records.drain(..) {
                    let __result = Self::#name(self, #borrow _record) #tried;
                    _results.push(#made);
                }
            }
        };
        quote!(#each ::core::result::Result::Ok(()))
    }
}
