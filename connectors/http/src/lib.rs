//! HTTP for FlowX.
//!
//! A [`Remote`] is an address with its credentials. It makes a feed that [polls](Remote::poll) it, a sink
//! that [posts](Remote::webhook) to it and, with the feature `websocket`, a feed of its frames. The feature
//! `endpoint` adds a feed to which others post.

mod body;
#[cfg(feature = "endpoint")]
mod endpoint;
mod pace;
mod poll;
mod remote;
mod webhook;
#[cfg(feature = "websocket")]
mod websocket;

#[cfg(feature = "endpoint")]
pub use endpoint::Endpoint;
pub use poll::HttpFeed;
pub use remote::Remote;
pub use webhook::Webhook;
#[cfg(feature = "websocket")]
pub use websocket::WebSocketFeed;
