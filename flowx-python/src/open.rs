//! The present values of a flow's open windows.

use flowx_hosting::{Code, Error, Peek};
use flowx_project::Project;
use pyo3::prelude::*;

/// One key of an open window, as a dictionary. Its times are in microseconds.
#[derive(IntoPyObject)]
pub struct OpenRow {
    start: i64,
    end: i64,
    key: Vec<String>,
    json: String,
    folded: Option<Vec<u8>>,
}

pub async fn open_rows(
    projects: &[Project],
    peek: &Peek,
    flow: &str,
) -> Result<Vec<OpenRow>, Error> {
    let converted = |row: flowx_project::OpenRow| OpenRow {
        start: row.window.start().as_micros(),
        end: row.window.end().as_micros(),
        key: row.key,
        json: row.json,
        folded: row.folded,
    };
    for project in projects {
        if let Some(rows) = project.open_rows(peek, flow).await? {
            return Ok(rows.into_iter().map(converted).collect());
        }
    }
    let message = format_args!("the host has no flow `{flow}`");
    Err(Error::new(Code::NotRunning, message))
}
