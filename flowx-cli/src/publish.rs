//! `flowx publish`: sends a file's records to a Redis stream or a Kafka topic, as the JSON that a host decodes.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use flowx_hosting::{Packing, Producer};
use flowx_spec::{TimeUnit, format_time};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::config::ConfigFile;
use crate::error::{Error, Outcome};
use crate::input::{Event, Input, Layout, Notation, Numbers, Origin, Reading, Roles, is_missing};
use crate::servers::Servers;
use crate::terminal::{Out, counted};

/// Pauses shorter than this are left to add up, so that a fast pace still sends batches.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);

#[derive(clap::Args)]
pub struct Args {
    /// CSV, TSV, JSON Lines, JSON or CloudEvents, plain or in gzip; `-` is standard input
    file: Option<PathBuf>,
    /// The stream's key on FLOWX_REDIS_CONNECTION, or the topic on FLOWX_KAFKA_CONNECTION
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
    let speed = text
        .trim_end_matches('x')
        .parse()
        .ok()
        .filter(|speed| (1e-3..=1e9).contains(speed));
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

/// A cell as a JSON number, with every digit that it has. `007` is a code, and so is an integer that no
/// number type would keep whole.
fn number(numbers: &Numbers, cell: &str) -> Option<Box<RawValue>> {
    let is_too_long =
        cell.bytes().all(|byte| byte.is_ascii_digit()) && cell.parse::<u64>().is_err();
    if is_too_long || matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]) {
        return None;
    }
    let value = numbers.read(cell).ok()??;
    let as_written = Some(cell.replace(',', ".")).filter(|digits| digits.parse() == Ok(value));
    as_written
        .and_then(|digits| RawValue::from_string(digits).ok())
        .or_else(|| to_raw_value(&value).ok())
}

/// A cell such as `1.10` in a column that also has `1.9`. Programs write numbers with equally many
/// decimals or with no needless zero, so this may be a version.
fn like_a_version<'a>(mut cells: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    let decimals = |cell: &'a str| cell.split_once('.').map(|(_, decimals)| decimals);
    let fewest = cells.clone().filter_map(decimals).map(str::len).min()?;
    let is_plain = |cell: &str| cell.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.'));
    cells.find(|cell| {
        is_plain(cell) && decimals(cell).is_some_and(|end| end.len() > fewest && end.ends_with('0'))
    })
}

fn columns(input: &Input, args: &Args) -> Result<Option<Vec<(String, Column)>>, Error> {
    let as_text = &args.text;
    let Some(names) = input.columns().map(|columns| &columns.names) else {
        return Ok(None);
    };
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
        let mostly = |test: &dyn Fn(&str) -> bool| {
            2 * cells().filter(|cell| test(cell)).count() > cells().count()
        };
        let mut numbers = input.decoder.numbers;
        numbers.learn(cells());
        let is_code = |cell: &str| {
            cell.bytes().all(|byte| byte.is_ascii_digit()) && number(&numbers, cell).is_none()
        };
        let is_version =
            name.to_lowercase().contains("version") && !name.to_lowercase().contains("conversion");
        let kind = if input
            .decoder
            .time
            .slots
            .first()
            .is_some_and(|slot| slot.name == *name)
        {
            Column::Time
        } else if as_text.contains(name)
            || cells().any(is_code)
            || (is_version && cells().any(|cell| cell.contains('.')))
        {
            Column::Text
        } else if let Some(doubtful) = cells().find(|cell| numbers.is_ambiguous(cell)) {
            return Err(Error::invalid(format_args!(
                "`{name}` is \"{doubtful}\", whose mark could be decimal or group thousands; say --decimal point, --decimal comma or --text"
            )));
        } else if mostly(&|cell| number(&numbers, cell).is_some()) {
            if let Some(doubtful) =
                like_a_version(cells()).filter(|_| args.notation.spelling.decimal.is_none())
            {
                return Err(Error::invalid(format_args!(
                    "`{name}` is \"{doubtful}\", which could be a version or a number; say --text {name} or --decimal point"
                )));
            }
            Column::Number(numbers)
        } else if mostly(&|cell| boolean(cell).is_some()) {
            Column::Boolean
        } else {
            Column::Text
        };
        Ok((name.clone(), kind))
    };
    names
        .iter()
        .enumerate()
        .map(column)
        .collect::<Result<_, _>>()
        .map(Some)
}

/// A row as a JSON object. A cell that does not fit its column stays text, for the host to divert.
struct Row<'a> {
    columns: &'a [(String, Column)],
    input: &'a Input,
    time: Option<i64>,
}

impl Row<'_> {
    /// A host reads whole epoch numbers by itself, in the unit that its event declares.
    fn time_as_json(&self, cell: &str) -> Option<Box<RawValue>> {
        let times = &self.input.decoder.time;
        let may_be_epoch = times.slots.len() == 1
            && times.format.pattern.is_none()
            && times.format.unit.is_none_or(TimeUnit::is_epoch);
        match cell.parse::<i64>() {
            Ok(epoch) if may_be_epoch => to_raw_value(&epoch).ok(),
            _ => to_raw_value(&format_time(self.time?)).ok(),
        }
    }
}

impl Serialize for Row<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.columns.iter().enumerate().map(|(at, (name, column))| {
            let cell = self.input.raw.cell(at);
            let typed = match column {
                Column::Text if !cell.is_empty() => None,
                _ if is_missing(cell) => Some(RawValue::NULL.to_owned()),
                Column::Number(numbers) => number(numbers, cell),
                Column::Boolean => boolean(cell).and_then(|value| to_raw_value(&value).ok()),
                Column::Time => self.time_as_json(cell),
                Column::Text => None,
            };
            (name, typed.or_else(|| to_raw_value(cell).ok()))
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
    let stream = args
        .to
        .as_ref()
        .ok_or_else(|| Error::invalid("name the stream with --to KEY"))?;
    let notation = Notation {
        time_is_optional: args.speed.is_none(),
        ..args.notation.clone()
    };
    let reading = Reading {
        layout: args.layout.clone(),
        notation,
        roles: Roles::default(),
    };
    let mut input = Input::open(&Origin::of_file(args.file.clone()), &reading)?;
    out.share_screen_with(input.progress.clone());
    let columns = columns(&input, args)?;
    let servers = Servers::new()?;
    let packing = if args.pack {
        Packing::JsonLines
    } else {
        Packing::Plain
    };
    let config = servers
        .streams(args.layout.connection.as_deref())?
        .into_config();
    let mut producer = Producer::new(&config, stream)?.packing(packing);

    let mut pace = args.speed.map(|speed| Pace { speed, first: None });
    let began = Instant::now();
    let mut event = Event::default();
    let mut sent = 0;
    while let Some((place, fault)) = input.read(&mut event)? {
        let timed = fault.is_none();
        // A record with a bad field is still sent, for the host to judge.
        if let Some(fault) = fault.and_then(|_| input.decoder.cells(&input.raw).err()) {
            if args.json {
                out.json(&crate::results::Diverted::unreadable(Some(place), fault))?;
            } else {
                out.line(format_args!("{place}: not sent: {}", fault.detail))?;
            }
            continue;
        }
        if let Some(due) = pace
            .as_mut()
            .filter(|_| timed)
            .map(|pace| pace.due(event.arrival.unwrap_or(event.time)))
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
                let json =
                    json.map_err(|error| Error::invalid(format_args!("{place}: {error}")))?;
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
        out.line(format_args!(
            "Sent {} to {stream}{rest}.",
            counted(sent, "record")
        ))?;
    }
    Ok(if unsent == 0 {
        Outcome::Done
    } else {
        Outcome::Finding
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pace_divides_the_file_s_own_time_and_never_goes_back() {
        let mut pace = Pace {
            speed: 60.0,
            first: None,
        };
        let due = [100, 220, 40].map(|seconds| pace.due(seconds * 1_000_000).as_secs());
        assert_eq!(due, [0, 2, 0]);
    }
}
