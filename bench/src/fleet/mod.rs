//! The rows of docs/scaling.md: a fold by the minute, over partitions that nodes share.

mod feed;
pub mod lanes;
pub mod node;
pub mod takeover;
pub mod writes;

/// How a stream is spread. `keys` has no factor in common with `lanes`, so every key is in every lane.
#[derive(Clone, Copy)]
struct Spread {
    lanes: u16,
    /// With one, the flow has no key.
    keys: u64,
    records_per_window: u64,
}
