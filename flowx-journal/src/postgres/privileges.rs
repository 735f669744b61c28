//! The least that a host's role needs of the journal.

use crate::sql::SCHEMAS;

/// Each table with its privileges. They follow the schema, so that a new table cannot be forgotten.
fn needed() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    let tables = SCHEMAS
        .into_iter()
        .flat_map(str::lines)
        .filter_map(|line| line.strip_prefix("create table if not exists flowx."));
    tables
        .filter_map(|rest| rest.split([' ', '(']).next())
        .map(|table| {
            let privileges: &[&str] = match table {
                "migration" | "identity" => &["select"],
                "operation" => &["select", "insert"],
                "subscription" | "claim" | "progress" => &["select", "insert", "update"],
                "bundle" | "log" | "segment" | "partial" | "rejected" | "witness" | "chunk" => {
                    &["select", "insert", "delete"]
                }
                _ => &["select", "insert", "update", "delete"],
            };
            (table, privileges)
        })
}

pub(super) fn grants(role: &str) -> Result<String, &'static str> {
    // PostgreSQL would cut a longer name short, and takes `public`, even in quotes, for everybody.
    let is_special = |c: char| c.is_control() || c == '{';
    if !(1..=63).contains(&role.len()) || role.contains(is_special) || role == "public" {
        return Err(
            "a role's name has 1 to 63 bytes, has no control character or `{`, and is not `public`",
        );
    }
    let role = format!("\"{}\"", role.replace('"', "\"\""));
    let tables = needed().map(|(table, privileges)| {
        format!(
            "grant {} on flowx.{table} to {role};\n",
            privileges.join(", ")
        )
    });
    Ok(format!(
        "grant usage on schema flowx to {role};\ngrant execute on all functions in schema flowx to {role};\n{}",
        tables.collect::<String>()
    ))
}

/// A query that names each privilege which this role lacks. It goes by oids, which need no privilege to look up.
pub(super) fn lacking() -> String {
    let wanted = needed().flat_map(|(table, privileges)| {
        privileges
            .iter()
            .map(move |privilege| format!("('{table}', '{privilege}')"))
    });
    format!(
        "select 'usage on schema flowx' from pg_catalog.pg_namespace where nspname = 'flowx' and not has_schema_privilege(oid, 'usage')
         union all
         select 'execute on flowx.' || p.proname from pg_catalog.pg_proc p join pg_catalog.pg_namespace n on n.oid = p.pronamespace
         where n.nspname = 'flowx' and not has_function_privilege(p.oid, 'execute')
         union all
         select w.privilege || ' on flowx.' || w.name from (values {}) as w (name, privilege)
         join pg_catalog.pg_class c on c.relname = w.name join pg_catalog.pg_namespace n on n.oid = c.relnamespace
         where n.nspname = 'flowx' and not has_table_privilege(c.oid, w.privilege)",
        wanted.collect::<Vec<_>>().join(", ")
    )
}
