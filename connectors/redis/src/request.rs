//! The commands that ask for a page.

use flowx::EntryId;
use redis::Pipeline;

/// Over `maxmemory`, Redis 7 refuses even reads inside `MULTI`, just when the stream most needs
/// draining. This is as atomic and gives the same reply, more slowly.
const PAGE_SCRIPT: &str = "return {redis.pcall('XINFO', 'STREAM', KEYS[1]), redis.call('XRANGE', KEYS[1], ARGV[1], '+', 'COUNT', ARGV[2])}";

/// What a request asks for beside the entries after its cursor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extras {
    Nothing,
    /// The stream's counters, as of the same instant as the entries.
    Counters,
    /// The counters, and the cursor's own entry, whose hash shows that this is still the same stream.
    CountersAndAnchor,
}

/// How many entries to ask for, and what else.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub count: usize,
    pub extras: Extras,
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub after: EntryId,
    pub shape: Shape,
}

impl Request {
    /// How many entries of the reply are not after the cursor.
    pub fn overlap(&self) -> usize {
        usize::from(self.shape.extras == Extras::CountersAndAnchor)
    }

    /// How many entries a full reply has.
    pub fn total(&self) -> usize {
        self.shape.count + self.overlap()
    }

    /// Whether its reply will do for `wanted`, in a page of at most this many entries.
    pub fn serves(&self, wanted: &Self, entries: usize) -> bool {
        self.after == wanted.after
            && self.shape.extras == wanted.shape.extras
            && self.shape.count <= entries
    }

    pub fn add_to(&self, commands: &mut Pipeline, key: &str) {
        let has_counters = self.shape.extras != Extras::Nothing;
        if has_counters {
            commands.cmd("MULTI").cmd("XINFO").arg("STREAM").arg(key);
        }
        commands
            .cmd("XRANGE")
            .arg(key)
            .arg(self.start())
            .arg("+")
            .arg("COUNT")
            .arg(self.total());
        if has_counters {
            commands.cmd("EXEC");
        }
    }

    pub fn add_as_script_to(&self, commands: &mut Pipeline, key: &str) {
        commands.cmd("EVAL_RO").arg(PAGE_SCRIPT).arg(1).arg(key);
        commands.arg(self.start()).arg(self.total());
    }

    fn start(&self) -> String {
        if self.overlap() == 1 {
            self.after.to_string()
        } else {
            format!("({}", self.after)
        }
    }
}
