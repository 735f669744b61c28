//! Where rows go. Implement [`Sink`] and [`Writer`] to write to your own system.
//!
//! These are the contracts of the crate `flowx-connect`. `testkit::check_sink`, behind the `testkit`
//! feature, runs the conformance suite against a sink.

pub use flowx_connect::sink::{
    Decision, Epoch, MAX_ROW_BYTES, Opening, Recovered, Sink, SinkError, SinkTraits, TwoPhase,
    Writer,
};
pub use flowx_connect::{async_trait, rows};
