//! Measures FlowX against baselines from the same run, on servers of its own. It needs Linux, for `/proc`.

#![allow(
    clippy::unwrap_used,
    reason = "a benchmark that cannot run has nothing to report"
)]

mod baseline;
mod child;
mod fleet;
mod latency;
mod peers;
mod project;
mod report;
mod rows;
mod sinks;
mod stream;
mod watch;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Arguments {
    /// The rows to measure; all by default
    rows: Vec<Row>,
    /// How many times to measure each
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Records in the main stream
    #[arg(long, default_value_t = 5_000_000)]
    records: u64,
    /// Also run Flink and Bytewax, from the directory in which scripts/bench has installed them
    #[arg(long, value_name = "DIRECTORY")]
    peers: Option<PathBuf>,
    /// Draw the throughput chart into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[arg(long, hide = true)]
    child: Option<child::Workload>,
    #[command(flatten)]
    node: fleet::node::Options,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Row {
    Throughput,
    Kafka,
    Sinks,
    Project,
    /// Only with --peers
    Python,
    Windows,
    Latency,
    Keys,
    Scaling,
    Takeover,
    Lanes,
    Writes,
    Day,
    Idle,
    Telemetry,
}

fn main() {
    let arguments = Arguments::parse();
    if let Some(workload) = arguments.child {
        return child::serve(workload, arguments.records);
    }
    if let Some(lanes) = arguments.node.node_lanes {
        return fleet::node::serve(lanes, &arguments.node);
    }
    let bench = rows::Bench::start(arguments.runs, arguments.records);
    report::header();
    for row in Row::value_variants()
        .iter()
        .filter(|row| arguments.rows.is_empty() || arguments.rows.contains(row))
    {
        match row {
            Row::Throughput => {
                bench.throughput(arguments.peers.as_deref(), arguments.chart.as_deref())
            }
            Row::Kafka => bench.kafka(),
            Row::Sinks => sinks::measure(arguments.runs),
            Row::Project => bench.project(),
            Row::Python => arguments.peers.iter().for_each(|peers| bench.python(peers)),
            Row::Windows => bench.small_windows(),
            Row::Latency => latency::measure(&bench),
            Row::Keys => bench.million_keys(),
            Row::Scaling => bench.scaling(),
            Row::Takeover => fleet::takeover::measure(&bench),
            Row::Lanes => fleet::lanes::measure(&bench, arguments.records),
            Row::Writes => fleet::writes::measure(&bench),
            Row::Day => bench.day(),
            Row::Idle => bench.idle(),
            Row::Telemetry => bench.telemetry(),
        }
    }
}
