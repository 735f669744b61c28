//! Runs the built `flowx` command as a person would.

#![allow(
    clippy::unwrap_used,
    reason = "a test's helpers have no caller to report to"
)]

mod agreement;
mod commands;
mod connecting;
mod connectors;
mod diagnosis;
mod differential;
mod drift;
mod files;
mod inputs;
mod join;
mod kafka;
mod manifest;
mod operate;
mod projects;
mod replay;
mod report;
mod setup;
mod site;
mod stage;
mod streams;
mod times;
mod trim;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

/// A scratch directory in which the command runs.
struct Desk {
    directory: tempfile::TempDir,
    redis: Option<String>,
    kafka: Option<String>,
    postgres: Option<String>,
}

#[derive(Debug)]
struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Desk {
    fn new() -> Self {
        Self {
            directory: tempfile::tempdir().unwrap(),
            redis: None,
            kafka: None,
            postgres: None,
        }
    }

    fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let desk = Self::new();
        desk.write(name, content);
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flowx"));
        command
            .args(line.split_whitespace())
            .current_dir(&self.directory)
            .stdin(Stdio::null());
        for name in [
            "FLOWX_REDIS_CONNECTION",
            "FLOWX_KAFKA_CONNECTION",
            "FLOWX_POSTGRES_CONNECTION",
            "FLOWX_DATA_DIR",
        ] {
            command.env_remove(name);
        }
        command.envs(self.kafka.iter().map(|url| ("FLOWX_KAFKA_CONNECTION", url)));
        command.envs(self.redis.iter().map(|url| ("FLOWX_REDIS_CONNECTION", url)));
        command.envs(
            self.postgres
                .iter()
                .map(|url| ("FLOWX_POSTGRES_CONNECTION", url)),
        );
        command
    }

    fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    #[track_caller]
    fn json(&self, line: &str) -> Vec<Value> {
        self.run(&format!("{line} --json")).exits(0).lines()
    }
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            code: output.status.code().unwrap(),
            out,
            err,
        }
    }

    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self:?}");
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(
            self.out.contains(text) || self.err.contains(text),
            "no {text:?} in\n{}{}",
            self.out,
            self.err
        );
        self
    }

    fn lines(&self) -> Vec<Value> {
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// Some fields of each line of one type, as `a b; a b`.
fn pick(lines: &[Value], kind: &str, fields: &str) -> String {
    let row = |line: &Value| {
        fields
            .split(' ')
            .map(|field| line[field].to_string())
            .collect::<Vec<_>>()
            .join(" ")
    };
    lines
        .iter()
        .filter(|line| line["type"] == kind)
        .map(row)
        .collect::<Vec<_>>()
        .join("; ")
        .replace('"', "")
}
