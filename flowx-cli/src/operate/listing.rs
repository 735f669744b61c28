//! What the commands that list rows share: their flags, and how a listing ends.

use std::io::Write;

use flowx::EventTime;
use serde::Serialize;

use crate::error::Error;
use crate::terminal::{Align, Out, Table, note};

#[derive(clap::Args)]
pub struct Options {
    /// List at most this many, up to 100,000
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub limit: u32,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

/// Rows on their way out, as a table or as JSON Lines.
pub struct Listing<'a> {
    out: &'a mut Out,
    table: Option<Table>,
    limit: u64,
    offered: u64,
}

impl<'a> Listing<'a> {
    pub fn new(options: &Options, columns: &[(&str, Align)], out: &'a mut Out) -> Self {
        Self {
            out,
            table: (!options.json).then(|| Table::new(columns)),
            limit: options.limit.into(),
            offered: 0,
        }
    }

    pub fn without_limit(self) -> Self {
        Self {
            limit: u64::MAX,
            ..self
        }
    }

    /// How many more rows to fetch: one beyond the limit, to tell whether there are more.
    pub fn wanted(&self) -> u32 {
        self.limit
            .saturating_add(1)
            .saturating_sub(self.offered)
            .try_into()
            .unwrap_or(u32::MAX)
    }

    pub fn row<T: Serialize>(
        &mut self,
        row: &T,
        cells: fn(&T) -> Vec<String>,
    ) -> Result<(), Error> {
        self.offered += 1;
        Ok(match &mut self.table {
            _ if self.offered > self.limit => Ok(()),
            Some(table) => table.row(self.out, cells(row)),
            None => self.out.json(row),
        }?)
    }

    pub fn finish(self, if_empty: &str) -> Result<(), Error> {
        match self.table {
            Some(_) if self.offered == 0 => self.out.line(if_empty)?,
            Some(mut table) => table.flush(self.out)?,
            None => {}
        }
        self.out.flush()?;
        if self.offered > self.limit {
            note("There are more; raise --limit, or narrow the list.");
        }
        Ok(())
    }
}

/// A clock's reading to the second, which is all that a person compares.
pub fn to_the_second(time: EventTime) -> String {
    EventTime::from_secs(time.as_millis().div_euclid(1_000)).to_string()
}

pub fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
