//! The engine of FlowX: records, decoding, stages, plans, windows and the checkpoint.
//!
//! It has no clock, socket, runtime or SQL, so the same input always gives the same output. A flow's
//! author uses the `flowx` crate, which re-exports some of this one. The rest is the interface for
//! programs that run flows, such as `flowx-hosting` and the `flowx` command.
//!
//! To run a trigger, such a program takes its [`Registration`](windowing::registration::Registration)
//! and does the following for each [`Share`](trigger::Share):
//!
//! 1. It builds a [`Scan`](windowing::Scan) from the stored [`Checkpoint`](windowing::Checkpoint).
//! 2. It reads a [`Page`](page::Page), decodes that with a [`PageDecoder`](intake::PageDecoder), and loads it into the scan.
//! 3. It takes closed windows and rejected records from the scan, and runs the flow's [`Plan`](flow::plan::Plan) for each window.
//! 4. It stores the [`Mark`](windowing::Mark) that came with them, once all that was produced before it is finished.
//!
//! A module uses only those above it in this table.
//!
//! | Module | Holds |
//! |---|---|
//! | [`time`], [`data`], [`event`], [`clock`] | instants, stored values, and what a record declares |
//! | [`page`], [`record`], [`window`] | what a source yields, what a window holds, and its bounds |
//! | [`chain`] | the stamps and promises by which one flow reads another's events exactly |
//! | [`trigger`], [`rules`] | a validated trigger, its shares, and the keys that may change |
//! | [`capability`], [`fold`] | the named pieces of logic, typed and erased |
//! | [`stream`] | what a flow and a side output receive |
//! | [`intake`] | how pages become records |
//! | [`windowing`] | the scan, which turns records into closed windows and checkpoints |
//! | [`flow`], [`dynamic`] | a flow's plan, built by the compiler or at run time |
//! | [`manifest`] | the description of flows as JSON |

pub mod capability;
pub mod chain;
pub mod clock;
pub mod data;
pub mod date;
mod decode_error;
pub mod dynamic;
pub mod event;
pub mod flow;
pub mod fold;
pub mod intake;
pub mod manifest;
pub mod page;
pub mod record;
pub mod rules;
pub mod stream;
pub mod time;
pub mod trigger;
pub mod window;
pub mod windowing;
