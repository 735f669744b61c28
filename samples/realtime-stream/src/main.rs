//! The sample's command line.

mod demo;

use std::error::Error;
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};
use flowx::SideOutput;
use flowx_hosting::{Config, Host};
use realtime_stream::corrected::correct_per_device;
use realtime_stream::fleet::aggregate_fleet;
use realtime_stream::per_device::aggregate_per_device;
use realtime_stream::storage::{RejectedReadings, TABLES};
use realtime_stream::telemetry::{DetectAnomalies, aggregate_telemetry};

/// Aggregates device telemetry by the minute. With no command, it shows itself on made-up readings.
///
/// It uses Redis and PostgreSQL when FLOWX_REDIS_CONNECTION and FLOWX_POSTGRES_CONNECTION are set,
/// and otherwise files in FLOWX_DATA_DIR (default .flowx). FLOWX_HTTP=127.0.0.1:9464 serves a live page.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// What other copies call this one
    #[arg(long, env = "FLOWX_SAMPLE_NODE", global = true)]
    node: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Writes made-up telemetry, continuing the series
    Produce {
        /// Each batch is ten seconds of readings
        #[arg(long, default_value_t = 60)]
        batches: u32,
        /// The flow whose streams to write
        #[arg(long, value_enum, default_value_t = Which::Aggregate)]
        flow: Which,
    },
    /// Aggregates the stream until it is signalled
    Consume {
        #[arg(long, value_enum, default_value_t = Which::Aggregate)]
        flow: Which,
        /// Exit once everything in the stream has been read
        #[arg(long)]
        until_caught_up: bool,
    },
    /// Prints the manifest
    Manifest,
}

#[derive(Clone, Copy, ValueEnum)]
enum Which {
    Aggregate,
    PerDevice,
    /// Per-device as a fold, whose rows late readings correct for an hour
    Corrected,
    /// One fold over four partitions, which nodes share
    Fleet,
    /// The rows of per-device as Parquet, in the folder FLOWX_SAMPLE_ARCHIVE
    #[cfg(feature = "parquet")]
    Archive,
}

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn host(config: &Config, flow: Which, side_output: impl SideOutput) -> Host {
    let host = Host::builder(config.clone());
    match flow {
        Which::Aggregate => host
            .subscribe(aggregate_telemetry, side_output)
            .provide(DetectAnomalies::above(30.0)),
        Which::Fleet => host.subscribe(aggregate_fleet, side_output),
        Which::PerDevice => host.subscribe(aggregate_per_device, side_output),
        Which::Corrected => host.subscribe(correct_per_device, side_output),
        #[cfg(feature = "parquet")]
        Which::Archive => archive_host(config)
            .subscribe(realtime_stream::archive::archive_per_device, side_output),
    }
}

#[cfg(feature = "parquet")]
fn archive_host(config: &Config) -> Host {
    let folder = std::env::var_os("FLOWX_SAMPLE_ARCHIVE").unwrap_or("archive".into());
    // A real archive would gather for minutes. This one is meant to be watched.
    let sink = flowx_hosting::FolderSink::parquet(folder)
        .roll_after(std::time::Duration::from_millis(1_500));
    Host::builder(config.clone().sink(realtime_stream::archive::SINK, sink))
}

async fn connect(node: Option<String>) -> Outcome<Config> {
    let config = node
        .into_iter()
        .fold(Config::from_env().await?, Config::node);
    println!("Using {}.", config.summary());
    config.database()?.setup(TABLES).await?;
    Ok(config)
}

async fn run(Arguments { command, node }: Arguments) -> Outcome {
    match command {
        None => demo::show(&connect(node).await?).await?,
        Some(Command::Produce { batches, flow }) => {
            demo::produce(
                &connect(node).await?,
                flow,
                batches,
                std::time::Duration::ZERO,
            )
            .await?
        }
        Some(Command::Consume {
            flow,
            until_caught_up,
        }) => {
            let config = connect(node).await?;
            let host = host(&config, flow, RejectedReadings(config.database()?));
            let job = if until_caught_up {
                host.until_caught_up()
            } else {
                host
            }
            .start()
            .await?;
            job.run_until_signal().await?;
        }
        Some(Command::Manifest) => print!("{}", realtime_stream::manifest().to_json()),
    }
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let level = if arguments.command.is_some() {
        tracing_subscriber::filter::LevelFilter::INFO
    } else {
        tracing_subscriber::filter::LevelFilter::WARN
    };
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_max_level(level)
        .init();
    match run(arguments).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
