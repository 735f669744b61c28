//! A sink that prints each row to standard output, as a line of JSON.

use std::io::{self, Write};

use async_trait::async_trait;
use flowx_hosting::sink::{Epoch, Opening, Sink, SinkError, SinkTraits, Writer};

pub(crate) struct Print;

#[async_trait]
impl Sink for Print {
    fn traits(&self) -> SinkTraits {
        SinkTraits::new("standard output")
    }

    async fn open(&self, _: Opening<'_>) -> Result<Box<dyn Writer>, SinkError> {
        Ok(Box::new(Print))
    }
}

#[async_trait]
impl Writer for Print {
    async fn write(&mut self, epoch: Epoch<'_>) -> Result<(), SinkError> {
        let lines = epoch.rows.join("\n") + "\n";
        // A reader such as a pager may take longer than the host waits for a server, and the host would then print the
        // rows again. Blocking this task keeps it from timing out.
        let mut stdout = io::stdout().lock();
        let written = stdout
            .write_all(lines.as_bytes())
            .and_then(|()| stdout.flush());
        written.map_err(SinkError::unusable)
    }
}
