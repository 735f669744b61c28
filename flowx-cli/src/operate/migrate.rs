//! `flowx migrate`.

use std::io::Write;

use flowx_hosting::Admin;
use flowx_hosting::admin::Migration;
use serde_json::json;

use crate::error::Error;
use crate::servers::Servers;
use crate::terminal::Out;

#[derive(clap::Args)]
pub struct Args {
    /// Also give this PostgreSQL role what a host needs of the journal
    #[arg(long, value_name = "ROLE")]
    grant: Option<String>,
    /// Print the SQL instead, without connecting
    #[arg(long, value_name = "DATABASE", num_args = 0..=1, default_missing_value = "postgres")]
    print: Option<Dialect>,
    /// Print one line of JSON
    #[arg(long, conflicts_with = "print")]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Dialect {
    Postgres,
    Sqlite,
}

pub fn run(args: &Args, out: &mut Out) -> Result<(), Error> {
    let role = args.grant.as_deref();
    let script = match args.print {
        None => return apply(role, args.json, out),
        Some(Dialect::Postgres) => Admin::postgres_script(role)?,
        Some(Dialect::Sqlite) if role.is_none() => Admin::sqlite_script(),
        Some(Dialect::Sqlite) => {
            return Err(Error::invalid("SQLite has no roles; leave out --grant"));
        }
    };
    Ok(out.write_all(script.as_bytes())?)
}

fn apply(role: Option<&str>, json: bool, out: &mut Out) -> Result<(), Error> {
    let servers = Servers::new()?;
    // Someone who names a role means PostgreSQL, so a forgotten variable must not leave a SQLite file behind.
    let admin = Admin::new(if role.is_some() {
        servers.journal()?
    } else {
        servers.journal_or_new()?
    });
    out.outlive_reader();
    let Migration { from, to, .. } = servers.call(admin.migrate())?;
    if !json {
        out.line(match from {
            0 => format!("Created the journal, at version {to}."),
            _ if from == to => format!("The journal is up to date, at version {to}."),
            _ => format!("Migrated the journal from version {from} to {to}."),
        })?;
    }
    role.map(|role| servers.call(admin.grant(role)))
        .transpose()?;
    Ok(match role {
        _ if json => out.json(&json!({ "from": from, "to": to, "granted": role })),
        Some(role) => out.line(format_args!("{role} has what a host needs.")),
        None => Ok(()),
    }?)
}
