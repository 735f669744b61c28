//! `flowx demo`: writes made-up readings with the faults that real ones have, and replays them.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use flowx_spec::format_time;

use crate::error::{Error, Outcome};
use crate::files::Draft;
use crate::terminal::{Out, note};

const SECOND: i64 = 1_000_000;
/// 2026-01-01T12:00:00Z.
const START: i64 = 1_767_268_800 * SECOND;
const CONFIG: &str = r#"# Each key is a flag of `flowx replay`, and a flag on the command line wins.
time = "event_time"
input_field = "device_id"
optional = ["roof"]
value = "temperature_c"
window = "tumbling:1m"
lateness = "10s"
"#;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write readings.csv, flowx.toml and report/
    #[arg(default_value = "flowx-demo")]
    directory: PathBuf,
}

/// Twelve minutes of four sensors. One loses its link and sends its backlog, which is late since it
/// is optional; one is switched off for a while, and one garbles a few readings.
fn readings() -> String {
    let mut random = fastrand::Rng::with_seed(7);
    let mut rows = Vec::new();
    for (device, usual, every) in [
        ("boiler", 68.0, 2),
        ("cellar", 11.0, 4),
        ("greenhouse", 24.0, 3),
        ("roof", 3.0, 2),
    ] {
        for second in (0..720).step_by(every) {
            let time = START + second * SECOND + random.i64(0..400) * 1_000;
            let delay = if random.u8(0..30) == 0 {
                random.i64(3_000..22_000)
            } else {
                random.i64(50..1_500)
            } * 1_000;
            let reading = format!(
                "{:.1}",
                usual + (second as f64 / 90.0).sin() * 2.0 + random.f64() * 0.6
            );
            let (arrival, reading) = match (device, second) {
                ("roof", 200..275) => (START + 275 * SECOND + (second - 200) * 200_000, reading),
                ("greenhouse", 410..550) => continue,
                ("cellar", 96 | 480 | 612) => (time + delay, "ERR".into()),
                _ => (time + delay, reading),
            };
            rows.push((
                arrival,
                format!("{},{device},{reading}\n", format_time(time)),
            ));
        }
    }
    rows.sort();
    ["event_time,device_id,temperature_c\n".to_owned()]
        .into_iter()
        .chain(rows.into_iter().map(|(_, row)| row))
        .collect()
}

fn write_new(directory: &Path, name: &str, content: &str) -> Result<PathBuf, Error> {
    let path = directory.join(name);
    let is_ours = |about: std::fs::Metadata| {
        about.len() == content.len() as u64
            && std::fs::read(&path).is_ok_and(|held| held == content.as_bytes())
    };
    if path.metadata().is_ok_and(|about| !is_ours(about)) {
        return Err(Error::invalid(format_args!(
            "{} exists, and would be overwritten; name another directory",
            path.display()
        )));
    }
    let mut draft = Draft::create(directory, name)?;
    draft.writer.write_all(content.as_bytes())?;
    draft.finish()
}

pub fn run(Args { directory }: &Args, out: &mut Out) -> Result<Outcome, Error> {
    let config = write_new(directory, "flowx.toml", CONFIG)?;
    let input = write_new(directory, "readings.csv", &readings())?;
    let flag = |name: &str, path: &Path| {
        [OsString::from(name), path.into()]
            .into_iter()
            .collect::<OsString>()
    };
    let config_flag = flag("--config=", &config);
    let output_flag = flag("--output=", &directory.join("report"));
    let outcome = crate::run(
        vec![
            "flowx".into(),
            "replay".into(),
            config_flag,
            output_flag,
            "--".into(),
            input.clone().into(),
        ],
        out,
    )?;
    note("Try next:");
    let input = input.display();
    let config = config.display();
    note(format_args!("  flowx advise {input} --key device_id"));
    note(format_args!(
        "  flowx replay {input} --key device_id --window session:20s"
    ));
    note(format_args!(
        "  flowx replay {input} --config {config} --set cellar.clock-offset=-30s"
    ));
    Ok(outcome)
}
