//! Options from a TOML or JSON file. Its keys are the flags' names and become flags, so there is
//! one list of options and one check of each.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use serde_json::Value;

use crate::error::Error;
use crate::files::read_text;

const MAX_MIB: u64 = 1;

#[derive(clap::Args)]
pub struct ConfigFile {
    /// A TOML or JSON file of options, named as the flags are. A flag wins over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn load(path: &Path) -> Result<BTreeMap<String, Value>, Error> {
    let text = read_text(path, MAX_MIB)?;
    let parsed = if text.trim_start().starts_with('{') {
        serde_json::from_str(&text).map_err(|error| error.to_string())
    } else {
        toml::from_str(&text).map_err(|error| {
            let before = error
                .span()
                .and_then(|span| text.get(..span.start))
                .unwrap_or_default();
            format!(
                "line {}: {}",
                before.matches('\n').count() + 1,
                error.message()
            )
        })
    };
    parsed.map_err(|why| {
        Error::invalid(format_args!(
            "{} is not TOML or a JSON object: {why}",
            path.display()
        ))
    })
}

fn settings(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    let named = command
        .get_arguments()
        .filter_map(|arg| Some((arg.get_long()?, arg)));
    named.filter(|(name, _)| !["config", "help"].contains(name))
}

/// Parses a command line, with what its `--config` file adds. A mistake in the line itself ends the process.
pub fn parse(root: Command, mut line: Vec<OsString>) -> Result<ArgMatches, Error> {
    let matches = root.clone().get_matches_from(&line);
    let Some((name, given)) = matches.subcommand() else {
        return Ok(matches);
    };
    let path = given.try_get_one::<PathBuf>("config").ok().flatten();
    let Some((command, path)) = root.find_subcommand(name).zip(path) else {
        return Ok(matches);
    };
    let refuse = |why: String| Error::invalid(format_args!("{}: {why}", path.display()));

    // One file serves every command that takes one, so a key of another command is no mistake.
    let sharing = root
        .get_subcommands()
        .filter(|other| other.get_arguments().any(|arg| arg.get_id() == "config"));
    let known: BTreeSet<_> = sharing.flat_map(settings).map(|(name, _)| name).collect();
    let is_given =
        |arg: &Arg| given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let mut added = Vec::new();
    for (key, value) in load(path)? {
        let flag = key.replace('_', "-");
        if !known.contains(flag.as_str()) {
            let nearest = known
                .iter()
                .map(|name| {
                    (
                        strsim::damerau_levenshtein(name, &flag[..flag.floor_char_boundary(64)]),
                        name,
                    )
                })
                .min();
            return Err(refuse(match nearest {
                Some((..=2, name)) => format!("`{key}` is not an option; did you mean `{name}`?"),
                _ => format!(
                    "`{key}` is not an option; the keys are the flags of `flowx {name} --help`, outside any table"
                ),
            }));
        }
        let Some((_, arg)) = settings(command).find(|(name, _)| *name == flag) else {
            continue;
        };
        if is_given(arg)
            || command
                .get_arg_conflicts_with(arg)
                .into_iter()
                .any(is_given)
        {
            continue;
        }
        for value in value
            .as_array()
            .map_or(std::slice::from_ref(&value), Vec::as_slice)
        {
            match (value, arg.get_action().takes_values()) {
                (Value::Null, _) | (Value::Bool(false), false) => {}
                (Value::Bool(true), false) => added.push(format!("--{flag}")),
                (Value::String(text), true) => added.push(format!("--{flag}={text}")),
                (Value::Number(number), true) => added.push(format!("--{flag}={number}")),
                (_, true) => {
                    return Err(refuse(format!("`{key}` takes text in quotes, or a number")));
                }
                (_, false) => return Err(refuse(format!("`{key}` is true or false"))),
            }
        }
    }
    // Straight after the subcommand, and so before any `--`.
    let after = line
        .iter()
        .skip(1)
        .position(|word| word == name)
        .map_or(line.len(), |at| at + 2);
    line.splice(after..after, added.into_iter().map(OsString::from));
    root.clone().try_get_matches_from(line).map_err(|error| {
        let said = error.to_string();
        let cause = said
            .split("\n\n")
            .next()
            .unwrap_or_default()
            .trim_start_matches("error: ");
        refuse(cause.lines().map(str::trim).collect::<Vec<_>>().join(" "))
    })
}
