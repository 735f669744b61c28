//! `flowx new`: writes an application that runs on the embedded default.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::files::unwritable;
use crate::terminal::Out;

const MAX_NAME_BYTES: usize = 64;
/// What cargo refuses to call a program, and the application's own dependencies.
const TAKEN: &str = "build deps examples incremental test std core alloc flowx flowx-hosting flowx-macros flowx-spec schemars serde tokio tracing tracing-subscriber";

#[derive(clap::Args)]
pub struct Args {
    /// The package's name, and the directory to create
    name: String,
    /// Depend on the FlowX checkout in this directory, instead of on this version
    #[arg(long, value_name = "DIR", conflicts_with = "git")]
    path: Option<PathBuf>,
    /// Depend on the FlowX repository at this URL, instead of on this version
    #[arg(long, value_name = "URL")]
    git: Option<String>,
}

/// A TOML string, whose escapes include JSON's.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text)
        .to_string()
        .replace('\x7f', "\\u007f")
}

/// The TOML that says where a FlowX crate comes from.
fn origin(args: &Args, name: &str) -> Result<String, Error> {
    let Some(checkout) = &args.path else {
        return Ok(match &args.git {
            Some(url) => format!("git = {}", quoted(url)),
            None => format!("version = {}", quoted(env!("CARGO_PKG_VERSION"))),
        });
    };
    let directory = std::path::absolute(checkout.join(name))
        .ok()
        .filter(|path| path.join("Cargo.toml").is_file());
    let directory = directory.as_deref().and_then(Path::to_str).ok_or_else(|| {
        Error::invalid(format_args!(
            "{} has no {name}/Cargo.toml, or its path is not UTF-8; give --path the root of a FlowX checkout",
            checkout.display()
        ))
    })?;
    Ok(format!("path = {}", quoted(directory)))
}

fn check_name(name: &str) -> Result<(), Error> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    if name.len() > MAX_NAME_BYTES
        || !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || !name.chars().all(is_plain)
    {
        return Err(Error::invalid(format_args!(
            "{name:?} cannot name a package; use up to {MAX_NAME_BYTES} letters, digits, `-` and `_`, beginning with a letter"
        )));
    }
    if TAKEN
        .split(' ')
        .any(|taken| taken == name.replace('_', "-"))
    {
        return Err(Error::invalid(format_args!(
            "cargo or a dependency has the name {name:?}; choose another"
        )));
    }
    Ok(())
}

pub fn run(args: &Args, out: &mut Out) -> Result<(), Error> {
    check_name(&args.name)?;
    let flowx = origin(args, "flowx")?;
    let hosting = origin(args, "flowx-hosting")?;
    let manifest = format!(
        include_str!("../templates/new/manifest.toml.in"),
        name = args.name,
        flowx = flowx,
        hosting = hosting
    );
    let files = [
        ("Cargo.toml", &*manifest),
        (".gitignore", "/target\n/.flowx\n"),
        ("src/main.rs", include_str!("../templates/new/main.rs")),
        ("src/clicks.rs", include_str!("../templates/new/clicks.rs")),
    ];
    let root = Path::new(&args.name);
    fs::create_dir(root).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Error::invalid(format_args!("{} exists; choose another name", args.name))
        }
        _ => unwritable(root)(error),
    })?;
    let written = fs::create_dir(root.join("src")).and_then(|()| {
        files
            .iter()
            .try_for_each(|(name, text)| fs::write(root.join(name), text))
    });
    // The directory is this run's own, and half an application would block the next try.
    written
        .inspect_err(|_| drop(fs::remove_dir_all(root)))
        .map_err(unwritable(root))?;
    out.line(format_args!(
        "Created {}. Its flow is in src/clicks.rs. Next:",
        args.name
    ))?;
    Ok(out.line(format_args!(
        "  cd {} && cargo run && cargo test",
        args.name
    ))?)
}
