//! Passes the host's log to Python's `logging`.

use std::io;
use std::sync::Mutex;

use pyo3::prelude::*;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use crate::calls::{Function, locked};

/// The most lines that wait while the GIL is held. Later ones are dropped.
const MAX_WAITING: usize = 10_000;

/// Each with its level in `logging`.
static WAITING: Mutex<Vec<(u8, String)>> = Mutex::new(Vec::new());

struct Forwarder(Function);

struct Line<'a> {
    level: u8,
    drain: &'a Function,
}

impl<'a> MakeWriter<'a> for Forwarder {
    type Writer = Line<'a>;

    fn make_writer(&'a self) -> Line<'a> {
        Line {
            level: 20,
            drain: &self.0,
        }
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Line<'a> {
        let level = match *event.level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            _ => 20,
        };
        Line {
            level,
            drain: &self.0,
        }
    }
}

/// The formatter writes each event at once.
impl io::Write for Line<'_> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let mut waiting = locked(&WAITING);
        if waiting.is_empty() {
            self.drain.notify(());
        }
        if waiting.len() < MAX_WAITING {
            waiting.push((self.level, String::from_utf8_lossy(text).trim().to_owned()));
        }
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Has `drain` called whenever lines begin to wait. Only the first call has an effect.
#[pyfunction]
pub fn forward_logs(drain: Function) {
    let levels = Targets::new()
        .with_default(LevelFilter::WARN)
        .with_target("flowx", LevelFilter::INFO);
    let log = tracing_subscriber::fmt::layer()
        .without_time()
        .with_level(false)
        .with_target(false)
        .with_writer(Forwarder(drain));
    _ = tracing_subscriber::registry()
        .with(log)
        .with(levels)
        .try_init();
}

/// Takes the lines that wait.
#[pyfunction]
pub fn take_logs() -> Vec<(u8, String)> {
    std::mem::take(&mut locked(&WAITING))
}
