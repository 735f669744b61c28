//! `flowx doctor`: examines the servers that a host would use, with its credentials, and changes nothing.

mod clocks;
mod journal;
mod redis;
mod streams;

use std::collections::BTreeMap;
use std::fmt::Display;

use flowx_hosting::admin::StreamAddress;
use serde::Serialize;

use crate::error::{Error, Outcome};
use crate::servers::{POSTGRES, REDIS, Servers, redis_variable, variable};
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

pub fn run(args: &Args, out: &mut Out) -> Result<Outcome, Error> {
    let servers = Servers::new()?;
    let mut findings = Findings::default();
    let mut clocks = Vec::new();
    let redis = variable(REDIS)?;
    let postgres = variable(POSTGRES)?;
    if redis.is_some() != postgres.is_some() {
        let advice = format!("`Config::from_env` needs both {REDIS} and {POSTGRES}, or neither");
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
        // A connection without its variable is one that the program makes itself, or the embedded one.
        if variable(&redis_variable(connection))?.is_some()
            && let Some(redis) = streams::examine(&servers, connection, keys, &mut findings)
        {
            redis::examine(&servers, &redis, keys, &mut findings, &mut clocks);
        }
        if let Some(name) = connection {
            for finding in &mut findings.0[first..] {
                finding.message = format!("{name}: {}", finding.message);
            }
        }
    }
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
