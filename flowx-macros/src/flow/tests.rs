//! An editor completes only in tokens that the expansion still holds.

use proc_macro2::TokenStream;
use quote::quote;

use super::{Attribute, attribute};

fn keeps(arguments: TokenStream, signature: TokenStream, body: TokenStream) -> bool {
    let expanded = attribute(Attribute::Flow, arguments, quote!(#signature { #body })).to_string();
    expanded.contains("FlowDefinition for") && expanded.contains(&body.to_string())
}

fn durable() -> TokenStream {
    quote!("a", version = "1.0.0", profile = Durable)
}

fn plain() -> TokenStream {
    quote!(fn a(flow: Start<u8>) -> Flow<u8>)
}

#[test]
fn a_half_typed_body_survives() {
    assert!(keeps(durable(), plain(), quote!(flow.step::<A>().)));
    assert!(keeps(
        durable(),
        plain(),
        quote!(flow.step_with::<A>(|ctx| ctx.get::<).returns())
    ));
}

#[test]
fn the_body_survives_a_mistake_in_the_attribute() {
    assert!(keeps(
        quote!("a", versoin = "1.0.0"),
        plain(),
        quote!(flow.step::<A>().ret)
    ));
}

#[test]
fn the_body_survives_a_mistake_in_the_signature_or_the_chain() {
    assert!(keeps(
        durable(),
        quote!(fn a(flow: Start<u8>)),
        quote!(flow.step::<A>().ret)
    ));
    assert!(keeps(durable(), plain(), quote!(flow.window(1).ret)));
}
