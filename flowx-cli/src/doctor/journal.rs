//! Judges the journal's database: its connection, schema, privileges and durability.

use flowx_hosting::admin::Health;
use flowx_hosting::{Admin, Database};

use super::clocks::Clock;
use super::{Findings, Level};
use crate::error::Error;
use crate::servers::Servers;

/// Returns the keys of the streams that its subscriptions read.
pub(super) fn examine(
    servers: &Servers,
    findings: &mut Findings,
    clocks: &mut Vec<Clock>,
) -> Vec<String> {
    let read = || {
        let database = servers.journal()?;
        let admin = Admin::new(database.clone());
        let health = servers.call(admin.health())?;
        let clock = Clock::read(health.database, || servers.call(admin.clock()))?;
        Ok::<_, Error>((database, health, clock))
    };
    let (database, health, clock) = match read() {
        Ok(read) => read,
        Err(error) => {
            findings.add("journal.connection", (Level::Problem, error));
            return Vec::new();
        }
    };
    let version = setting(&health, "version");
    findings.add(
        "journal.connection",
        (Level::Ok, format_args!("{} {version}", health.database)),
    );
    findings.add("journal.schema", schema(&health));
    // SQLite has neither a clock nor roles of its own, and FlowX chooses its settings.
    if health.database != "SQLite" {
        if health.schema != Ok(0) {
            findings.add("journal.permissions", permissions(&health));
        }
        findings.add("journal.durability", durability(&health));
        findings.add("journal.encoding", encoding(servers, &database));
        clocks.push(clock);
    }
    health.streams
}

fn setting<'a>(health: &'a Health, name: &str) -> &'a str {
    health.settings.get(name).map_or("", String::as_str)
}

fn schema(health: &Health) -> (Level, String) {
    match &health.schema {
        Err(error) => (Level::Problem, error.to_string()),
        Ok(version) if *version == health.wanted_schema => (Level::Ok, format!("version {version}")),
        Ok(_) if setting(health, "may_create") == "false" => (
            Level::Problem,
            "the tables are missing or out of date, and this role cannot create them; run `flowx migrate --grant ROLE` as one that can".into(),
        ),
        Ok(_) => (Level::Warning, "the tables are missing or out of date; `flowx migrate` or the first host creates them".into()),
    }
}

fn permissions(health: &Health) -> (Level, String) {
    if setting(health, "transaction_read_only") == "on" {
        (
            Level::Problem,
            "the connection is read-only; connect to the primary".into(),
        )
    } else if health.lacking.is_empty() {
        (Level::Ok, "this role has what a host needs".into())
    } else {
        let lacking = health.lacking.join(", ");
        (
            Level::Problem,
            format!(
                "run `flowx migrate --grant ROLE` as the schema's owner; this role lacks {lacking}"
            ),
        )
    }
}

fn durability(health: &Health) -> (Level, String) {
    match ["fsync", "synchronous_commit"]
        .into_iter()
        .find(|name| setting(health, name) == "off")
    {
        Some(name) => (
            Level::Warning,
            format!(
                "`{name}` is off, so a crash can lose commits, and committed steps would run again; turn it on"
            ),
        ),
        None => (Level::Ok, "commits wait for the disk".into()),
    }
}

/// A host refuses to begin a journal in such a database, but opens one that is there.
fn encoding(servers: &Servers, database: &Database) -> (Level, String) {
    let ask = async {
        let rows = database
            .query("select current_setting('server_encoding')", ())
            .await?;
        rows.first()
            .map_or(Ok(String::new()), |row| row.get::<String>(0))
    };
    match servers.call(ask) {
        // SQL_ASCII converts nothing, and so keeps any text as it comes.
        Ok(name) if name == "UTF8" || name == "SQL_ASCII" => {
            (Level::Ok, format!("{name} holds any text"))
        }
        Ok(name) => (
            Level::Problem,
            format!(
                "the database's encoding is {name}, so a key with another character stops its subscription; dump it, and restore it into one that was created with `encoding 'UTF8'`"
            ),
        ),
        Err(error) => (Level::Problem, error.to_string()),
    }
}
