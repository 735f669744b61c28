//! A record with a field of each kind that is easily misread.

use flowx::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::at;

/// Takes any number or text, as the decimal types do, and keeps the digits that it was given.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Decimal(pub String);

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        Ok(Self(
            serde_json::Value::deserialize(reader)?
                .to_string()
                .replace('"', ""),
        ))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Invoice {
    pub id: String,
    #[event_time(format = "%d/%m/%Y %H:%M")]
    pub time: EventTime,
    #[schemars(with = "String")]
    pub net: Decimal,
    #[schemars(with = "f64")]
    pub gross: Decimal,
    pub weight: f64,
    pub discount: Option<f32>,
    pub buyer: Option<String>,
}

#[flow("test.invoices", version = "1.0.0", profile = Streaming)]
#[stream_trigger(
    "invoices",
    window = "tumbling:1m",
    max_ahead = "off",
    payload = "body"
)]
pub fn invoices(flow: Start<WindowBatch<Invoice>>) -> Flow<()> {
    flow.done()
}

pub fn invoice() -> Invoice {
    Invoice {
        id: "inv-3".into(),
        time: at(86_400),
        ..Invoice::default()
    }
}
