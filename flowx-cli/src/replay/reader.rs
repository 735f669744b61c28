//! Reads the records of one file or stream, finds their inputs, and corrects their clocks.

use flowx::Reason;
use flowx_spec::Correction;

use super::inputs::correct;
use super::lookahead::{Held, Lookahead};
use super::rules::Rules;
use crate::error::Error;
use crate::input::{Event, Fault, Input, Place};

/// Whose records a file has.
pub enum Route {
    /// All are one lane's.
    To(usize, Option<Correction>),
    /// Each names its input. These are all the lanes, in order of name.
    ByField(Vec<(String, Option<Correction>)>),
}

/// The records of an input that fall within `--start` and `--until`.
pub struct Reader<'a> {
    input: &'a mut Input,
    rules: &'a Rules,
    route: Route,
    pub event: Event,
    /// That of the record last read, unless it names none.
    pub lane: Option<usize>,
    pub skipped: u64,
    has_started: bool,
    has_usable: bool,
    first_fault: Option<String>,
    /// Present where a record with a wrong time could make the rest late.
    lookahead: Option<Lookahead>,
}

impl<'a> Reader<'a> {
    /// `reach` is how far a record can be behind the newest and still be placed, if there is a limit to that.
    pub fn new(input: &'a mut Input, rules: &'a Rules, reach: Option<i64>) -> Result<Self, Error> {
        if rules.needs_arrivals() && !input.has_arrivals() {
            return Err(Error::invalid(
                "--idle, --start and --until go by when records arrived; name that field with --arrival",
            ));
        }
        let has_started = rules.start.is_none();
        // Where records say when they arrived, that shows which are from the future.
        let lookahead = reach.zip(rules.max_ahead).filter(|_| !input.has_arrivals());
        let lookahead = lookahead.map(|(reach, max_ahead)| Lookahead::new(reach.max(max_ahead)));
        Ok(Self {
            lookahead,
            input,
            rules,
            route: Route::To(0, None),
            event: Event::default(),
            lane: None,
            skipped: 0,
            has_started,
            has_usable: false,
            first_fault: None,
        })
    }

    pub fn routed(self, route: Route) -> Self {
        Self { route, ..self }
    }

    /// Reads the next record into [`event`](Self::event), unless it has a fault. It is an error that all had one.
    #[inline]
    pub fn next(&mut self) -> Result<Option<(Place, Option<Fault>)>, Error> {
        loop {
            if let Some(held) = self.lookahead.as_mut().and_then(Lookahead::release) {
                self.event = held.event;
                self.lane = held.lane;
                return Ok(Some((held.place, held.fault)));
            }
            let record = self.read()?;
            let Some(lookahead) = &mut self.lookahead else {
                return Ok(record);
            };
            match record {
                Some((_, ref fault)) if lookahead.lets_pass(self.lane, &self.event, fault) => {
                    return Ok(record);
                }
                Some((place, fault)) => {
                    lookahead.hold(Held {
                        place,
                        fault,
                        lane: self.lane,
                        event: std::mem::take(&mut self.event),
                    });
                }
                None if lookahead.end() => {}
                None => return Ok(None),
            }
        }
    }

    #[inline]
    fn read(&mut self) -> Result<Option<(Place, Option<Fault>)>, Error> {
        while let Some((place, fault)) = self.input.read(&mut self.event)? {
            let fault = self.route(fault.map_or(Ok(()), Err)).err();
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
            Some(first) => Err(Error::invalid(format_args!(
                "no record of {} is usable; {first}",
                self.input.name
            ))),
            None => Ok(None),
        }
    }

    /// Finds the lane of the record just read, and corrects its times.
    #[inline]
    fn route(&mut self, decoded: Result<(), Fault>) -> Result<(), Fault> {
        let (lane, correction) = match &self.route {
            Route::To(lane, correction) => (*lane, correction),
            Route::ByField(lanes) => {
                match lanes.binary_search_by(|(name, _)| name.cmp(&self.event.input)) {
                    Ok(lane) => (lane, &lanes[lane].1),
                    Err(_) => {
                        self.lane = None;
                        let detail =
                            match &self.event.input[..self.event.input.floor_char_boundary(60)] {
                                "" => "it names no input".to_owned(),
                                name => format!("\"{name}\" is not one of the inputs"),
                            };
                        return decoded.and(Err(Fault::new(Reason::Malformed, detail)));
                    }
                }
            }
        };
        self.lane = Some(lane);
        decoded?;
        correction
            .as_ref()
            .map_or(Ok(()), |correction| correct(&mut self.event, correction))
    }

    /// How the record just read begins.
    pub fn excerpt(&self) -> String {
        self.input.raw.excerpt()
    }
}
