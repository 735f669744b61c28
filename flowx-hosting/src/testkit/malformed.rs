//! Fails a test whose records were malformed without its noticing. Such a test would pass on empty windows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use flowx::Reason;

use super::recorder::Recorder;

pub(super) struct MalformedCheck {
    recorder: Arc<Recorder>,
    /// How many of the rejected records the test has been shown.
    shown: AtomicUsize,
}

impl MalformedCheck {
    pub fn of(recorder: Arc<Recorder>) -> Self {
        Self {
            recorder,
            shown: AtomicUsize::new(0),
        }
    }

    pub fn note_look(&self) {
        self.shown
            .store(self.recorder.state().rejected.len(), Ordering::Relaxed);
    }
}

impl Drop for MalformedCheck {
    fn drop(&mut self) {
        let rejected = std::mem::take(&mut self.recorder.state().rejected);
        let mut unseen = rejected.iter().skip(*self.shown.get_mut());
        let Some(first) = unseen.find(|record| record.reason() == Reason::Malformed) else {
            return;
        };
        let message = format!(
            "the record {} was malformed ({}); mend it, or call `rejected()` if the test expects that",
            first.key(),
            first.detail().unwrap_or_default()
        );
        // A second panic would abort. An assertion has failed already, and this is the likely cause.
        if std::thread::panicking() {
            eprintln!("{message}");
        } else {
            panic!("{message}");
        }
    }
}
