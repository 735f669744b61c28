//! Measures FlowX against baselines from the same run, on servers of its own. It needs Linux, for `/proc`.

#![allow(
    clippy::unwrap_used,
    reason = "a benchmark that cannot run has nothing to report"
)]

mod baseline;
mod child;
mod fleet;
mod kafka;
mod latency;
mod nexmark;
mod peers;
mod project;
mod report;
mod rows;
mod sinks;
mod stream;
mod watch;
mod windows;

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
    /// Also run Flink, Kafka Streams and Bytewax, from the directory in which scripts/bench has installed them
    #[arg(long, value_name = "DIRECTORY")]
    peers: Option<PathBuf>,
    /// Draw the throughput chart into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Print the other packages that the rows need, and measure nothing
    #[arg(long, hide = true)]
    packages: bool,
    /// Only these of the Nexmark queries
    #[arg(long)]
    query: Vec<nexmark::Query>,
    #[arg(long, hide = true)]
    topic: Option<String>,
    #[arg(long, hide = true)]
    child: Option<child::Workload>,
    #[command(flatten)]
    node: fleet::node::Options,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Row {
    Throughput,
    Kafka,
    /// Only with --peers
    Nexmark,
    Sinks,
    Project,
    /// Only with --peers
    Python,
    Windows,
    Hops,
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
    if let Some(topic) = arguments.topic {
        return nexmark::serve(arguments.query[0], topic);
    }
    if let Some(lanes) = arguments.node.node_lanes {
        return fleet::node::serve(lanes, &arguments.node);
    }
    let peers = arguments.peers.as_deref();
    let is_wanted = |row: &&Row| arguments.rows.is_empty() || arguments.rows.contains(row);
    let rows = Row::value_variants().iter().filter(is_wanted);
    if arguments.packages {
        for row in rows {
            match row {
                Row::Project => println!("flowx-cli"),
                Row::Python if peers.is_some() => println!("flowx-python"),
                _ => {}
            }
        }
        return;
    }
    let bench = rows::Bench::start(arguments.runs, arguments.records);
    report::header();
    for row in rows {
        match row {
            Row::Throughput => bench.throughput(peers, arguments.chart.as_deref()),
            Row::Kafka => kafka::measure(&bench, peers),
            Row::Nexmark => peers
                .into_iter()
                .for_each(|peers| nexmark::measure(&bench, peers, &arguments.query)),
            Row::Sinks => sinks::measure(arguments.runs),
            Row::Project => bench.project(),
            Row::Python => peers.into_iter().for_each(|peers| bench.python(peers)),
            Row::Windows => windows::small(&bench),
            Row::Hops => windows::hops(&bench),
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
