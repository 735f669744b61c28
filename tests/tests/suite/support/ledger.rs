//! A sink in memory that fails where a test says.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use flowx::Uuid;
use flowx_hosting::sink::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Call {
    Open,
    Recover,
    Begin,
    Write,
    PreCommit,
    Commit,
}

impl Call {
    pub const ALL: [Self; 6] = [
        Self::Open,
        Self::Recover,
        Self::Begin,
        Self::Write,
        Self::PreCommit,
        Self::Commit,
    ];
}

#[derive(Default)]
pub struct Book {
    pub rows: Vec<String>,
    /// Each write's token and rows.
    pub writes: Vec<(Uuid, Vec<String>)>,
    /// The next such call fails, after it has taken effect if the flag is set.
    pub failure: Option<(Call, bool)>,
    pub is_down: bool,
    /// It goes down at the first such call.
    pub stays_down_from: Option<Call>,
    pub is_broken: bool,
    /// A row that has this text is refused.
    pub poison: Option<&'static str>,
    /// Whether a new writer can only discard what an earlier one has left, as in Kafka.
    pub cannot_resume: bool,
    /// Whether an epoch may have more than a few rows.
    pub takes_many: bool,
    /// What it changes of the usual traits.
    pub traits: Option<fn(&mut SinkTraits)>,
    /// How many writers have been opened, and closed in good order.
    pub opened: usize,
    pub closed: usize,
    staged: HashMap<Uuid, Vec<String>>,
    committed: Vec<Uuid>,
}

#[derive(Clone, Default)]
pub struct Ledger {
    book: Arc<Mutex<Book>>,
    is_two_phase: bool,
}

impl Ledger {
    pub fn two_phase() -> Self {
        Self {
            is_two_phase: true,
            ..Self::default()
        }
    }

    pub fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap()
    }

    /// The `n` of each row, in order of writing.
    pub fn numbers(&self) -> Vec<u64> {
        let number = |row: &String| {
            serde_json::from_str::<serde_json::Value>(row).unwrap()["n"]
                .as_u64()
                .unwrap()
        };
        self.book().rows.iter().map(number).collect()
    }

    fn call<T>(
        &self,
        call: Call,
        act: impl FnOnce(&mut Book) -> Result<T, SinkError>,
    ) -> Result<T, SinkError> {
        let mut book = self.book();
        if book.is_broken {
            return Err(SinkError::unusable("the ledger is torn"));
        }
        book.is_down |= book.stays_down_from == Some(call);
        let failure = book.failure.take_if(|(failing, _)| *failing == call);
        if !book.is_down && failure.is_none() {
            return act(&mut book);
        }
        if let Some((_, true)) = failure {
            act(&mut book)?;
        }
        Err(SinkError::unavailable("the ledger is out"))
    }
}

impl Book {
    fn commit(&mut self, token: Uuid) {
        if let Some(rows) = self.staged.remove(&token) {
            self.rows.extend(rows);
            self.committed.push(token);
        }
    }
}

#[async_trait]
impl Sink for Ledger {
    fn traits(&self) -> SinkTraits {
        let mut traits = if self.is_two_phase {
            SinkTraits::two_phase("a ledger")
        } else {
            SinkTraits::new("a ledger")
        };
        traits.max_rows = if self.book().takes_many { 10_000 } else { 8 };
        if let Some(change) = self.book().traits {
            change(&mut traits);
        }
        traits
    }

    async fn open(&self, _: Opening<'_>) -> Result<Box<dyn Writer>, SinkError> {
        self.call(Call::Open, |book| {
            book.opened += 1;
            Ok(Box::new(self.clone()) as Box<dyn Writer>)
        })
    }
}

#[async_trait]
impl Writer for Ledger {
    async fn write(&mut self, epoch: Epoch<'_>) -> Result<(), SinkError> {
        self.call(Call::Write, |book| {
            let rows: Vec<String> = epoch.rows.iter().map(|row| row.to_string()).collect();
            book.writes.push((epoch.token, rows.clone()));
            if let Some(row) = rows
                .iter()
                .find(|row| book.poison.is_some_and(|poison| row.contains(poison)))
            {
                return Err(SinkError::refused(format_args!("not for me: {row}")));
            }
            match self.is_two_phase {
                true => book.staged.entry(epoch.token).or_default().extend(rows),
                false => book.rows.extend(rows),
            }
            Ok(())
        })
    }

    async fn close(&mut self) -> Result<(), SinkError> {
        self.book().closed += 1;
        Ok(())
    }

    fn two_phase(&mut self) -> Option<&mut dyn TwoPhase> {
        if self.is_two_phase { Some(self) } else { None }
    }
}

#[async_trait]
impl TwoPhase for Ledger {
    async fn recover(&mut self, decided: Option<Decision<'_>>) -> Result<Recovered, SinkError> {
        self.call(Call::Recover, |book| {
            if let Some(decision) = decided.filter(|_| !book.cannot_resume) {
                book.commit(decision.token);
            }
            book.staged.clear();
            let is_there = decided.is_some_and(|decision| book.committed.contains(&decision.token));
            Ok(if is_there {
                Recovered::Committed
            } else {
                Recovered::Discarded
            })
        })
    }

    async fn begin(&mut self, _: Uuid) -> Result<(), SinkError> {
        self.call(Call::Begin, |_| Ok(()))
    }

    async fn pre_commit(&mut self, _: Uuid) -> Result<String, SinkError> {
        self.call(Call::PreCommit, |_| Ok("a note".into()))
    }

    async fn commit(&mut self, decision: Decision<'_>) -> Result<(), SinkError> {
        assert_eq!(decision.note, "a note");
        self.call(Call::Commit, |book| {
            book.commit(decision.token);
            Ok(())
        })
    }

    async fn abort(&mut self, token: Uuid) -> Result<(), SinkError> {
        self.book().staged.remove(&token);
        Ok(())
    }
}
