//! Flink and Bytewax on the same stream. Their jobs are in `bench/peers`.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use flowx_tests::TestRedis;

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

    /// The seconds are the job's own, which leave its start-up out.
    pub fn measure(self, installed: &Path, redis: &TestRedis, records: u64) -> Cost {
        let mut command = match self {
            Self::Flink => Command::new("java"),
            Self::Bytewax => {
                Command::new(installed.canonicalize().unwrap().join("venv/bin/python"))
            }
        };
        match self {
            Self::Flink => {
                let opens = ["util", "lang"]
                    .map(|package| format!("--add-opens=java.base/java.{package}=ALL-UNNAMED"));
                command
                    .args(opens)
                    .args(["-cp", ".:pyflink/lib/*", "TelemetryJob"])
            }
            Self::Bytewax => {
                command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/peers/bytewax_job.py"))
            }
        };
        command
            .arg(redis.url().rsplit(':').next().unwrap())
            .current_dir(installed)
            .stdout(Stdio::piped())
            .stderr(Stdio::null());

        let mut child = Running(command.spawn().unwrap());
        let mut mib = 0.0;
        while child.0.try_wait().unwrap().is_none() {
            mib = peak_mib(child.0.id()).unwrap_or(mib);
            std::thread::sleep(Duration::from_millis(50));
        }
        let printed = std::io::read_to_string(child.0.stdout.take().unwrap()).unwrap();
        let report: serde_json::Value = serde_json::from_str(
            printed
                .lines()
                .last()
                .unwrap_or_else(|| panic!("{self:?} failed")),
        )
        .unwrap();
        assert_eq!(report["records"], records, "{self:?} lost records");
        Cost {
            seconds: report["seconds"].as_f64().unwrap(),
            mib,
            cpu_seconds: None,
        }
    }
}
