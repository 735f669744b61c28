//! A fold's accumulators, as they are stored with a checkpoint.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::open::{Open, Row};
use super::windower::Windows;
use super::{Accumulate, Windower};
use crate::Key;
use crate::data::{decode, encode};

/// The most bytes in one stored accumulator, with its key and event ids.
const MAX_STORED_BYTES: usize = 256 << 20;

/// Where a window is among the open ones.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Place {
    /// A pane's number, or a session's segment.
    pub group: i64,
    pub start: i64,
    pub end: i64,
}

/// One open window of a fold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredWindow {
    /// Unique among the subscription's stored windows, from 1.
    pub serial: u64,
    /// The version of the fold that wrote it.
    pub version: String,
    pub body: Vec<u8>,
}

/// How the stored windows have changed since the last snapshot.
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub changed: Vec<StoredWindow>,
    pub dropped: Vec<u64>,
}

impl<T, K: Key, A: Accumulate<T, State: Serialize + DeserializeOwned>> Windower<T, K, A> {
    pub(super) fn snapshot(&mut self, version: &str, last_serial: &mut u64) -> Result<Snapshot, String> {
        let windows: Box<dyn Iterator<Item = _>> = match &mut self.windows {
            Windows::Panes(panes) => Box::new(panes.windows()),
            Windows::Sessions(sessions) => Box::new(sessions.windows()),
        };
        let mut changed = Vec::new();
        for (place, key, window) in windows.filter(|(_, _, window)| window.row.changed) {
            let body = encode(&(place, key, &*window))?;
            if body.len() > MAX_STORED_BYTES {
                return Err(format!("it has {} bytes, and the limit is 256 MiB", body.len()));
            }
            if window.row.serial == 0 {
                // Better to learn now, than at a restart, that this type does not read back.
                if changed.is_empty() {
                    decode::<(Place, K, Open<A::State>)>(&body)?;
                }
                *last_serial += 1;
                window.row.serial = *last_serial;
            }
            self.keeper.load.bytes = self.keeper.load.bytes - window.row.bytes as usize + body.len();
            window.row = Row { serial: window.row.serial, bytes: body.len() as u32, changed: false };
            changed.push(StoredWindow { serial: window.row.serial, version: version.to_owned(), body });
        }
        Ok(Snapshot { changed, dropped: std::mem::take(&mut self.keeper.dropped_rows) })
    }

    pub(super) fn restore(&mut self, stored: &StoredWindow) -> Result<(), String> {
        let (place, key, mut window): (Place, K, Open<A::State>) = decode(&stored.body)?;
        window.row = Row { serial: stored.serial, bytes: stored.body.len() as u32, changed: false };
        self.keeper.restore(&window);
        match &mut self.windows {
            Windows::Panes(panes) => panes.restore(place, key, window),
            Windows::Sessions(sessions) => sessions.insert(self.keeper.hold(None), place, key, window),
        }
        Ok(())
    }
}
