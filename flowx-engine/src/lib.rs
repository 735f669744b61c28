//! The engine of FlowX: records, decoding, stages, plans, windows and the checkpoint.
//!
//! It has no clock, socket, runtime or SQL, so the same input always gives the same output. A flow's
//! author uses the `flowx` crate, which re-exports a part of this one. The rest is the interface for
//! programs that run flows, such as `flowx-hosting` and the `flowx` command.
//!
//! | Module | Holds |
//! |---|---|
//! | [`trigger`], [`registration`] | what a trigger declares, and the code that goes with it |
//! | [`intake`] | pages of entries, and how they become records |
//! | [`windowing`] | the [scan](windowing::Scan), which turns records into closed windows and checkpoints |
//! | [`stream`] | what a flow receives: windows, records and rejected records |
//! | [`flow`], [`capability`] | a flow's plan, and the capabilities that its steps call |
//! | [`manifest`] | the description of flows as JSON |

#![allow(missing_docs)]

pub mod capability;
pub mod clock;
pub mod data;
pub mod event;
pub mod flow;
pub mod fold;
pub mod intake;
pub mod manifest;
pub mod registration;
pub mod stream;
pub mod time;
pub mod trigger;
pub mod windowing;

use capability::{Capability, Delivery, Step, StepError, TwoPhaseSink};
use data::Data;
use event::{Event, Published};
use flow::FlowDefinition;
use intake::{Cursor, DecodeError, EntryId, Page};
use stream::{
    Aligned, Folded, Gap, Input, Joined, Key, Position, Reason, Record, Rejected, Window,
    WindowBatch,
};
use time::EventTime;
