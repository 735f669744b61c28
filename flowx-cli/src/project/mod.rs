//! The commands that take a project file.

pub mod peek;
pub mod run;

use std::io::Write;
use std::path::{Path, PathBuf};

use flowx_project::{LoadError, Project};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::error::{Error, Outcome};
use crate::terminal::{Out, counted, note};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The project, in TOML or JSON
    project: PathBuf,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ManifestArgs {
    /// The project, in TOML or JSON
    project: PathBuf,
}

fn runtime() -> Result<Runtime, Error> {
    Runtime::new().map_err(|error| Error::System(format!("cannot start threads: {error}")))
}

/// For a command that needs a project with no mistake.
pub fn load(path: &Path) -> Result<Project, Error> {
    match runtime()?.block_on(Project::load(path)) {
        Ok(project) => Ok(project),
        Err(LoadError::Mistakes(mistakes)) => {
            mistakes.iter().for_each(note);
            Err(Error::invalid(format_args!(
                "{} has {}",
                path.display(),
                counted(mistakes.len() as u64, "mistake")
            )))
        }
        Err(other) => Err(Error::invalid(other)),
    }
}

pub fn check(args: &CheckArgs, out: &mut Out) -> Result<Outcome, Error> {
    let mistakes = match runtime()?.block_on(Project::load(&args.project)) {
        Ok(_) => Vec::new(),
        Err(LoadError::Mistakes(mistakes)) => mistakes,
        Err(other) => return Err(Error::invalid(other)),
    };
    out.outlive_reader();
    for mistake in &mistakes {
        if args.json {
            out.json(&json!({
                "type": "mistake",
                "file": mistake.file.to_string_lossy(),
                "line": mistake.line,
                "column": mistake.column,
                "code": mistake.code.to_string(),
                "message": mistake.message,
            }))?;
        } else {
            out.line(mistake)?;
        }
    }
    match mistakes.len() as u64 {
        count if args.json => out.json(&json!({ "type": "summary", "mistakes": count }))?,
        0 => out.line("No mistakes.")?,
        count => out.line(format_args!(
            "{}. `flowx explain CODE` says more of each.",
            counted(count, "mistake")
        ))?,
    }
    Ok(if mistakes.is_empty() {
        Outcome::Done
    } else {
        Outcome::Finding
    })
}

pub fn manifest(args: &ManifestArgs, out: &mut Out) -> Result<(), Error> {
    Ok(out.write_all(load(&args.project)?.manifest().to_json().as_bytes())?)
}
