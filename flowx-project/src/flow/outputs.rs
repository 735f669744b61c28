//! The rows that a flow sends and emits.

use std::sync::Arc;

use flowx::EventTime;
use flowx::dynamic::{BuiltEvent, DynamicError, DynamicFlow};
use flowx_engine::data::Value;

use super::steps::Layout;
use super::{Emitting, RowsFrom};
use crate::rows::{Cell, Cells, RowKey, columns_of, rows_of};

pub(super) fn add_outputs(
    mut flow: DynamicFlow,
    layout: &Arc<Layout>,
) -> Result<DynamicFlow, DynamicError> {
    for send in &layout.flow.sends {
        let (own, layout) = (send.clone(), layout.clone());
        let rows = move |values: &[Value]| {
            let rows = own.from.rows(&layout, values)?;
            Ok(rows.iter().map(|row| own.writer.write(row)).collect())
        };
        let schema = send.writer.columns.json_schema();
        flow = flow.send(&send.sink, schema, send.delivery, rows)?;
    }
    for emit in &layout.flow.emits {
        let (own, layout) = (emit.clone(), layout.clone());
        flow = flow.emit(emit.event.clone(), move |values| {
            let rows = own.from.rows(&layout, values)?;
            rows.iter().map(|row| own.event_of(row)).collect()
        })?;
    }
    Ok(flow)
}

impl RowsFrom {
    fn rows(&self, layout: &Layout, values: &[Value]) -> Result<Vec<Cells>, String> {
        let Some(code) = &self.step else {
            let rows = layout.rows.find(values)?;
            return rows.changed_rows(&layout.flow.takes, layout.flow.heading);
        };
        let table = (code.read)(layout.output(values, code.step)?)?;
        let columns = columns_of(&self.columns, &table)?;
        Ok(rows_of(columns, table.num_rows()).collect())
    }
}

impl Emitting {
    fn event_of(&self, row: &[Cell]) -> Result<BuiltEvent, String> {
        let key = (!self.key.is_empty()).then(|| serde_json::to_vec(&RowKey::of(row, &self.key)));
        Ok(BuiltEvent {
            json: self.writer.write(row),
            key: key.transpose().map_err(|error| error.to_string())?,
            time: match self.time.as_ref().map(|(place, _)| &row[*place]) {
                Some(Cell::Int(micros)) => Some(EventTime::from_micros(*micros)),
                _ => None,
            },
        })
    }
}
