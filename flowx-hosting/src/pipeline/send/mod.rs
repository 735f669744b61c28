//! What leaves a share: diverted records for the side output, and emitted events for their streams.

mod diverter;
mod relay;

pub(super) use diverter::Diverter;
pub(super) use relay::Relay;
