//! `flowx validate`: checks the options and every record, and lists the problems by line.

use flowx::Reason;
use indicatif::HumanCount;

use super::driver::Driver;
use super::reader::Reader;
use super::rules::OrderOptions;
use super::{Common, interleave};
use crate::error::{Error, Outcome};
use crate::results::{Diverted, Observer};
use crate::terminal::{Out, counted};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    order: OrderOptions,
}

struct Problems<'a> {
    out: &'a mut Out,
    json: bool,
    count: u64,
}

impl Observer for Problems<'_> {
    fn diverted(&mut self, diverted: &Diverted) -> Result<(), Error> {
        // These are faults of the window, not of the record.
        if matches!(
            diverted.reason,
            Reason::Late | Reason::PartlyLate | Reason::Unassigned
        ) {
            return Ok(());
        }
        self.count += 1;
        match diverted.place.filter(|_| !self.json) {
            Some(place) => Ok(self.out.line(format_args!(
                "{place}: {}: {}",
                diverted.reason,
                diverted.facts()
            ))?),
            None => Ok(self.out.json(diverted)?),
        }
    }
}

pub fn run(Args { common, order }: &Args, out: &mut Out) -> Result<Outcome, Error> {
    out.outlive_reader();
    // Without a window, one that takes nearly any record.
    let mut rules = common.rules(order, Some("tumbling:36500d"))?;
    rules.on_late = rules.on_late.without_stopping();
    let mut input = common.open()?;
    out.share_screen_with(input.progress.clone());
    let mut driver = Driver::counting(rules.clone())?;
    let mut problems = Problems {
        out,
        json: common.json,
        count: 0,
    };
    let window = common
        .window
        .window
        .as_ref()
        .map_or(0, |_| rules.shape.longest());
    let reach = rules.lateness.map(|lateness| lateness + window);
    interleave::in_turn(
        vec![Reader::new(&mut input, &rules, reach)?],
        &mut driver,
        &mut problems,
    )?;

    let summary = driver.summary;
    let count = problems.count;
    let unplaced = common
        .window
        .window
        .as_ref()
        .map(|_| summary.diverted() - count);
    if common.json {
        out.json(&serde_json::json!({ "type": "summary", "records": summary.records, "problems": count, "unplaced": unplaced }))?;
    } else {
        out.line(format_args!(
            "{}, {}.",
            counted(summary.records, "record"),
            counted(count, "problem")
        ))?;
        if let Some(unplaced @ 1..) = unplaced {
            out.line(format_args!(
                "Sound, but late or between windows: {}. `flowx replay` lists them.",
                HumanCount(unplaced)
            ))?;
        }
    }
    Ok(if count == 0 {
        Outcome::Done
    } else {
        Outcome::Finding
    })
}
