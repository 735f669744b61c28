//! Rows and events whose types are known only at run time.

use flowx_spec::{check_connection, check_id, check_version};

use super::{DynamicError, DynamicFlow};
use crate::capability::Delivery;
use crate::data::Value;
use crate::flow::plan::{BuiltEvent, EmitPlan, NodeKind, SendPlan};

/// What `#[event]` says of a compiled event.
#[derive(Debug, Clone)]
pub struct Emitted {
    /// Its id, and the stream that it goes to.
    pub name: String,
    /// Its version in the manifest.
    pub version: String,
    /// The connection that has its stream; `None` for the default one.
    pub connection: Option<String>,
    /// How many streams its key divides it among; `None` for one stream.
    pub partitions: Option<u16>,
    /// Its JSON Schema.
    pub schema: serde_json::Value,
    /// Whether it is made of a step's output. A flow with `corrections` can emit only what is made of its input.
    pub reads_outputs: bool,
}

impl DynamicFlow {
    /// Sends rows to the host's sink of this name. `schema` describes one.
    ///
    /// `rows` makes their JSON of the flow's values so far: its input, then each step's output.
    /// The host does not start unless the sink and the flow's sources give `delivery`.
    pub fn send(
        mut self,
        sink: &str,
        schema: serde_json::Value,
        delivery: Delivery,
        rows: impl Fn(&[Value]) -> Result<Vec<String>, String> + Send + Sync + 'static,
    ) -> Result<Self, DynamicError> {
        check_connection(sink)?;
        let name = format!("send:{sink}");
        let send = SendPlan {
            sink: sink.into(),
            schema: schema.into(),
            delivery: Some(delivery),
            rows: Box::new(rows),
        };
        self.plan.body.push(&name, NodeKind::Send(send));
        Ok(self)
    }

    /// Emits the events that `events` makes of the flow's values so far.
    pub fn emit(
        mut self,
        event: Emitted,
        events: impl Fn(&[Value]) -> Result<Vec<BuiltEvent>, String> + Send + Sync + 'static,
    ) -> Result<Self, DynamicError> {
        check_id(&event.name)?;
        check_version(&event.version)?;
        let name = format!("emit:{}", event.name);
        let emit = EmitPlan {
            event: event.name.into(),
            version: event.version.into(),
            connection: event.connection.map(Into::into),
            partitions: event.partitions,
            schema: event.schema.into(),
            reads_outputs: event.reads_outputs,
            events: Box::new(events),
        };
        self.plan.body.push(&name, NodeKind::Emit(emit));
        Ok(self)
    }
}
