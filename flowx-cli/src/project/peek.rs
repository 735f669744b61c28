//! `flowx peek`: the present values of a flow's open windows.

use std::io::Write;
use std::path::PathBuf;

use flowx_hosting::Config;
use flowx_project::OpenRow;

use super::{load, runtime};
use crate::error::Error;
use crate::terminal::Out;

#[derive(clap::Args)]
pub struct Args {
    /// The project, in TOML or JSON
    project: PathBuf,
    /// The id of a flow with aggregates
    flow: String,
    /// Only this key. Repeat it for each field of the key
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    key: Vec<String>,
}

pub fn run(args: &Args, out: &mut Out) -> Result<(), Error> {
    let project = load(&args.project)?;
    let rows = runtime()?.block_on(async {
        let host = project.host(Config::from_env().await?).await?;
        project.open_rows(&host.peek(), &args.flow).await
    })?;
    let rows = rows
        .ok_or_else(|| Error::invalid(format_args!("the project has no flow {:?}", args.flow)))?;
    for row in rows.iter().filter(|row| has_key(row, &args.key)) {
        writeln!(out, "{}", row.json)?;
    }
    Ok(())
}

/// A text is given without the quotes that its JSON has.
fn has_key(row: &OpenRow, wanted: &[String]) -> bool {
    let is_same = |(json, wanted): (&String, &String)| {
        serde_json::from_str::<String>(json)
            .as_ref()
            .unwrap_or(json)
            == wanted
    };
    wanted.len() <= row.key.len() && row.key.iter().zip(wanted).all(is_same)
}
