//! The options of one input: those of the command, and what `--set` changes of them.

use flowx::Reason;
use flowx_spec::{Correction, MAX_TIME, MIN_TIME};

use super::rules::duration;
use crate::error::Error;
use crate::input::{Event, Fault, Reading};

#[derive(Clone)]
pub struct Settings {
    pub name: String,
    pub reading: Reading,
    pub clock: Option<Correction>,
    pub lateness: Option<i64>,
    pub idle: Option<i64>,
    pub cadence: Option<i64>,
    pub is_optional: bool,
    /// What `--set` gave it: each option with its value.
    pub own: Vec<(String, String)>,
}

/// What a command lets `--set` change, beside the clock.
#[derive(Clone, Copy)]
pub struct Settable {
    /// Of `lateness`, `idle` and `cadence`.
    pub timing: &'static [&'static str],
    /// Whether each input has a file of its own.
    pub reading: bool,
}

pub fn interval(text: &str) -> Result<i64, String> {
    match duration(text).map_err(|error| error.to_string())? {
        0 => Err("it has no length; write a duration above zero".into()),
        length => Ok(length),
    }
}

impl Settings {
    pub fn new(reading: Reading) -> Self {
        Self {
            name: Default::default(),
            reading,
            clock: Default::default(),
            lateness: Default::default(),
            idle: Default::default(),
            cadence: Default::default(),
            is_optional: Default::default(),
            own: Default::default(),
        }
    }

    fn set(&mut self, option: &str, value: &str, settable: Settable) -> Result<(), String> {
        let has = |name: &str| self.own.iter().any(|(given, _)| given == name);
        let is_timing = settable.timing.contains(&option);
        match option {
            // The first replaces the common key, and each further one adds a field.
            "key" if !has("key") => self.reading.roles.key.clear(),
            "key" => {}
            _ if has(option) => return Err("it is set twice; remove one".into()),
            "clock-offset" | "clock-drift" if has("clock-offset") || has("clock-drift") => {
                return Err(
                    "an input has a clock-offset or a clock-drift, not both; a drift includes its offset"
                        .into(),
                );
            }
            _ => {}
        }
        match option {
            "clock-offset" => {
                self.clock = Some(Correction::parse_offset(value).map_err(|why| why.to_string())?)
            }
            "clock-drift" => {
                self.clock = Some(Correction::parse_drift(value).map_err(|why| why.to_string())?)
            }
            "lateness" if is_timing => {
                self.lateness = Some(duration(value).map_err(|why| why.to_string())?)
            }
            "idle" if is_timing => self.idle = Some(interval(value)?),
            "cadence" if is_timing => self.cadence = Some(interval(value)?),
            _ if settable.reading && self.reading.set(option, value)? => {}
            _ => {
                let options = ["clock-offset", "clock-drift"]
                    .iter()
                    .chain(settable.timing)
                    .copied();
                let options: Vec<_> = options
                    .chain(settable.reading.then_some(Reading::OPTIONS))
                    .collect();
                return Err(format!(
                    "an input has no `{option}` of its own here; it may have {}",
                    options.join(", ")
                ));
            }
        }
        self.own.push((option.into(), value.into()));
        Ok(())
    }
}

/// The input that a flag names.
pub fn named<'a>(inputs: &'a mut [Settings], name: &str) -> Result<&'a mut Settings, String> {
    let names: Vec<_> = inputs.iter().map(|input| input.name.as_str()).collect();
    let unknown = format!(
        "there is no input `{name}`; the inputs are {}",
        names.join(", ")
    );
    inputs
        .iter_mut()
        .find(|input| input.name == name)
        .ok_or(unknown)
}

/// Applies each `NAME.OPTION=VALUE`.
pub fn apply(inputs: &mut [Settings], sets: &[String], settable: Settable) -> Result<(), Error> {
    for set in sets {
        let parts = set
            .split_once('=')
            .and_then(|(path, value)| Some((path.rsplit_once('.')?, value)));
        let applied = match parts {
            Some(((name, option), value)) => named(inputs, name)
                .and_then(|input| input.set(&option.replace('_', "-"), value, settable)),
            None => Err("write NAME.OPTION=VALUE, as in camera.clock-offset=-250ms".into()),
        };
        applied.map_err(|why| Error::invalid(format_args!("--set {set}: {why}")))?;
    }
    let fields = |input: &Settings| input.reading.roles.key.len();
    match inputs
        .windows(2)
        .find(|pair| fields(&pair[0]) != fields(&pair[1]))
    {
        Some([one, other]) => Err(Error::invalid(format_args!(
            "the keys of {} and {} differ in their number of fields, so none could be equal; give each input as many",
            one.name, other.name
        ))),
        _ => Ok(()),
    }
}

/// Shifts a record. Its end moves as far as its start, so no duration is scaled.
pub fn correct(event: &mut Event, correction: &Correction) -> Result<(), Fault> {
    let shift = correction.shift(event.time);
    event.time += shift;
    event.end = event.end.map(|end| end + shift);
    if event.time < MIN_TIME || event.end.unwrap_or(event.time) > MAX_TIME {
        return Err(Fault::new(
            Reason::Malformed,
            "its corrected time is outside the years 1000 to 8999",
        ));
    }
    Ok(())
}
