//! Event-time stream processing inside your own binary.
//!
//! This crate holds what a flow's author touches: [events](macro@Event), [capabilities](macro@capability),
//! [flows](macro@flow) and their [triggers](macro@stream_trigger). It has no clock, socket or SQL;
//! `flowx-hosting` runs what is declared here.
//!
//! ```
//! use flowx::prelude::*;
//! use schemars::JsonSchema;
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Event, Serialize, Deserialize, JsonSchema)]
//! struct Click {
//!     #[event_time]
//!     at: EventTime,
//! }
//!
//! #[derive(Default)]
//! struct CountClicks;
//!
//! #[capability("clicks.count", version = "1.0.0", effects = none)]
//! impl CountClicks {
//!     fn run(&self, clicks: &WindowBatch<Click>) -> usize {
//!         clicks.len()
//!     }
//! }
//!
//! #[flow("clicks.per-minute", version = "1.0.0", profile = Streaming)]
//! #[stream_trigger("clicks", window = "tumbling:1m", lateness = "10s")]
//! fn clicks_per_minute(flow: Start<WindowBatch<Click>>) -> Flow<usize> {
//!     flow.step::<CountClicks>().returns()
//! }
//! ```

mod capability;
pub mod clock;
mod data;
mod event;
mod flow;
pub mod fold;
#[doc(hidden)]
mod gate;
mod intake;
mod manifest;
mod stream;
mod time;
#[doc(hidden)]
mod windowing;

pub use capability::{
    Binding, Capability, Delivery, Lifecycle, Principal, Step, StepContext, StepError, Terminal, TwoPhaseSink,
};
pub use data::Data;
pub use event::{Event, Published};
pub use flow::{
    CallableFlow, CircuitBreaker, Concurrency, Flow, FlowDefinition, Retry, Start, StreamFlow, Timeout,
};
pub use flowx_macros::{Event, capability, flow, stream_trigger};
pub use intake::{Cursor, DecodeError, Decoder, Entry, EntryId, Page, Stage};
pub use manifest::Manifest;
pub use stream::{
    Aligned, Folded, Gap, Input, Joined, Key, Position, Reason, Record, RecordTypes, Rejected, SideOutput,
    Window, WindowBatch,
};
pub use time::EventTime;
pub use uuid::Uuid;

/// The types and traits behind the methods that a flow's body calls. You rarely name them.
pub mod builder {
    pub use crate::flow::{Branches, Branching, Builder, Cases, Get, Returns, Steps, Values};
}

/// Everything that declaring a flow needs.
pub mod prelude {
    pub use crate::builder::{Branching as _, Get as _, Returns as _, Steps as _};
    pub use crate::{
        Aligned, CircuitBreaker, Concurrency, Event, EventTime, Flow, Folded, Joined, Record, Rejected,
        Retry, SideOutput, Start, StepContext, StepError, Terminal as _, Timeout, Window, WindowBatch,
    };
    // By way of `crate`, rustdoc would list the private modules of the same names.
    pub use flowx_macros::{capability, flow, stream_trigger};
}

/// What the macros, the host and the CLI need. It changes without notice.
#[doc(hidden)]
pub mod __private {
    pub use flowx_spec::{Correction, ShapeOptions};

    pub use crate::capability::erased::*;
    pub use crate::capability::{Attempt, Authorization, Effects, InternalOnly, Pure, SafeToRepeat};
    pub use crate::data::{DataType, SchemaFn, Value, decode, encode, schema_of};
    pub use crate::event::{event_time, write_event_id};
    pub use crate::flow::plan::*;
    pub use crate::flow::{ByCaller, ByWindow, LastStep, OpenedBy, TakesPolicy};
    pub use crate::fold::{Initial, IsFold};
    pub use crate::gate::{Gate, Shut};
    pub use crate::intake::{
        CloudEvent, Decoded, Intake, Made, PACKED_JSON, PACKED_MESSAGEPACK, PAYLOAD, Standard,
        TOO_MANY_PARTS, for_each_part, from_plain_json, one_each, standard_json, time_apart,
    };
    pub use crate::manifest::{model as manifest, policies_of};
    pub use crate::stream::registration::*;
    pub use crate::stream::trigger::*;
    pub use crate::stream::{KeyFrom, KeyType, instance_id, partition_of};
    pub use crate::windowing::*;
}
