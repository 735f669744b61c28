//! `flowx publish`: sends a file's records to a Redis stream, as the JSON that a host decodes.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use flowx_hosting::{Config, Packing, Producer};
use flowx_spec::format_time;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::config::ConfigFile;
use crate::error::{Error, Outcome};
use crate::input::{Event, Input, Layout, Notation, Numbers, Origin, Request, Roles, is_missing};
use crate::servers::Servers;
use crate::terminal::{Out, counted};

/// Pauses shorter than this are left to add up, so that a fast pace still sends batches.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);

#[derive(clap::Args)]
pub struct Args {
    /// CSV, TSV, JSON Lines, JSON or CloudEvents, plain or in gzip; `-` is standard input
    file: Option<PathBuf>,
    /// The stream's key, on FLOWX_REDIS_CONNECTION
    #[arg(long, alias = "stream", value_name = "KEY")]
    to: Option<String>,
    /// Keep the file's own pace, times this: 1 is real time, 60 an hour a minute [default: full speed]
    #[arg(long, value_name = "MULTIPLE", value_parser = speed)]
    speed: Option<f64>,
    /// Put many records in each entry, which is faster
    #[arg(long)]
    pack: bool,
    /// Send this column as text even if it holds numbers; it may repeat
    #[arg(long, value_name = "COLUMN")]
    text: Vec<String>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    notation: Notation,
    #[command(flatten)]
    layout: Layout,
}

fn speed(text: &str) -> Result<f64, &'static str> {
    let speed = text.trim_end_matches('x').parse().ok().filter(|speed| (1e-3..=1e9).contains(speed));
    speed.ok_or("write a number from 0.001 to 1000000000")
}

/// What a column becomes in JSON. It is decided once, so that a field has one type in every record.
enum Column {
    Text,
    Number(Numbers),
    Boolean,
    Time,
}

fn boolean(cell: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find_map(|(word, value)| word.eq_ignore_ascii_case(cell).then_some(value))
}

/// `007` is a code, and so is an integer that no number type would keep whole.
fn number(numbers: &Numbers, cell: &str) -> Option<Value> {
    match (cell.as_bytes(), cell.parse::<i64>()) {
        ([b'0', b'0'..=b'9', ..] | [b'+', ..], _) => None,
        (_, Ok(integer)) => Some(integer.into()),
        (digits, _) if digits.iter().all(u8::is_ascii_digit) => cell.parse::<u64>().ok().map(Value::from),
        _ => numbers.read(cell).ok().flatten().map(Value::from),
    }
}

fn columns(input: &Input, as_text: &[String]) -> Result<Option<Vec<(String, Column)>>, Error> {
    let Some(names) = input.columns().map(|columns| &columns.names) else { return Ok(None) };
    if let Some(unknown) = as_text.iter().find(|name| !names.contains(name)) {
        return Err(Error::invalid(format_args!(
            "--text: there is no column `{unknown}`; the columns are {}",
            names.join(", ")
        )));
    }
    let column = |(at, name): (usize, &String)| {
        let cells = || {
            input
                .sample()
                .filter(|raw| raw.fault.is_none())
                .map(move |raw| raw.cell(at))
                .filter(|cell| !is_missing(cell))
        };
        let mostly =
            |test: &dyn Fn(&str) -> bool| 2 * cells().filter(|cell| test(cell)).count() > cells().count();
        let mut numbers = input.decoder.numbers;
        numbers.learn(cells());
        let is_code =
            |cell: &str| cell.bytes().all(|byte| byte.is_ascii_digit()) && number(&numbers, cell).is_none();
        let kind = if input.decoder.time.first().is_some_and(|slot| slot.name == *name) {
            Column::Time
        } else if as_text.contains(name) || cells().any(is_code) {
            Column::Text
        } else if let Some(doubtful) = cells().find(|cell| numbers.is_ambiguous(cell)) {
            return Err(Error::invalid(format_args!(
                "`{name}` is \"{doubtful}\", whose mark could be decimal or group thousands; say --decimal point, --decimal comma or --text"
            )));
        } else if mostly(&|cell| number(&numbers, cell).is_some()) {
            Column::Number(numbers)
        } else if mostly(&|cell| boolean(cell).is_some()) {
            Column::Boolean
        } else {
            Column::Text
        };
        Ok((name.clone(), kind))
    };
    names.iter().enumerate().map(column).collect::<Result<_, _>>().map(Some)
}

/// A row as a JSON object. A cell that does not fit its column stays text, for the host to divert.
struct Row<'a> {
    columns: &'a [(String, Column)],
    input: &'a Input,
    time: Option<i64>,
}

impl Serialize for Row<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.columns.iter().enumerate().map(|(at, (name, column))| {
            let cell = self.input.raw.cell(at);
            let typed = match column {
                Column::Text => cell.is_empty().then_some(Value::Null),
                _ if is_missing(cell) => Some(Value::Null),
                Column::Number(numbers) => number(numbers, cell),
                Column::Boolean => boolean(cell).map(Value::from),
                // A host reads epoch numbers by itself, in the unit that its event declares.
                Column::Time => match (cell.parse::<i64>(), self.time) {
                    (Ok(epoch), time)
                        if time.is_none() || self.input.decoder.times.format.parse(cell).ok() == time =>
                    {
                        Some(epoch.into())
                    }
                    (_, time) => time.map(|time| format_time(time).into()),
                },
            };
            (name, typed.unwrap_or_else(|| cell.into()))
        }))
    }
}

/// Keeps to a file's own clock, on which a record that is behind is due at once.
struct Pace {
    speed: f64,
    first: Option<i64>,
}

impl Pace {
    /// How long after the first record this one is due.
    fn due(&mut self, clock: i64) -> Duration {
        let since = (clock - *self.first.get_or_insert(clock)).max(0);
        Duration::try_from_secs_f64(since as f64 / 1e6 / self.speed).unwrap_or(Duration::MAX)
    }
}

pub fn run(args: &Args, out: &mut Out) -> Result<Outcome, Error> {
    out.outlive_reader();
    let stream = args.to.as_ref().ok_or_else(|| Error::invalid("name the stream with --to KEY"))?;
    let request = Request {
        layout: &args.layout,
        notation: &args.notation,
        roles: &Roles::default(),
        needs_time: args.speed.is_some(),
    };
    let mut input = Input::open(&Origin { file: args.file.clone(), stream: None }, &request)?;
    out.share_screen_with(input.progress.clone());
    let columns = columns(&input, &args.text)?;
    let servers = Servers::new()?;
    let packing = if args.pack { Packing::JsonLines } else { Packing::Plain };
    let mut producer = Producer::new(&Config::new().streams(servers.redis()?), stream)?.packing(packing);

    let (mut pace, began) = (args.speed.map(|speed| Pace { speed, first: None }), Instant::now());
    let (mut event, mut sent) = (Event::default(), 0);
    while let Some(place) = input.advance()? {
        let timed =
            (pace.is_some() || columns.is_some()) && input.decoder.decode(&input.raw, &mut event).is_ok();
        if let Some(fault) = (!timed).then(|| input.decoder.check(&input.raw).err()).flatten() {
            if args.json {
                out.json(&crate::replay::Diverted::unreadable(Some(place), fault))?;
            } else {
                out.line(format_args!("{place}: not sent: {}", fault.detail))?;
            }
            continue;
        }
        if let Some(due) =
            pace.as_mut().filter(|_| timed).map(|pace| pace.due(event.arrival.unwrap_or(event.time)))
            && due.saturating_sub(began.elapsed()) >= SHORTEST_PAUSE
        {
            servers.call(producer.flush())?;
            std::thread::sleep(due.saturating_sub(began.elapsed()));
        }
        match &columns {
            Some(columns) => servers.call(producer.send(&Row {
                columns,
                input: &input,
                time: timed.then_some(event.time),
            }))?,
            None => {
                // Newlines in JSON are only ever space, and in a packed entry they would end the record.
                let json = RawValue::from_string(input.raw.text.replace(['\r', '\n'], " "));
                let json = json.map_err(|error| Error::invalid(format_args!("{place}: {error}")))?;
                servers.call(producer.send(&json))?;
            }
        }
        sent += 1;
    }
    servers.call(producer.flush())?;

    let unsent = input.count - sent;
    if sent == 0 {
        return Err(Error::invalid(format_args!(
            "no record of {} is usable, so nothing was sent",
            input.name
        )));
    } else if args.json {
        out.json(&serde_json::json!({ "type": "summary", "sent": sent, "not_sent": unsent }))?;
    } else {
        let rest = if unsent > 0 {
            format!("; {} could not be read", counted(unsent, "record"))
        } else {
            String::new()
        };
        out.line(format_args!("Sent {} to {stream}{rest}.", counted(sent, "record")))?;
    }
    Ok(if unsent == 0 { Outcome::Done } else { Outcome::Finding })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pace_divides_the_file_s_own_time_and_never_goes_back() {
        let mut pace = Pace { speed: 60.0, first: None };
        let due = [100, 220, 40].map(|seconds| pace.due(seconds * 1_000_000).as_secs());
        assert_eq!(due, [0, 2, 0]);
    }
}
