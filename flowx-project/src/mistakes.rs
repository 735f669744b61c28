//! What is wrong with a project, each thing with its place in the file.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use flowx_spec::Code;

const MAX_MISTAKES: usize = 1_000;

/// One mistake in a project. It prints as `file:line:column: CODE: message`, and never quotes a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mistake {
    /// The project's file.
    pub file: PathBuf,
    /// The line, from 1.
    pub line: usize,
    /// The character in that line, from 1.
    pub column: usize,
    /// What kind of mistake it is. `flowx explain` says more of each.
    pub code: Code,
    /// The cause, and the fix.
    pub message: String,
}

impl Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            file,
            line,
            column,
            code,
            message,
        } = self;
        write!(f, "{}:{line}:{column}: {code}: {message}", file.display())
    }
}

/// A mistake whose place is known only to the caller.
#[derive(Debug)]
pub(crate) struct Problem {
    pub code: Code,
    pub message: String,
}

impl Problem {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self {
            code,
            message: message.to_string(),
        }
    }
}

/// The mistakes that have been found so far, each with its offset in the file.
#[derive(Default)]
pub(crate) struct Mistakes(Vec<(usize, Problem)>);

impl Mistakes {
    /// A place gets one mistake of each code and wording, however often it is read.
    pub fn add(&mut self, at: usize, code: Code, message: impl Display) {
        let new = Problem::new(code, message);
        let is_same = |(place, old): &(usize, Problem)| *place == at && old.message == new.message;
        if self.0.len() < MAX_MISTAKES && !self.0.iter().any(is_same) {
            self.0.push((at, new));
        }
    }

    /// Gives a result's value, or notes its error.
    pub fn check<T>(
        &mut self,
        at: usize,
        code: Code,
        result: Result<T, impl Display>,
    ) -> Option<T> {
        result.map_err(|error| self.add(at, code, error)).ok()
    }

    pub fn take<T>(&mut self, at: usize, result: Result<T, Problem>) -> Option<T> {
        result
            .map_err(|problem| self.add(at, problem.code, problem.message))
            .ok()
    }

    pub fn forget(&mut self, code: Code) {
        self.0.retain(|(_, problem)| problem.code != code);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The mistakes in the order of the file.
    pub fn located(mut self, file: &Path, text: &str) -> Vec<Mistake> {
        self.0.sort_by_key(|(at, _)| *at);
        let locate = |(at, problem): (usize, Problem)| {
            let before = &text[..text.floor_char_boundary(at)];
            let own_line = before.rsplit('\n').next().unwrap_or_default();
            Mistake {
                file: file.to_owned(),
                line: before.matches('\n').count() + 1,
                column: own_line.chars().count() + 1,
                code: problem.code,
                message: problem.message,
            }
        };
        self.0.into_iter().map(locate).collect()
    }
}

/// Says that a name is not among those that exist, and which one may have been meant.
pub(crate) fn unknown<'a>(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Problem {
    let known: Vec<_> = known.into_iter().collect();
    let advice = match flowx_spec::nearest(name, &known) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "declare it".to_owned(),
        None => format!("there are `{}`", known.join("`, `")),
    };
    Problem::new(
        Code::UnknownName,
        format_args!("there is no {kind} `{name}`; {advice}"),
    )
}
