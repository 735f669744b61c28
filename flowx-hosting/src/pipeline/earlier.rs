//! What a term knows of the windows that earlier terms have run past the checkpoint.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use uuid::Uuid;

use crate::journal::{Contents, Restored};

pub(crate) struct EarlierRuns {
    /// No instance exists for a window that ends after this.
    newest_end: Option<i64>,
    /// The finished windows that the journal cannot look up by id, until each has been built again.
    bundled: Mutex<HashMap<Uuid, Contents>>,
}

impl EarlierRuns {
    pub fn take_from(restored: &mut Restored) -> Self {
        Self {
            newest_end: restored.newest_end,
            bundled: Mutex::new(std::mem::take(&mut restored.bundled)),
        }
    }

    /// Whether a window with this end may have an instance.
    pub fn may_have(&self, end: i64) -> bool {
        Some(end) <= self.newest_end
    }

    pub fn is_bundled(&self, id: Uuid) -> bool {
        self.bundled().contains_key(&id)
    }

    /// A term builds each window once, so it need not be remembered afterwards.
    pub fn take_bundled(&self, id: Uuid) -> Option<Contents> {
        let mut bundled = self.bundled();
        let found = bundled.remove(&id);
        if bundled.len() < bundled.capacity() / 8 {
            bundled.shrink_to_fit();
        }
        found
    }

    fn bundled(&self) -> MutexGuard<'_, HashMap<Uuid, Contents>> {
        self.bundled.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
