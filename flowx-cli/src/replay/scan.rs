//! Reads an input from start to end, in order of arrival or of event time.

use std::rc::Rc;

use foldhash::HashSet;
use indicatif::HumanCount;

use super::engine::Engine;
use super::results::{Diverted, Observer};
use super::rules::Rules;
use crate::error::Error;
use crate::input::{Event, Fault, Input, Key, Place};

/// Sorting holds everything, so it has a limit in bytes: about 30 million plain records.
const MAX_SORTED_BYTES: usize = 2 << 30;

/// The records of an input that fall within `--start` and `--until`.
pub struct Scan<'a> {
    input: &'a mut Input,
    rules: &'a Rules,
    pub event: Event,
    pub skipped: u64,
    has_started: bool,
    has_usable: bool,
    first_fault: Option<String>,
}

impl<'a> Scan<'a> {
    pub fn new(input: &'a mut Input, rules: &'a Rules) -> Result<Self, Error> {
        if rules.needs_arrivals() && !input.has_arrivals() {
            return Err(Error::invalid(
                "--idle, --start and --until go by when records arrived; name that field with --arrival",
            ));
        }
        let has_started = rules.start.is_none();
        Ok(Self {
            input,
            rules,
            event: Event::default(),
            skipped: 0,
            has_started,
            has_usable: false,
            first_fault: None,
        })
    }

    /// Reads the next record into [`event`](Self::event), unless it has a fault. It is an error that all had one.
    #[inline]
    pub fn next(&mut self) -> Result<Option<(Place, Option<Fault>)>, Error> {
        while let Some(place) = self.input.advance()? {
            self.event.arrival = self.input.raw.arrival;
            let fault = self.input.decoder.decode(&self.input.raw, &mut self.event).err();
            match &fault {
                None => self.has_usable = true,
                Some(fault) if self.first_fault.is_none() => {
                    self.first_fault = Some(format!("{place}: {}", fault.detail))
                }
                Some(_) => {}
            }
            if self.rules.until.is_some() && self.event.arrival >= self.rules.until {
                return Ok(None);
            }
            self.has_started |= self.event.arrival >= self.rules.start;
            if self.has_started {
                return Ok(Some((place, fault)));
            }
            self.skipped += 1;
        }
        match self.first_fault.take().filter(|_| !self.has_usable) {
            Some(first) => {
                Err(Error::invalid(format_args!("no record of {} is usable; {first}", self.input.name)))
            }
            None => Ok(None),
        }
    }

    pub fn in_arrival_order(
        mut self,
        engine: &mut Engine,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        while !engine.summary.stopped
            && let Some((place, fault)) = self.next()?
        {
            match fault {
                None => engine.take(Some(place), &self.event, observer)?,
                Some(fault) => engine.divert(&Diverted::unreadable(Some(place), fault), observer)?,
            }
        }
        engine.summary.skipped = self.skipped;
        engine.summary.records += self.skipped;
        engine.finish(observer)
    }

    /// Sorts by everything that a result depends on, down to the order in which floats are added.
    pub fn in_time_order(mut self, engine: &mut Engine, observer: &mut impl Observer) -> Result<(), Error> {
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        struct Held {
            time: i64,
            end: Option<i64>,
            key: Rc<Key>,
            id: Box<str>,
            value: Option<u64>,
        }

        let (mut held, mut unreadable, mut keys, mut bytes) =
            (Vec::new(), Vec::new(), HashSet::<Rc<Key>>::default(), 0);
        while let Some((place, fault)) = self.next()? {
            let Event { time, end, key, id, value, .. } = &self.event;
            if let Some(fault) = fault {
                let text = self.input.raw.excerpt();
                bytes += size_of::<Diverted>() + fault.detail.len() + text.len();
                unreadable.push(Diverted { text: Some(text), ..Diverted::unreadable(None, fault) });
            } else {
                let key = keys.get(key).cloned().unwrap_or_else(|| {
                    bytes += 64 + key.iter().map(|part| size_of::<String>() + part.len()).sum::<usize>();
                    let key = Rc::new(key.clone());
                    keys.insert(key.clone());
                    key
                });
                bytes += size_of::<Held>() + id.len();
                held.push(Held {
                    time: *time,
                    end: *end,
                    key,
                    id: id.as_str().into(),
                    value: value.map(f64::to_bits),
                });
            }
            if bytes > MAX_SORTED_BYTES {
                return Err(Error::Limit(format!(
                    "sorting holds every record, and {} fill its limit of 2 GiB; use `flowx replay --watermark off`, which holds only windows",
                    HumanCount(place.index)
                )));
            }
        }
        held.sort_unstable();
        unreadable.sort_unstable();
        unreadable.iter().try_for_each(|diverted| engine.divert(diverted, observer))?;
        let mut event = Event::default();
        for Held { time, end, key, id, value } in held {
            (event.time, event.end, event.id, event.value) =
                (time, end, id.into(), value.map(f64::from_bits));
            event.key.clone_from(&key);
            engine.take(None, &event, observer)?;
        }
        engine.finish(observer)
    }
}
