//! `flowx new`: writes an application or a project that runs on the embedded default.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::error::Error;
use crate::files::unwritable;
use crate::terminal::{Out, toml_text};

const IN_A_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'#');
const IN_A_PATH: &AsciiSet = &IN_A_URL.add(b'%').add(b'?').add(b';');
const MAX_NAME_BYTES: usize = 64;
/// What cargo refuses to call a program, and the application's own dependencies.
const TAKEN: &str = "build deps examples incremental test std core alloc flowx flowx-hosting flowx-macros flowx-spec schemars serde tokio tracing tracing-subscriber";

#[derive(clap::Args)]
pub struct Args {
    /// The package's name, and the directory to create
    name: String,
    /// Write a project file, which needs no Rust, instead of a package
    #[arg(long, conflicts_with_all = ["path", "git"])]
    project: bool,
    /// Write an application in Python, instead of one in Rust
    #[arg(long, conflicts_with = "project")]
    python: bool,
    /// Depend on the FlowX checkout in this directory, instead of on this version
    #[arg(long, value_name = "DIR", conflicts_with = "git")]
    path: Option<PathBuf>,
    /// Depend on the FlowX repository at this URL, instead of on this version
    #[arg(long, value_name = "URL")]
    git: Option<String>,
}

/// The TOML that says where a FlowX crate comes from.
fn origin(args: &Args, name: &str) -> Result<String, Error> {
    let Some(checkout) = &args.path else {
        return Ok(match &args.git {
            Some(url) => format!("git = {}", toml_text(url)),
            None => format!("version = {}", toml_text(env!("CARGO_PKG_VERSION"))),
        });
    };
    Ok(format!("path = {}", toml_text(&crate_in(checkout, name)?)))
}

/// The absolute path of a crate's folder.
fn crate_in(checkout: &Path, name: &str) -> Result<String, Error> {
    let directory = std::path::absolute(checkout.join(name))
        .ok()
        .filter(|path| path.join("Cargo.toml").is_file());
    let directory = directory.as_deref().and_then(Path::to_str).ok_or_else(|| {
        Error::invalid(format_args!(
            "{} has no {name}/Cargo.toml, or its path is not UTF-8; give --path the root of a FlowX checkout",
            checkout.display()
        ))
    })?;
    Ok(directory.to_owned())
}

/// The line that has pip install FlowX. It never has the name alone, which may be a stranger's on PyPI.
fn requirement(args: &Args) -> Result<String, Error> {
    let line = match (&args.path, &args.git) {
        (Some(checkout), _) => {
            let path = crate_in(checkout, "flowx-python")?;
            format!("flowx @ file://{}", utf8_percent_encode(&path, IN_A_PATH))
        }
        (_, Some(url)) => {
            let url = utf8_percent_encode(url, IN_A_URL);
            format!("flowx @ git+{url}#subdirectory=flowx-python")
        }
        _ => "# FlowX is not on PyPI. Install its wheel, or list the path of `flowx-python` here."
            .into(),
    };
    Ok(line)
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
    if args.project {
        return project(&args.name, out);
    }
    if args.python {
        return python(args, out);
    }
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
    write_all(&args.name, &files)?;
    out.line(format_args!(
        "Created {}. Its flow is in src/clicks.rs. Next:",
        args.name
    ))?;
    Ok(out.line(format_args!(
        "  cd {} && cargo run && cargo test",
        args.name
    ))?)
}

fn python(args: &Args, out: &mut Out) -> Result<(), Error> {
    let name = &args.name;
    let requirements = format!("{}\npytest\n", requirement(args)?);
    let files = [
        ("requirements.txt", &*requirements),
        (".gitignore", "/.flowx\n/.venv\n__pycache__\n"),
        ("clicks.py", include_str!("../templates/python/clicks.py")),
        ("main.py", include_str!("../templates/python/main.py")),
        (
            "test_clicks.py",
            include_str!("../templates/python/test_clicks.py"),
        ),
    ];
    write_all(name, &files)?;
    out.line(format_args!(
        "Created {name}. Its flow is in clicks.py. Next:"
    ))?;
    Ok(out.line(format_args!(
        "  cd {name} && pip install -r requirements.txt && python main.py && pytest"
    ))?)
}

fn project(name: &str, out: &mut Out) -> Result<(), Error> {
    let files = [
        (
            "project.toml",
            include_str!("../templates/project/project.toml"),
        ),
        ("project.schema.json", &flowx_project::json_schema()),
        (
            "incoming/clicks.csv",
            include_str!("../templates/project/clicks.csv"),
        ),
        (".gitignore", "/.flowx\n"),
    ];
    write_all(name, &files)?;
    out.line(format_args!(
        "Created {name}. Its flow is in project.toml. Next:"
    ))?;
    Ok(out.line(format_args!(
        "  cd {name} && flowx run project.toml --until-caught-up"
    ))?)
}

/// Creates a directory with these files, each by its path there and its text.
fn write_all(name: &str, files: &[(&str, &str)]) -> Result<(), Error> {
    let root = Path::new(name);
    fs::create_dir(root).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Error::invalid(format_args!("{name} exists; choose another name"))
        }
        _ => unwritable(root)(error),
    })?;
    let written = files.iter().try_for_each(|(path, text)| {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        fs::write(path, text)
    });
    // The directory is this run's own, and half of its files would block the next try.
    written
        .inspect_err(|_| drop(fs::remove_dir_all(root)))
        .map_err(unwritable(root))
}
