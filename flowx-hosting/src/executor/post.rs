//! Builds what a flow writes to the outbox: an event for a stream, or rows for a sink.

use std::borrow::Cow;

use flowx_engine::capability::erased::guarded;
use flowx_engine::data::Value;
use flowx_engine::event::with_event_id;
use flowx_engine::flow::plan::{BuiltEvent, EmitPlan, Node, NodeKind, SendPlan};
use flowx_engine::stream::partition_of_json;
use uuid::Uuid;

use super::interpreter::{Halt, Pass};
use super::log::{Fact, Record};
use crate::destination::Destination;
use crate::journal::{InstanceWrite, OutboxEvent, Parcel};
use crate::sink::MAX_ROW_BYTES;

const MAX_EVENT_BYTES: usize = 1 << 20;
const MAX_SENT_BYTES: usize = 256 << 20;
/// A parcel is closed at this many rows, or at [`PARCEL_BYTES`].
const PARCEL_ROWS: usize = 1_000;
const PARCEL_BYTES: usize = 1 << 20;

impl Pass<'_> {
    /// Adds a node's event or rows to a commit, unless the log has the node already.
    pub fn post_into(
        &self,
        record: &mut Record,
        path: &str,
        node: &Node,
        slots: &[Value],
    ) -> Result<(), Halt> {
        if self.instance.log().done.contains_key(path) {
            return Ok(());
        }
        match &node.kind {
            NodeKind::Emit(emit) => record.events.extend(self.events(path, emit, slots)?),
            NodeKind::Send(send) => record.parcels.extend(parcels(path, send, slots)?),
            _ => return Ok(()),
        }
        let done = Fact::Done {
            output: Vec::new().into(),
            pure: false,
            by_fallback: false,
        };
        let now = self.instance.flow.config.now();
        record
            .entries
            .push(self.instance.log().entry(path, now, done));
        Ok(())
    }

    fn events(
        &self,
        path: &str,
        emit: &EmitPlan,
        slots: &[Value],
    ) -> Result<Vec<OutboxEvent>, Halt> {
        let instance = self.instance;
        // Whatever reads the events adds them up, so each record is to be in exactly one.
        if instance.window.is_some_and(|window| window.is_early()) {
            return Ok(Vec::new());
        }
        let registration = instance.flow.registration.as_ref();
        let added = registration.and_then(|registration| registration.added(&instance.input));
        let mut slots = Cow::Borrowed(slots);
        if let Some(added) = added {
            slots.to_mut()[0] = added;
        }
        let unfit = |why| Halt::terminal(path, format_args!("the event cannot be sent: {why}"));
        let built =
            guarded(|| (emit.events)(&slots)).map_err(|panic| Halt::failed(path, &panic))?;
        let events = built.map_err(unfit)?;
        if events.iter().map(|event| event.json.len()).sum::<usize>() > MAX_SENT_BYTES {
            return Err(unfit(
                "those of one instance are over the limit of 256 MiB".into(),
            ));
        }
        let first = Uuid::new_v5(&self.instance.id, path.as_bytes());
        let id_of = |index: u64| match index {
            0 => first,
            _ => Uuid::new_v5(&first, &index.to_be_bytes()),
        };
        (0..)
            .zip(events)
            .map(|(index, event)| self.event(emit, event, id_of(index)).map_err(unfit))
            .collect()
    }

    fn event(&self, emit: &EmitPlan, event: BuiltEvent, id: Uuid) -> Result<OutboxEvent, String> {
        let instance = self.instance;
        let payload = with_event_id(event.json, id)?;
        if payload.len() > MAX_EVENT_BYTES {
            return Err(format!(
                "it has {} bytes, and the limit is 1 MiB",
                payload.len()
            ));
        }
        if let (Some(committer), Some(window), Some(time)) =
            (instance.committer, instance.window, event.time)
        {
            committer
                .outbox()
                .note_overhang(time.as_micros() + 1 - window.end().as_micros());
        }
        let partition = event.key.zip(emit.partitions).map(|(key, count)| {
            let traits = instance
                .flow
                .config
                .publisher_traits(emit.connection.as_deref());
            partition_of_json(&key, count, traits.partitioner.unwrap_or_default())
        });
        Ok(OutboxEvent {
            name: Destination::of_event(emit, partition).stored(),
            payload,
        })
    }
}

fn parcels(path: &str, send: &SendPlan, slots: &[Value]) -> Result<Vec<Parcel>, Halt> {
    let unfit = |why| Halt::terminal(path, format_args!("the rows cannot be sent: {why}"));
    let built = guarded(|| (send.rows)(slots)).map_err(|panic| Halt::failed(path, &panic))?;
    let rows = built.map_err(unfit)?;
    let sizes = || rows.iter().map(String::len);
    if let Some(size) = sizes().find(|size| *size > MAX_ROW_BYTES) {
        return Err(unfit(format!(
            "one has {size} bytes, and the limit is 16 MiB"
        )));
    }
    if sizes().sum::<usize>() > MAX_SENT_BYTES {
        return Err(unfit("together they are over the limit of 256 MiB".into()));
    }
    let mut parcels = Vec::<Parcel>::new();
    for row in rows {
        // Only raw JSON can have a line break, which is then white space.
        let row = if row.contains('\n') {
            row.replace('\n', " ")
        } else {
            row
        };
        match parcels.last_mut() {
            Some(open) if has_room(open, 1) => append(open, 1, &row),
            _ => parcels.push(Parcel {
                sink: send.sink.to_string(),
                rows: 1,
                body: row,
            }),
        }
    }
    Ok(parcels)
}

fn has_room(parcel: &Parcel, rows: usize) -> bool {
    parcel.rows + rows <= PARCEL_ROWS && parcel.body.len() < PARCEL_BYTES
}

fn append(parcel: &mut Parcel, rows: usize, lines: &str) {
    parcel.rows += rows;
    parcel.body.push('\n');
    parcel.body.push_str(lines);
}

/// Joins the small parcels of instances that commit together, and gives them all to the first.
pub(super) fn pack_parcels(writes: &mut [&mut InstanceWrite]) {
    let mut packed = Vec::<Parcel>::new();
    for parcel in writes.iter_mut().flat_map(|write| write.parcels.drain(..)) {
        match packed.iter_mut().rfind(|open| open.sink == parcel.sink) {
            Some(open) if has_room(open, parcel.rows) => append(open, parcel.rows, &parcel.body),
            _ => packed.push(parcel),
        }
    }
    if let Some(first) = writes.first_mut() {
        first.parcels = packed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sending(parcels: &[(&str, usize, &str)]) -> InstanceWrite {
        let parcel = |(sink, rows, body): &(&str, usize, &str)| Parcel {
            sink: sink.to_string(),
            rows: *rows,
            body: body.to_string(),
        };
        InstanceWrite {
            id: Uuid::nil(),
            create: None,
            chunk: (0, Vec::new()),
            events: Vec::new(),
            run: Default::default(),
            parcels: parcels.iter().map(parcel).collect(),
            outcome: None,
        }
    }

    #[test]
    fn packing_keeps_each_sinks_rows_apart_and_in_order() {
        let mut first = sending(&[("a", 1, "1"), ("b", 1, "2")]);
        let mut second = sending(&[("a", 1, "3"), ("a", 1_000, "4"), ("a", 1, "5")]);
        pack_parcels(&mut [&mut first, &mut second]);
        let packed = [
            ("a", 2, "1\n3"),
            ("b", 1, "2"),
            ("a", 1_000, "4"),
            ("a", 1, "5"),
        ];
        assert_eq!(first.parcels, sending(&packed).parcels);
        assert_eq!(second.parcels, []);
    }
}
