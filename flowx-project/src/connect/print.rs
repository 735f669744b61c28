//! A sink that prints each row to standard output, as a line of JSON.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use async_trait::async_trait;
use flowx::Uuid;
use flowx_hosting::sink::{Epoch, Opening, Sink, SinkError, SinkTraits, Writer};
use tokio::sync::Mutex;

/// The token of the last epoch that each writer has printed, by the writer's id.
///
/// A reader such as a pager may take longer than the host waits for a sink. The host then gives the epoch again.
type Printed = Arc<Mutex<HashMap<String, Uuid>>>;

#[derive(Default)]
pub(crate) struct Print(Printed);

struct Printer {
    id: String,
    printed: Printed,
}

#[async_trait]
impl Sink for Print {
    fn traits(&self) -> SinkTraits {
        SinkTraits::new("standard output")
    }

    async fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Writer>, SinkError> {
        Ok(Box::new(Printer {
            id: opening.id.to_owned(),
            printed: self.0.clone(),
        }))
    }
}

#[async_trait]
impl Writer for Printer {
    async fn write(&mut self, Epoch { token, rows, .. }: Epoch<'_>) -> Result<(), SinkError> {
        let mut printed = self.printed.clone().lock_owned().await;
        if printed.get(&self.id) == Some(&token) {
            return Ok(());
        }
        let id = self.id.clone();
        let lines = rows.join("\n") + "\n";
        let printing = tokio::task::spawn_blocking(move || -> io::Result<()> {
            let mut stdout = io::stdout().lock();
            stdout.write_all(lines.as_bytes())?;
            stdout.flush()?;
            printed.insert(id, token);
            Ok(())
        });
        printing
            .await
            .map_err(SinkError::unusable)?
            .map_err(SinkError::unusable)
    }
}
