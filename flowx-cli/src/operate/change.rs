//! The way of every command that changes something: say what it will do, ask, do it, say what it did.
//!
//! The `Admin` call that makes the change also records it, so a change from code is on record too.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use serde::Serialize;
use serde_json::Value;

use crate::error::Error;
use crate::terminal::{Out, note};

/// The flags that such commands share.
#[derive(clap::Args)]
pub struct Options {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON Lines: a line of type `plan`, then one of type `done`
    #[arg(long)]
    json: bool,
}

/// One thing said twice: for a person, and as a JSON object.
#[derive(Serialize)]
pub struct Account {
    pub message: String,
    #[serde(flatten)]
    pub facts: Value,
}

/// What a command is about to do.
pub struct Change<'a> {
    /// The command's name, under which the journal records it.
    pub action: &'static str,
    pub subject: &'a str,
    /// Whether it destroys something, and so needs consent.
    pub is_irreversible: bool,
    pub plan: Account,
}

#[derive(Serialize)]
struct Line<'a> {
    r#type: &'static str,
    action: &'static str,
    subject: &'a str,
    irreversible: bool,
    #[serde(flatten)]
    account: &'a Account,
}

impl Change<'_> {
    pub fn carry_out(
        &self,
        options: &Options,
        out: &mut Out,
        act: impl FnOnce() -> Result<Account, Error>,
    ) -> Result<(), Error> {
        out.outlive_reader();
        self.say("plan", &self.plan, options, out)?;
        out.flush()?;
        if options.dry_run {
            note("Nothing was changed, as this is a dry run.");
            return Ok(());
        }
        if self.is_irreversible && !options.yes {
            // Whoever is asked must see the plan, wherever the output goes.
            if io::stdin().is_terminal() && !io::stdout().is_terminal() {
                note(&self.plan.message);
            }
            ask()?;
        }
        self.say("done", &act()?, options, out)
    }

    fn say(
        &self,
        kind: &'static str,
        account: &Account,
        options: &Options,
        out: &mut Out,
    ) -> Result<(), Error> {
        let Self {
            action,
            subject,
            is_irreversible,
            ..
        } = *self;
        let line = Line {
            r#type: kind,
            action,
            subject,
            irreversible: is_irreversible,
            account,
        };
        Ok(if options.json {
            out.json(&line)
        } else {
            out.line(&account.message)
        }?)
    }
}

fn ask() -> Result<(), Error> {
    if !io::stdin().is_terminal() {
        return Err(Error::invalid(
            "nothing was changed, as there is no terminal to ask on; add --yes to go on",
        ));
    }
    write!(io::stderr(), "This cannot be undone. Go on? [y/N] ")?;
    let mut answer = String::new();
    let answered = io::stdin().lock().take(64).read_line(&mut answer).is_ok();
    if answered && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        Ok(())
    } else {
        Err(Error::invalid("nothing was changed"))
    }
}
