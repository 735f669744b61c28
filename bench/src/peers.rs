//! Flink, Kafka Streams and Bytewax on the same streams. Their jobs are in `bench/peers`.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use flowx_tests::{TestKafka, TestRedis};

use crate::child::{Cost, Running, peak_mib};

#[derive(Debug, Clone, Copy)]
pub enum Peer {
    Flink,
    Bytewax,
}

impl Peer {
    pub fn label(self) -> &'static str {
        match self {
            Self::Flink => "Flink 2.3, with no database",
            Self::Bytewax => "Bytewax 0.21, with no database",
        }
    }

    /// Runs the sample's job on Redis.
    pub fn measure(self, installed: &Path, redis: &TestRedis, records: u64) -> Cost {
        let mut command = match self {
            Self::Flink => flink("TelemetryJob"),
            Self::Bytewax => {
                let python = installed.canonicalize().unwrap().join("venv/bin/python");
                let mut command = Command::new(python);
                command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/peers/bytewax_job.py"));
                command
            }
        };
        command.arg(redis.url().rsplit(':').next().unwrap());
        run(command, installed, records).remove(0)
    }
}

/// A job on Kafka.
#[derive(Clone, Copy)]
pub enum KafkaJob<'a> {
    /// The sample's, over this many records.
    FlinkSample(u64),
    StreamsSample(u64),
    /// A Nexmark query.
    FlinkQuery(&'a str),
}

impl KafkaJob<'_> {
    /// Runs it once for each name in one JVM, and leaves out the first run, which warms that up.
    pub fn measure(self, installed: &Path, kafka: &TestKafka, names: &[String]) -> Vec<Cost> {
        let (mut command, job, records) = match self {
            Self::FlinkSample(records) => (flink("FlinkKafkaJobs"), "telemetry".into(), records),
            Self::StreamsSample(records) => (
                java("streams/*", "StreamsJob"),
                records.to_string(),
                records,
            ),
            Self::FlinkQuery(query) => (flink("FlinkKafkaJobs"), query.into(), 0),
        };
        command.args([job, kafka.url()]).args(names);
        run(command, installed, records).split_off(1)
    }
}

fn java(libraries: &str, class: &str) -> Command {
    let mut command = Command::new("java");
    for package in ["util", "lang"] {
        command.arg(format!("--add-opens=java.base/java.{package}=ALL-UNNAMED"));
    }
    // The heap of a task manager in Flink's default configuration is half of this.
    command.args(["-Xmx1g", "-XX:+UseParallelGC"]);
    command.args(["-cp", &format!(".:{libraries}"), class]);
    command
}

fn flink(class: &str) -> Command {
    java("pyflink/lib/*", class)
}

/// A cost for each line that the program prints. The seconds are the job's own, which leave its start-up out.
fn run(mut command: Command, installed: &Path, records: u64) -> Vec<Cost> {
    let log = installed.join("errors.log");
    command
        .current_dir(installed)
        .stdout(Stdio::piped())
        .stderr(File::create(&log).unwrap());
    let mut child = Running(command.spawn().unwrap());
    let mut mib = 0.0;
    while child.0.try_wait().unwrap().is_none() {
        mib = peak_mib(child.0.id()).unwrap_or(mib);
        std::thread::sleep(Duration::from_millis(50));
    }
    let has_succeeded = child.0.wait().unwrap().success();
    assert!(has_succeeded, "a peer failed; see {}", log.display());
    let printed = std::io::read_to_string(child.0.stdout.take().unwrap()).unwrap();
    let cost = |line: &str| {
        let report: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!(report["records"], records, "a peer lost records");
        Cost {
            seconds: report["seconds"].as_f64().unwrap(),
            mib,
            cpu_seconds: None,
        }
    };
    let reports = printed.lines().filter(|line| line.starts_with('{'));
    reports.map(cost).collect()
}
