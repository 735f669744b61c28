//! Implements `Capability`, the trait of its kind, and the markers that the builder's bounds ask for.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, Type, parse_quote};

use super::parse::{Declaration, Kind, Method, Parameter, Verb};
use crate::support::{flowx, flowx_at, optional};

/// With `stub`, methods keep their types and lose their bodies, which a mistake may have broken.
pub fn capability(name: &Type, declaration: &Declaration, kind: Option<&Kind>, stub: bool) -> TokenStream {
    let flowx = flowx();
    let effects = declaration.effects.as_ref().map(|(word, _)| *word);
    let markers = [
        (effects != Some("at_least_once"), quote!(SafeToRepeat)),
        (stub || effects == Some("none"), quote!(Pure)),
        (declaration.authorization.is_none(), quote!(InternalOnly)),
    ];
    let markers = markers.into_iter().filter_map(|(holds, marker)| holds.then_some(marker));
    let expansion = Expansion { flowx: flowx.clone(), stub };
    let info = expansion.body(kind.map(|kind| info(name, declaration, kind)).unwrap_or_default());
    let of_kind = kind.map(|kind| expansion.kind(name, kind));
    quote! {
        impl #flowx::Capability for #name {
            fn info() -> #flowx::__private::CapabilityInfo { #info }
        }
        #(impl #flowx::__private::#markers for #name {})*
        #of_kind
    }
}

/// The `Input` of a step, as far as it can be told after a mistake.
fn input_of(method: &Method) -> Type {
    let any = method.parameters.iter().find_map(|parameter| match parameter {
        Parameter::Input(ty) | Parameter::Owned(ty) => Some(ty.clone()),
        _ => None,
    });
    match any {
        Some(Type::Slice(slice)) => {
            let item = slice.elem;
            parse_quote!(::std::vec::Vec<#item>)
        }
        Some(Type::Path(path)) if path.path.is_ident("str") => parse_quote!(::std::string::String),
        other => other.unwrap_or_else(|| parse_quote!(())),
    }
}

fn info(name: &Type, declaration: &Declaration, kind: &Kind) -> TokenStream {
    let flowx = flowx();
    let described = |ty: &Type| {
        let flowx = flowx_at(ty.span());
        quote_spanned!(ty.span()=> <#ty as #flowx::__private::Described>::SCHEMA)
    };
    let (role, input, output) = match kind {
        Kind::Step(run) => {
            (quote!(Step), input_of(run), quote!(<Self as #flowx::Step>::output_type().schema))
        }
        Kind::Sink { stage, .. } => (quote!(Sink), input_of(stage), described(&stage.output)),
        Kind::Stage { input, output, .. } => (quote!(Stage), input.clone(), described(output)),
        Kind::Fold { accumulator, record, .. } => {
            let stored = data_type(accumulator);
            (quote!(Fold), record.clone(), quote!(#stored.schema))
        }
    };
    let input = described(&input);
    let effects = match declaration.effects.as_ref().map(|(word, _)| *word) {
        Some("idempotent") => quote!(Idempotent),
        Some("transactional") => quote!(Transactional),
        Some("at_least_once") => quote!(AtLeastOnce),
        _ => quote!(None),
    };
    let transaction = if let Kind::Step(run) = kind { run.transaction() } else { None };
    let transaction = optional(transaction.map(|ty| quote!(#flowx::__private::RustType::of::<#ty>())));
    let Declaration { id, version, authorization, .. } = declaration;
    let authorization = authorization.clone().unwrap_or(quote!(Internal));
    quote! {
        #[allow(unused_imports)]
        use #flowx::__private::{ProbeDefault as _, ProbeFallback as _, ProbeLifecycle as _};
        let probe = &#flowx::__private::Probe::<#name>(::core::marker::PhantomData);
        #flowx::__private::CapabilityInfo {
            id: #id,
            version: #version,
            role: #flowx::__private::Role::#role,
            effects: #flowx::__private::Effects::#effects,
            authorization: #flowx::__private::Authorization::#authorization,
            rust_type: #flowx::__private::RustType::of::<#name>(),
            transaction: #transaction,
            input: #input,
            output: #output,
            automatic: probe.automatic(),
            hooks: probe.hooks(),
        }
    }
}

fn data_type(ty: &Type) -> TokenStream {
    let flowx = flowx_at(ty.span());
    quote_spanned!(ty.span()=> <#ty as #flowx::Data>::data_type())
}

struct Expansion {
    flowx: TokenStream,
    stub: bool,
}

impl Expansion {
    fn body(&self, real: TokenStream) -> TokenStream {
        if self.stub { quote!(::core::unreachable!()) } else { real }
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
        let (name, awaited, tried) =
            (&method.name, method.is_async.then(|| quote!(.await)), method.fallible.then(|| quote!(?)));
        let future = quote_spanned!(name.span()=> ::std::boxed::Box::pin(async move {
            let output = Self::#name(self, #(#arguments),*) #awaited #tried;
            ::core::result::Result::Ok(output)
        }));
        self.body(future)
    }

    fn kind(&self, name: &Type, kind: &Kind) -> TokenStream {
        let flowx = &self.flowx;
        let (which, items) = match kind {
            Kind::Step(run) => (quote!(Step), self.step(run)),
            Kind::Sink { stage, commit, recover } => {
                (quote!(TwoPhaseSink), self.sink(stage, commit, recover))
            }
            Kind::Fold { accumulator, record, has_init, has_merge } => {
                (quote!(fold::Fold), self.fold(accumulator, record, *has_init, *has_merge))
            }
            Kind::Stage { method, verb, batched, input, output } => {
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
        quote! {
            #[allow(clippy::all)]
            impl #flowx::#which for #name { #items }
        }
    }

    fn step(&self, run: &Method) -> TokenStream {
        let (flowx, input, output) = (&self.flowx, input_of(run), &run.output);
        let (stored, future, call) =
            (self.body(data_type(output)), self.future(quote!(#output)), self.call(run));
        quote! {
            type Input = #input;
            type Output = #output;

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
        let (flowx, input, staged) = (&self.flowx, input_of(stage), &stage.output);
        let (staging, finishing) = (self.future(quote!(#staged)), self.future(quote!(())));
        let [stage, commit, recover] = [stage, commit, recover].map(|method| self.call(method));
        quote! {
            type Input = #input;
            type Staged = #staged;

            fn call_stage<'a>(&'a self, _input: &'a #input, _context: &'a #flowx::StepContext) -> #staging { #stage }
            fn call_commit<'a>(&'a self, _input: &'a #staged, _context: &'a #flowx::StepContext) -> #finishing { #commit }
            fn call_recover<'a>(&'a self, _context: &'a #flowx::StepContext) -> #finishing { #recover }
        }
    }

    fn fold(&self, accumulator: &Type, record: &Type, has_init: bool, has_merge: bool) -> TokenStream {
        let (flowx, span) = (&self.flowx, accumulator.span());
        let (state, later) =
            (Ident::new("_state", Span::call_site()), Ident::new("_later", Span::call_site()));
        let spanned = flowx_at(span);
        let init = if has_init {
            quote!(Self::init(self))
        } else {
            quote_spanned!(span=> <#accumulator as ::core::default::Default>::default())
        };
        let merge = match has_merge {
            true => quote!(Self::merge(self, #state, #later)),
            false => quote_spanned!(span=> <#accumulator as #spanned::fold::Merge>::merge(#state, #later)),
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
        let (flowx, name, tried) = (&self.flowx, &method.name, method.fallible.then(|| quote!(?)));
        let made = match verb {
            Verb::Filter => quote!(#flowx::__private::Made::kept_if(result, _record)),
            Verb::Map => quote!(#flowx::__private::Made::One(result)),
            Verb::Expand => quote!(#flowx::__private::Made::Many(result)),
        };
        let each = if batched {
            quote! {
                let results = #flowx::__private::one_each(_records.len(), Self::#name(self, _records) #tried)?;
                _results.extend(_records.drain(..).zip(results).map(|(_record, result)| #made));
            }
        } else {
            let borrow = method.input().map(|_| quote!(&));
            quote! {
                for _record in _records.drain(..) {
                    let result = Self::#name(self, #borrow _record) #tried;
                    _results.push(#made);
                }
            }
        };
        quote!(#each ::core::result::Result::Ok(()))
    }
}
