//! The `flowx` command. Each subcommand's options and work live in a module of its own.

mod config;
mod demo;
mod doctor;
mod error;
mod explain;
mod files;
mod histogram;
mod input;
mod manifest;
mod new;
mod operate;
mod project;
mod publish;
mod replay;
mod report;
mod results;
mod servers;
mod slots;
mod terminal;

use std::ffi::OsString;
use std::io::Write;

use clap::{CommandFactory, FromArgMatches, Parser};

use error::{Error, Outcome};
use terminal::Out;

const EXIT_CODES: &str = "Exit codes: 0 done; 1 a finding, such as a breaking change; 2 unusable options or \
input; 3 a limit was passed; 4 a server or the disk failed or refused.";

/// Runs projects, tries windows on your own files, compares manifests, and operates a FlowX journal.
#[derive(Parser)]
#[command(name = "flowx", version, after_help = EXIT_CODES)]
enum Command {
    /// Runs the flows of a project file
    Run(project::run::Args),
    /// Prints the present values of the open windows of a project's flow, as JSON Lines
    Peek(project::peek::Args),
    /// Lists every mistake in a project file, and opens no connection
    Check(project::CheckArgs),
    /// Prints the manifest of a project file
    Manifest(project::ManifestArgs),
    /// Prints the JSON Schema of project files, for an editor
    Schema,
    /// Runs files through the windower in order of arrival, and shows the windows and what they missed
    Replay(replay::ReplayArgs),
    /// Windows files whatever the order of their records
    Align(replay::AlignArgs),
    /// Pairs the records of two files that have the same key and are close in time
    Join(replay::join::Args),
    /// Estimates a clock's offset and drift from pairs of observed and reference times
    Drift(replay::drift::Args),
    /// Checks options and records, and lists the problems by line
    Validate(replay::validate::Args),
    /// Measures a file's disorder, and suggests a lateness and a trigger
    Advise(replay::advise::Args),
    /// Sends a file to a Redis stream or a Kafka topic
    Publish(publish::Args),
    /// Writes an example input, configuration and report
    Demo(demo::Args),
    /// Classes each change between two manifests or projects as breaking, additive or neutral
    Diff(manifest::DiffArgs),
    /// Draws the flows of a manifest or a project as a Mermaid flowchart
    Graph(manifest::GraphArgs),
    /// Explains a compile-time or run-time code
    Explain(explain::Args),
    /// Writes a new application or project that runs with no server
    New(new::Args),
    #[command(flatten)]
    Operate(operate::Command),
    /// Checks the servers' connections, versions, permissions, settings and clocks
    Doctor(doctor::Args),
    /// Prints a completion script for a shell
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
}

impl Command {
    fn run(self, out: &mut Out) -> Result<Outcome, Error> {
        match self {
            Self::Run(args) => return project::run::run(&args),
            Self::Peek(args) => project::peek::run(&args, out)?,
            Self::Check(args) => return project::check(&args, out),
            Self::Manifest(args) => project::manifest(&args, out)?,
            Self::Schema => out.write_all(flowx_project::json_schema().as_bytes())?,
            Self::Replay(args) => return replay::replay(&args, out),
            Self::Align(args) => return replay::align(&args, out),
            Self::Join(args) => replay::join::run(&args, out)?,
            Self::Drift(args) => replay::drift::run(&args, out)?,
            Self::Validate(args) => return replay::validate::run(&args, out),
            Self::Advise(args) => replay::advise::run(&args, out)?,
            Self::Publish(args) => return publish::run(&args, out),
            Self::Demo(args) => return demo::run(&args, out),
            Self::Diff(args) => return manifest::diff(&args, out),
            Self::Graph(args) => manifest::graph(&args, out)?,
            Self::Explain(args) => explain::run(&args, out)?,
            Self::New(args) => new::run(&args, out)?,
            Self::Operate(command) => command.run(out)?,
            Self::Doctor(args) => return doctor::run(&args, out),
            Self::Completions { shell } => {
                // The generator panics when its writer fails, so it gets one that cannot.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "flowx", &mut script);
                out.write_all(&script)?;
            }
        }
        Ok(Outcome::Done)
    }
}

fn run(line: Vec<OsString>, out: &mut Out) -> Result<Outcome, Error> {
    let matches = config::parse(Command::command(), line)?;
    Command::from_arg_matches(&matches)
        .map_err(Error::invalid)?
        .run(out)
}

/// Runs a command line, which begins with the program's name, and returns the exit code.
///
/// It acts as the whole program: it sets up logging, and exits after `--help` or a wrong option.
pub fn main(line: Vec<OsString>) -> u8 {
    let mut out = Out::new();
    let outcome = run(line, &mut out);
    let flushed = out.finish();
    match outcome.and_then(|outcome| Ok(flushed.map(|()| outcome)?)) {
        Ok(Outcome::Done) | Err(Error::PipeClosed) => 0,
        Ok(Outcome::Finding) => 1,
        Err(error) => {
            terminal::note(format_args!("error: {error}"));
            error.exit_code()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Scripts depend on these as programs do on the libraries' API.
    #[test]
    fn the_commands_and_flags_are_those_of_the_snapshot() {
        let mut listing = String::new();
        for command in Command::command().get_subcommands() {
            let spelt = |argument: &clap::Arg| match argument.get_long() {
                Some(flag) => format!("--{flag}"),
                None => argument.get_id().as_str().to_uppercase(),
            };
            for argument in command.get_arguments().map(spelt) {
                listing += &format!("flowx {} {argument}\n", command.get_name());
            }
        }
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../api/flowx_cli.txt");
        if std::env::var_os("FLOWX_UPDATE_API").is_some() {
            std::fs::write(path, &listing).unwrap();
        }
        assert_eq!(
            std::fs::read_to_string(path).unwrap(),
            listing,
            "rerun with FLOWX_UPDATE_API=1"
        );
    }
}
