//! Event-time stream processing inside your own binary.
//!
//! This crate has what a flow's author touches: [events](macro@Event), [capabilities](macro@capability),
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

#[doc(hidden)]
mod gate;

pub use flowx_engine::capability::{
    Binding, Capability, Delivery, Lifecycle, Principal, Step, StepContext, StepError, Terminal,
    TwoPhaseSink,
};
pub use flowx_engine::clock;
pub use flowx_engine::data::Data;
pub use flowx_engine::date::Date;
pub use flowx_engine::event::{Event, Published};
pub use flowx_engine::flow::{
    CallableFlow, CircuitBreaker, Concurrency, Flow, FlowDefinition, Retry, Start, StreamFlow,
    Timeout,
};
pub use flowx_engine::intake::{DecodeError, Decoder, Stage};
pub use flowx_engine::manifest::Manifest;
pub use flowx_engine::page::{Cursor, Entry, EntryId, Page};
pub use flowx_engine::record::{Position, Record};
pub use flowx_engine::stream::{
    Aligned, AllKeys, Cut, Folded, Gap, Input, Joined, Key, Reason, RecordTypes, Rejected,
    SideOutput, WindowBatch,
};
pub use flowx_engine::time::EventTime;
pub use flowx_engine::window::{Run, Window};
pub use flowx_macros::{Event, capability, flow, stream_trigger};
pub use rust_decimal::Decimal;
pub use uuid::Uuid;

/// Accumulators for folds. They compose, as a tuple or as the fields of a struct that derives [`Merge`](macro@flowx_macros::Merge).
pub mod fold {
    pub use flowx_engine::fold::{
        Count, DecimalMean, DecimalSum, Distinct, First, Fold, Histogram, IntegerSum, Last, Max,
        MaxBy, Mean, Merge, Min, MinBy, Quantiles, Sum, Top, Variance,
    };
    pub use flowx_macros::Merge;
}

/// Flows that are put together at run time. [`flowx_engine::dynamic`] has an example.
pub mod dynamic {
    pub use flowx_engine::capability::Effects;
    pub use flowx_engine::dynamic::{
        Catalog, DynamicError, DynamicFlow, Emitted, FoldFn, Identity,
    };
    pub use flowx_engine::flow::plan::BuiltEvent;
    pub use flowx_engine::intake::{Intake, Marks, RecordReader};
    pub use flowx_engine::windowing::registration::Inlet;
    pub use flowx_spec::{Diagnostic, TriggerSpec, Value};
}

/// The types and traits behind the methods that a flow's body calls. You rarely name them.
pub mod builder {
    pub use flowx_engine::flow::{
        Branches, Branching, Builder, Cases, Get, Returns, Steps, Values,
    };
}

/// Everything that declaring a flow needs.
pub mod prelude {
    pub use crate::builder::{Branching as _, Get as _, Returns as _, Steps as _};
    pub use crate::{
        Aligned, AllKeys, CircuitBreaker, Concurrency, Cut, Event, EventTime, Flow, Folded, Joined,
        Record, Rejected, Retry, Run, SideOutput, Start, StepContext, StepError, Terminal as _,
        Timeout, Window, WindowBatch,
    };
    pub use flowx_macros::{capability, flow, stream_trigger};
}

/// What the macros' expansions need. It changes without notice.
#[doc(hidden)]
pub mod __private {
    pub use flowx_engine::capability::erased::{
        BoxFuture, Call, CapabilityInfo, Described, Probe, ProbeDefault, ProbeFallback,
        ProbeLifecycle, Role, RustType, transaction, typed,
    };
    pub use flowx_engine::capability::{Authorization, Effects, InternalOnly, Pure, SafeToRepeat};
    pub use flowx_engine::data::{DataType, Schema};
    pub use flowx_engine::event::{EventKey, event_key, event_time, write_event_id};
    pub use flowx_engine::flow::plan::{FlowInfo, Input, OnExhausted, Plan, Profile};
    pub use flowx_engine::flow::{ByWindow, LastStep, OpenedBy, TakesPolicy};
    pub use flowx_engine::fold::{Initial, IsFold};
    pub use flowx_engine::intake::{Made, Standard, one_each};
    pub use flowx_engine::stream::KeyType;
    pub use flowx_engine::windowing::registration::{Inlet, Registration};
    pub use flowx_engine::windowing::{JoinKey, Matcher, NeverNull, On};
    pub use flowx_spec::{InputSpec, TriggerSpec, Value};

    pub use crate::gate::{Gate, Shut, validated};
}
