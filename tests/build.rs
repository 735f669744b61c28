//! Makes a function of each Rust example on the connectors' pages, so that a test can run it against real servers.
//!
//! An example is named after its page and its heading. One that has no `main` adds to a `config`.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const PAGES: [&str; 5] = ["connectors", "files", "postgresql", "clickhouse", "http"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut code = String::new();
    for page in PAGES {
        let path = format!("../docs/{page}.md");
        println!("cargo::rerun-if-changed={path}");
        for section in fs::read_to_string(path)?.split("\n## ") {
            let Some((_, rest)) = section.split_once("```rust\n") else {
                continue;
            };
            let (example, rest) = rest.split_once("```").ok_or("an example has no end")?;
            if rest.contains("```rust") {
                return Err(format!("a section of {page}.md has two examples").into());
            }
            let heading = section
                .lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("# ");
            let name = format!("{page}_{heading}")
                .to_lowercase()
                .replace(|c: char| !c.is_alphanumeric(), "_");
            if example.contains("fn main(") {
                writeln!(
                    code,
                    "mod {name} {{\n{example}\npub fn run() {{ main().unwrap() }} }}"
                )?;
            } else {
                writeln!(
                    code,
                    "#[allow(clippy::let_and_return)] async fn {name}(config: Config) -> Outcome<Config> {{\n{example}\nOk(config) }}"
                )?;
            }
        }
    }
    Ok(fs::write(
        Path::new(&env::var("OUT_DIR")?).join("examples.rs"),
        code,
    )?)
}
