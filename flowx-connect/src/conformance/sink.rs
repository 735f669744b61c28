//! The behaviour that the engine needs of every sink.
//!
//! The suite calls a writer as a host does. It crashes after each call in turn by dropping the writer, and
//! then goes on with only what the journal would have had.

use std::time::Duration;

use flowx::{Delivery, Uuid};
use tokio::time::{Instant, sleep};

use crate::rows::RowType;
use crate::sink::{Decision, Epoch, Opening, Recovered, Sink, SinkError, TwoPhase, Writer};

const SHOWN_WITHIN: Duration = Duration::from_secs(10);

/// Sinks under test, and the means to read what they hold.
pub trait SinkFixture {
    /// The sink's type.
    type Sink: Sink;

    /// Makes a sink that writes to a new, empty place of this name. Its rows look like `{"n":1,"text":"gerät"}`.
    fn sink(&self, place: &str) -> impl Future<Output = Self::Sink>;

    /// The `n` of each row that a reader of the place sees now, in any order.
    fn numbers(&self, place: &str) -> impl Future<Output = Vec<u64>>;

    /// A row that the sink refuses for good, if there can be one.
    fn refused_row(&self) -> Option<String> {
        None
    }
}

/// Runs the conformance suite, and panics at the first rule that the sink breaks.
///
/// It uses places whose names begin with `conformance.`, and checks the delivery that the sink's traits promise.
pub async fn check_sink(fixture: &impl SinkFixture) {
    for crash in Crash::ALL {
        a_crash_loses_and_repeats_nothing(fixture, crash).await;
    }
    a_refusal_spoils_no_other_epoch(fixture).await;
    writers_are_independent_and_fenced(fixture).await;
    a_withdrawn_decision_commits_no_later_try(fixture).await;
}

/// The last thing that happens before a crash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Crash {
    Open,
    Begin,
    Write,
    PreCommit,
    Decision,
    Commit,
}

impl Crash {
    const ALL: [Self; 6] = [
        Self::Open,
        Self::Begin,
        Self::Write,
        Self::PreCommit,
        Self::Decision,
        Self::Commit,
    ];
}

#[track_caller]
fn ok<T>(result: Result<T, SinkError>) -> T {
    result.unwrap_or_else(|error| panic!("a call failed on a healthy sink: {error}"))
}

fn token(place: &str, number: u64) -> Uuid {
    Uuid::new_v5(&Uuid::from_u128(number.into()), place.as_bytes())
}

fn row(number: u64) -> String {
    format!(r#"{{"n":{number},"text":"gerät"}}"#)
}

fn row_type() -> RowType {
    RowType::of_schema(&serde_json::json!({
        "properties": { "n": { "type": "integer", "format": "int64" }, "text": { "type": "string" } },
        "required": ["n", "text"],
    }))
}

fn phases(writer: &mut dyn Writer) -> &mut dyn TwoPhase {
    writer
        .two_phase()
        .unwrap_or_else(|| panic!("the writers of an exactly-once sink are two-phase"))
}

/// One place, and what a host would know of it.
struct Trial<'a, F: SinkFixture> {
    fixture: &'a F,
    place: String,
    sink: F::Sink,
    is_two_phase: bool,
}

impl<'a, F: SinkFixture> Trial<'a, F> {
    async fn new(fixture: &'a F, name: &str) -> Self {
        let place = format!("conformance.{name}");
        let sink = fixture.sink(&place).await;
        let is_two_phase = sink.traits().delivery == Delivery::ExactlyOnce;
        Self {
            fixture,
            place,
            sink,
            is_two_phase,
        }
    }

    async fn open(&self, share: u8, decided: Option<Decision<'_>>) -> (Box<dyn Writer>, Recovered) {
        let id = format!("{}.{share}", self.place);
        let mut writer = ok(self.sink.open(Opening::new(&id, &row_type())).await);
        if !self.is_two_phase {
            return (writer, Recovered::Discarded);
        }
        let recovered = ok(phases(&mut *writer).recover(decided).await);
        (writer, recovered)
    }

    /// Writes the row with this number as an epoch, as far as `last`. Returns the note, if the journal has decided.
    async fn write(&self, writer: &mut dyn Writer, number: u64, last: Crash) -> Option<String> {
        let token = token(&self.place, number);
        if self.is_two_phase && last >= Crash::Begin {
            ok(phases(writer).begin(token).await);
        }
        if last >= Crash::Write {
            ok(writer.write(Epoch::new(token, &[&row(number)])).await);
        }
        if !self.is_two_phase || last < Crash::PreCommit {
            return None;
        }
        let note = ok(phases(writer).pre_commit(token).await);
        if last == Crash::Commit {
            ok(phases(writer).commit(Decision { token, note: &note }).await);
        }
        (last >= Crash::Decision).then_some(note)
    }

    /// A system may show rows a moment after it has confirmed them, so this waits for as many as are expected.
    async fn assert_has(&self, expected: &[u64], rule: &str) {
        let began = Instant::now();
        while self.numbers().await.len() < expected.len() && began.elapsed() < SHOWN_WITHIN {
            sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(self.numbers().await, expected, "{rule}");
    }

    async fn numbers(&self) -> Vec<u64> {
        let mut numbers = self.fixture.numbers(&self.place).await;
        numbers.sort_unstable();
        if self.sink.traits().delivery < Delivery::EffectivelyOnce {
            numbers.dedup();
        }
        numbers
    }
}

async fn a_crash_loses_and_repeats_nothing(fixture: &impl SinkFixture, crash: Crash) {
    let trial = Trial::new(fixture, &format!("crash.{}", crash as u8)).await;
    let (mut writer, _) = trial.open(0, None).await;
    trial.write(&mut *writer, 1, Crash::Commit).await;
    let note = trial.write(&mut *writer, 2, crash).await;
    if trial.is_two_phase && crash < Crash::Commit {
        assert_eq!(
            trial.numbers().await,
            [1],
            "after {crash:?}, no reader sees the rows yet"
        );
    }
    drop(writer);

    let decided = note.as_deref().map(|note| Decision {
        token: token(&trial.place, 2),
        note,
    });
    let (_, first) = trial.open(0, decided).await;
    let (mut writer, recovered) = trial.open(0, decided).await;
    assert_eq!(
        first, recovered,
        "a crash just after `recover` changes nothing"
    );
    if recovered == Recovered::Discarded {
        trial.write(&mut *writer, 2, Crash::Commit).await;
    }
    trial.write(&mut *writer, 3, Crash::Commit).await;
    ok(writer.close().await);
    trial
        .assert_has(
            &[1, 2, 3],
            &format!("a crash after {crash:?} leaves each row as often as the sink promises"),
        )
        .await;
}

async fn a_refusal_spoils_no_other_epoch(fixture: &impl SinkFixture) {
    let Some(bad) = fixture.refused_row() else {
        return;
    };
    let trial = Trial::new(fixture, "refusal").await;
    let (mut writer, _) = trial.open(0, None).await;
    let token = token(&trial.place, 0);
    if trial.is_two_phase {
        ok(phases(&mut *writer).begin(token).await);
    }
    let mut outcome = writer.write(Epoch::new(token, &[&row(1), &bad])).await;
    if trial.is_two_phase {
        if outcome.is_ok() {
            outcome = phases(&mut *writer).pre_commit(token).await.map(drop);
        }
        ok(phases(&mut *writer).abort(token).await);
    }
    assert!(
        matches!(outcome, Err(SinkError::Refused(_))),
        "a row that can never be taken is refused before the decision, not {outcome:?}"
    );
    trial.write(&mut *writer, 1, Crash::Commit).await;
    trial
        .assert_has(
            &[1],
            "a writer goes on after a refusal, and has kept nothing of that epoch",
        )
        .await;
}

async fn writers_are_independent_and_fenced(fixture: &impl SinkFixture) {
    let trial = Trial::new(fixture, "writers").await;
    let (mut stale, _) = trial.open(0, None).await;
    let note = trial.write(&mut *stale, 1, Crash::Decision).await;
    let (mut other, _) = trial.open(1, None).await;
    trial.write(&mut *other, 2, Crash::Commit).await;
    if let Some(note) = &note {
        let decision = Decision {
            token: token(&trial.place, 1),
            note,
        };
        let (mut successor, recovered) = trial.open(0, Some(decision)).await;
        if recovered == Recovered::Discarded {
            trial.write(&mut *successor, 1, Crash::Commit).await;
        }
        // A node that was frozen wakes up. Whether it is told so or not, it must add nothing.
        _ = phases(&mut *stale).commit(decision).await;
    }
    trial
        .assert_has(
            &[1, 2],
            "writers with different ids do not disturb each other, and a replaced one adds nothing",
        )
        .await;
}

async fn a_withdrawn_decision_commits_no_later_try(fixture: &impl SinkFixture) {
    let trial = Trial::new(fixture, "withdrawn").await;
    let (mut first, _) = trial.open(0, None).await;
    let Some(note) = trial.write(&mut *first, 1, Crash::Decision).await else {
        return;
    };
    drop(first);
    let (mut second, _) = trial.open(0, None).await;
    trial.write(&mut *second, 1, Crash::PreCommit).await;
    // A node that was frozen wakes up, and recovers from what the journal said before that.
    let withdrawn = Decision {
        token: token(&trial.place, 1),
        note: &note,
    };
    trial.open(0, Some(withdrawn)).await;
    drop(second);
    let (mut third, _) = trial.open(0, None).await;
    trial.write(&mut *third, 1, Crash::Commit).await;
    trial.write(&mut *third, 2, Crash::Commit).await;
    let rule = "`recover` commits only the try that its note names, or else an epoch that is committed twice appears once";
    trial.assert_has(&[1, 2], rule).await;
}
