//! `flowx doctor`: examines the servers that a host would use, with its credentials, and changes nothing.

mod clocks;
mod journal;
mod kafka;
mod redis;
mod slots;
mod streams;

use std::collections::BTreeMap;
use std::fmt::Display;

use flowx_hosting::admin::StreamAddress;
use serde::Serialize;

use crate::error::{Error, Outcome};
use crate::servers::{KAFKA, POSTGRES, REDIS, Servers, Streams, connection_variable, variable};
use crate::terminal::{Align, Out, Table};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// A host runs, and something can be lost or go wrong.
    Warning,
    /// A host does not run, or stops.
    Problem,
}

impl Level {
    fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Problem => "problem",
        }
    }
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    check: &'static str,
    message: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, check: &'static str, (level, message): (Level, impl Display)) {
        self.0.push(Finding {
            level,
            check,
            message: message.to_string(),
        });
    }
}

fn unpaired_variables() -> Result<Option<String>, Error> {
    let has_default = variable(REDIS)?.is_some() || variable(KAFKA)?.is_some();
    let is_unpaired = has_default && variable(POSTGRES)?.is_none();
    Ok(is_unpaired
        .then(|| format!("`Config::from_env` needs {POSTGRES} beside {REDIS} or {KAFKA}")))
}

fn examine_connection(
    servers: &Servers,
    connection: Option<&str>,
    keys: &[String],
    findings: &mut Findings,
    clocks: &mut Vec<clocks::Clock>,
) -> Result<(), Error> {
    let check = if variable(&connection_variable(REDIS, connection))?.is_some() {
        "redis.connection"
    } else if variable(&connection_variable(KAFKA, connection))?.is_some() {
        "kafka.connection"
    } else {
        // The program makes this connection itself, or it is the embedded one.
        return Ok(());
    };
    match servers.streams(connection) {
        Ok(Streams::Kafka(kafka)) => kafka::examine(servers, &kafka, keys, findings),
        Ok(Streams::Redis(redis)) => {
            if streams::examine(servers, &redis, keys, findings) {
                redis::examine(servers, &redis, keys, findings, clocks);
            }
        }
        Err(error) => findings.add(check, (Level::Problem, error)),
    }
    Ok(())
}

pub fn run(args: &Args, out: &mut Out) -> Result<Outcome, Error> {
    let servers = Servers::new()?;
    let mut findings = Findings::default();
    let mut clocks = Vec::new();
    if let Some(advice) = unpaired_variables()? {
        findings.add("variables", (Level::Warning, advice));
    }
    let mut keys = BTreeMap::from([(None, Vec::new())]);
    for stream in journal::examine(&servers, &mut findings, &mut clocks) {
        let StreamAddress { key, connection } = StreamAddress::parse(&stream);
        keys.entry(connection).or_default().push(key);
    }
    for (connection, keys) in &keys {
        let connection = connection.as_deref();
        let first = findings.0.len();
        examine_connection(&servers, connection, keys, &mut findings, &mut clocks)?;
        if let Some(name) = connection {
            for finding in &mut findings.0[first..] {
                finding.message = format!("{name}: {}", finding.message);
            }
        }
    }
    slots::examine(&servers, &mut findings);
    clocks::judge(&clocks, &mut findings);

    out.outlive_reader();
    let mut table = Table::new(&["level", "check", "finding"].map(|name| (name, Align::Left)));
    for finding in &findings.0 {
        if args.json {
            out.json(finding)?;
        } else {
            table.row(
                out,
                vec![
                    finding.level.as_str().into(),
                    finding.check.into(),
                    finding.message.clone(),
                ],
            )?;
        }
    }
    table.flush(out)?;
    let has_problem = findings
        .0
        .iter()
        .any(|finding| finding.level == Level::Problem);
    Ok(if has_problem {
        Outcome::Finding
    } else {
        Outcome::Done
    })
}
