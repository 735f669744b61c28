//! The behaviour that the engine needs of every source and every sink, as tests to run against yours.

mod sink;
mod source;

pub use sink::{SinkFixture, check_sink};
pub use source::{SourceFixture, check_source};
