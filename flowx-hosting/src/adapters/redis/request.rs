//! The commands that ask for a page.

use flowx::{Cursor, EntryId};
use redis::Pipeline;

/// Over `maxmemory`, Redis 7 refuses even reads inside `MULTI`, just when the stream most needs
/// draining. This is as atomic and gives the same reply, more slowly.
const PAGE_SCRIPT: &str = "return {redis.pcall('XINFO', 'STREAM', KEYS[1]), redis.call('XRANGE', KEYS[1], ARGV[1], '+', 'COUNT', ARGV[2])}";

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub after: EntryId,
    /// 1 if the entry `after` is asked for too.
    pub overlap: usize,
    pub count: usize,
}

impl Request {
    /// The cursor's own entry is read again, to compare its hash.
    pub fn after(cursor: Cursor, count: usize) -> Self {
        Self { after: cursor.id, overlap: usize::from(cursor.hash.is_some()), count }
    }

    /// Whether its reply will do for `wanted`, in a page of at most this many entries.
    pub fn serves(&self, wanted: &Self, entries: usize) -> bool {
        (self.after, self.overlap) == (wanted.after, wanted.overlap) && self.count <= entries
    }

    pub fn add_to(&self, commands: &mut Pipeline, key: &str) {
        commands.cmd("MULTI").cmd("XINFO").arg("STREAM").arg(key);
        commands.cmd("XRANGE").arg(key).arg(self.start()).arg("+");
        commands.arg("COUNT").arg(self.count + self.overlap).cmd("EXEC");
    }

    pub fn add_as_script_to(&self, commands: &mut Pipeline, key: &str) {
        commands.cmd("EVAL_RO").arg(PAGE_SCRIPT).arg(1).arg(key);
        commands.arg(self.start()).arg(self.count + self.overlap);
    }

    fn start(&self) -> String {
        if self.overlap == 1 { self.after.to_string() } else { format!("({}", self.after) }
    }
}
