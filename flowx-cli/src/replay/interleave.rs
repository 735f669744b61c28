//! The orders in which the records of one file or several reach the driver. Each ends the replay.

use std::rc::Rc;

use foldhash::HashSet;
use indicatif::HumanCount;

use super::driver::Driver;
use super::reader::Reader;
use crate::error::Error;
use crate::input::{Event, Fault, Key, Place};
use crate::results::{Diverted, Observer};

/// Sorting holds everything, so it has a limit in bytes: about 30 million plain records.
pub const MAX_SORTED_BYTES: usize = 2 << 30;

#[inline]
fn give(
    reader: &Reader<'_>,
    (place, fault): (Place, Option<Fault>),
    driver: &mut Driver,
    observer: &mut impl Observer,
) -> Result<(), Error> {
    match fault {
        // A record without a lane has a fault.
        None => driver.take(
            reader.lane.unwrap_or(0),
            Some(place),
            &reader.event,
            observer,
        ),
        Some(fault) => driver.divert(
            reader.lane,
            Diverted::unreadable(Some(place), fault),
            observer,
        ),
    }
}

fn finish(
    readers: &[Reader<'_>],
    driver: &mut Driver,
    observer: &mut impl Observer,
) -> Result<(), Error> {
    driver.finish(readers.iter().map(|reader| reader.skipped).sum(), observer)
}

/// Reads each file in its own order, and always the one that is furthest behind, so that few windows wait.
pub fn in_turn(
    mut readers: Vec<Reader<'_>>,
    driver: &mut Driver,
    observer: &mut impl Observer,
) -> Result<(), Error> {
    let is_alone = readers.len() == 1;
    while !driver.summary.stopped
        && let Some(at) = if is_alone {
            Some(0)
        } else {
            driver.furthest_behind()
        }
    {
        match readers[at].next()? {
            Some(record) => give(&readers[at], record, driver, observer)?,
            None if is_alone => break,
            None => driver.end(at, observer)?,
        }
    }
    finish(&readers, driver, observer)
}

/// Merges a file for each lane by the records' times of arrival.
pub fn by_arrival(
    mut readers: Vec<Reader<'_>>,
    driver: &mut Driver,
    observer: &mut impl Observer,
) -> Result<(), Error> {
    let mut heads = readers
        .iter_mut()
        .map(Reader::next)
        .collect::<Result<Vec<_>, _>>()?;
    for lane in (0..heads.len()).filter(|lane| heads[*lane].is_none()) {
        driver.end(lane, observer)?;
    }
    while !driver.summary.stopped
        && let Some(at) = (0..heads.len())
            .filter(|at| heads[*at].is_some())
            .min_by_key(|at| readers[*at].event.arrival)
        && let Some(record) = heads[at].take()
    {
        give(&readers[at], record, driver, observer)?;
        heads[at] = readers[at].next()?;
        if heads[at].is_none() && !driver.summary.stopped {
            driver.end(at, observer)?;
        }
    }
    finish(&readers, driver, observer)
}

/// Sorts by everything that a result depends on, down to the order in which floats are added.
pub fn in_time_order(
    mut readers: Vec<Reader<'_>>,
    driver: &mut Driver,
    observer: &mut impl Observer,
) -> Result<(), Error> {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    struct Held {
        time: i64,
        end: Option<i64>,
        /// The lane and the key. Records share them, which keeps each small.
        source: Rc<(usize, Key)>,
        id: Box<str>,
        value: Option<u64>,
    }

    let mut held = Vec::new();
    let mut unreadable = Vec::new();
    let mut bytes = 0;
    let mut sources = HashSet::<Rc<(usize, Key)>>::default();
    let mut wanted = (0, Key::new());
    for reader in &mut readers {
        while let Some((_, fault)) = reader.next()? {
            let Event {
                time,
                end,
                key,
                id,
                value,
                ..
            } = &reader.event;
            if let Some(fault) = fault {
                let text = reader.excerpt();
                bytes += size_of::<Diverted>() + fault.detail.len() + text.len();
                unreadable.push((
                    reader.lane,
                    Diverted {
                        text: Some(text),
                        ..Diverted::unreadable(None, fault)
                    },
                ));
            } else {
                wanted.0 = reader.lane.unwrap_or(0);
                wanted.1.clone_from(key);
                let source = sources.get(&wanted).cloned().unwrap_or_else(|| {
                    bytes += key_bytes(key);
                    let source = Rc::new(wanted.clone());
                    sources.insert(source.clone());
                    source
                });
                bytes += size_of::<Held>() + id.len();
                let id = id.as_str().into();
                let value = value.map(f64::to_bits);
                held.push(Held {
                    time: *time,
                    end: *end,
                    source,
                    id,
                    value,
                });
            }
            if bytes > MAX_SORTED_BYTES {
                return Err(Error::Limit(format!(
                    "sorting holds every record, and {} fill its limit of 2 GiB; use `flowx replay --watermark off`, which holds only windows",
                    HumanCount((held.len() + unreadable.len()) as u64)
                )));
            }
        }
    }
    held.sort_unstable();
    unreadable.sort_unstable();
    unreadable
        .into_iter()
        .try_for_each(|(lane, diverted)| driver.divert(lane, diverted, observer))?;
    let mut event = Event::default();
    for Held {
        time,
        end,
        source,
        id,
        value,
    } in held
    {
        event.time = time;
        event.end = end;
        event.id = id.into();
        event.value = value.map(f64::from_bits);
        event.key.clone_from(&source.1);
        driver.take(source.0, None, &event, observer)?;
    }
    finish(&readers, driver, observer)
}

/// About what a key costs in a table.
pub fn key_bytes(key: &Key) -> usize {
    64 + key
        .iter()
        .map(|part| size_of::<String>() + part.len())
        .sum::<usize>()
}
