//! The commands that read a manifest.

mod changes;
mod mermaid;
mod schema;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flowx_engine::manifest::model::{Manifest, VERSION};

use crate::error::{Error, Outcome};
use crate::files::read_text;
use crate::terminal::Out;
use changes::{Change, Class};

const MAX_MIB: u64 = 64;

#[derive(clap::Args)]
pub struct DiffArgs {
    /// The manifest or project that is deployed
    old: PathBuf,
    /// The one that would replace it
    new: PathBuf,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct GraphArgs {
    /// The manifest or project
    manifest: PathBuf,
    /// Draw only the flow with this id
    #[arg(long)]
    flow: Option<String>,
}

fn is_project(path: &Path, text: &str) -> bool {
    #[derive(serde::Deserialize)]
    struct Project {
        #[serde(rename = "format")]
        _format: serde::de::IgnoredAny,
    }

    path.extension()
        .is_some_and(|extension| extension == "toml")
        || serde_json::from_str::<Project>(text).is_ok()
}

fn load(path: &Path) -> Result<Manifest, Error> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        manifest_version: u32,
    }

    let name = path.display();
    let mut text = read_text(path, MAX_MIB)?;
    if is_project(path, &text) {
        text = crate::project::load(path)?.manifest().to_json();
    }
    let text = &text;
    let unusable = |error| {
        Error::invalid(format_args!(
            "{name} is not a manifest ({error}); write one with `flowx::Manifest::to_json`"
        ))
    };
    match serde_json::from_str::<Versioned>(text)
        .map_err(unusable)?
        .manifest_version
    {
        VERSION => serde_json::from_str(text).map_err(unusable),
        other => Err(Error::invalid(format_args!(
            "{name} has manifest version {other}, and this command reads {VERSION}; install the flowx-cli that matches the application"
        ))),
    }
}

pub fn diff(args: &DiffArgs, out: &mut Out) -> Result<Outcome, Error> {
    let changes = changes::between(&load(&args.old)?, &load(&args.new)?);
    out.outlive_reader();
    print(&changes, args.json, out)?;
    let breaks = changes.iter().any(|change| change.class == Class::Breaking);
    Ok(if breaks {
        Outcome::Finding
    } else {
        Outcome::Done
    })
}

fn print(changes: &[Change], json: bool, out: &mut Out) -> io::Result<()> {
    let [breaking, additive, neutral] =
        [Class::Breaking, Class::Additive, Class::Neutral].map(|class| {
            changes
                .iter()
                .filter(|change| change.class == class)
                .count()
        });
    if json {
        changes.iter().try_for_each(|change| out.json(change))?;
        return out.json(
            &serde_json::json!({ "type": "summary", "breaking": breaking, "additive": additive, "neutral": neutral }),
        );
    } else if changes.is_empty() {
        return out.line("No difference.");
    }
    for Change {
        class,
        subject,
        message,
    } in changes
    {
        out.line(format_args!("{:8}  {subject}: {message}", spelt(class)))?;
    }
    out.line(format_args!(
        "{breaking} breaking, {additive} additive, {neutral} neutral."
    ))
}

pub fn graph(args: &GraphArgs, out: &mut Out) -> Result<(), Error> {
    let mut manifest = load(&args.manifest)?;
    if let Some(only) = &args.flow {
        if !manifest.flows.contains_key(only) {
            let ids = manifest.flows.into_keys().collect::<Vec<_>>().join(", ");
            return Err(Error::invalid(format_args!(
                "the manifest has no flow {only:?}; it has {ids}"
            )));
        }
        manifest.flows.retain(|id, _| id == only);
    }
    Ok(out.write_all(mermaid::draw(&manifest).as_bytes())?)
}

/// A value as the manifest spells it, without quotes.
fn spelt(value: &impl serde::Serialize) -> String {
    match serde_json::to_value(value).unwrap_or_default() {
        serde_json::Value::String(text) => text,
        serde_json::Value::Null => "none".into(),
        other => other.to_string(),
    }
}
