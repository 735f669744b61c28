//! Flows that are declared in project files.

mod commands;
mod hosted;
mod manual;
mod mistakes;
mod reference;
mod revisions;
mod servers;
mod shapes;
mod sql;
mod stored;

use serde_json::Value;

use crate::{Desk, Ran};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

impl Desk {
    /// A project `p.toml` whose one flow reads these records from the feed `in`, and prints its rows.
    fn with_flow(records: &str, flow: &str) -> Self {
        let desk = Desk::with("in.txt", records);
        desk.write_flow(flow);
        desk
    }

    fn write_flow(&self, flow: &str) {
        // A feed that no flow reads is a mistake.
        let feed = if flow.contains("'in'") {
            "feeds.in.file = 'in.txt'"
        } else {
            ""
        };
        let head = "[flows.f]\nside_output = 'table'\nsinks.out.print = 'stdout'";
        self.write("p.toml", format!("format = 1\n{feed}\n{head}\n{flow}\n"));
    }

    fn batch(&self) -> Ran {
        self.run("run p.toml --batch")
    }
}

impl Ran {
    /// Some columns of each printed row, as `a b; a b`.
    fn rows(&self, columns: &str) -> String {
        let cell = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
        let row = |line: &Value| {
            let cells = columns.split(' ').map(|column| {
                cell(
                    line.get(column)
                        .unwrap_or_else(|| panic!("no {column} in {line}")),
                )
            });
            cells.collect::<Vec<_>>().join(" ")
        };
        self.lines().iter().map(row).collect::<Vec<_>>().join("; ")
    }

    /// The reason of each record that a batch has diverted.
    fn diverted(&self) -> Vec<String> {
        let records = self
            .err
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        records
            .map(|record| record["reason"].as_str().unwrap().to_owned())
            .collect()
    }
}
