//! `flowx doctor`: examines the servers that a host would use, with its credentials, and changes nothing.

mod clocks;
mod journal;
mod redis;
mod streams;

use std::fmt::Display;

use serde::Serialize;

use crate::error::{Error, Outcome};
use crate::servers::{POSTGRES, REDIS, Servers, variable};
use crate::terminal::{Align, Out, Table};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    level: &'static str,
    check: &'static str,
    message: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, check: &'static str, (level, message): (Level, impl Display)) {
        self.0.push(Finding {
            level: level.as_str(),
            check,
            message: message.to_string(),
        });
    }
}

pub fn run(args: &Args, out: &mut Out) -> Result<Outcome, Error> {
    let (servers, mut findings, mut clocks) = (Servers::new()?, Findings::default(), Vec::new());
    let (redis, postgres) = (variable(REDIS)?, variable(POSTGRES)?);
    if redis.is_some() != postgres.is_some() {
        let advice = format!("`Config::from_env` needs both {REDIS} and {POSTGRES}, or neither");
        findings.add("variables", (Level::Warning, advice));
    }
    let keys = journal::examine(&servers, &mut findings, &mut clocks);
    if let Some(redis) = redis.and_then(|_| streams::examine(&servers, &keys, &mut findings)) {
        redis::examine(&servers, &redis, &keys, &mut findings, &mut clocks);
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
                    finding.level.into(),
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
        .any(|finding| finding.level == Level::Problem.as_str());
    Ok(if has_problem {
        Outcome::Finding
    } else {
        Outcome::Done
    })
}
