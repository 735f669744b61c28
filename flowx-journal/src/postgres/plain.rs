//! Tells when a step can have left nothing behind in its transaction but rows.
//!
//! Undoing a step's settings and checking its deferred constraints takes a round trip, which doubles
//! the cost of a small step. It is not needed after plain statements, unless the database has code of
//! its own that they could have reached. Every doubt is settled in favour of the round trip.

/// A query that gives a row if a plain statement could change a setting or defer a check in this database.
///
/// Ids from 16384 on are those of objects that were made after `initdb`. Languages 12 and 13 are
/// built-in and C. Function 2078 is `set_config`.
pub(super) const FIND_STORED_CODE: &str = r"select 1 where
    exists (select from pg_catalog.pg_proc where oid >= 16384 and prolang not in (12, 13)
        and (prosrc = '' or proconfig is not null or prosrc ~* '\m(set|reset|set_config|execute)\M'))
    or exists (select from pg_catalog.pg_constraint where oid >= 16384 and (condeferrable or conbin::text like '%:funcid 2078 %'))
    or exists (select from pg_catalog.pg_attrdef where adbin::text like '%:funcid 2078 %')
    or exists (select from pg_catalog.pg_rewrite where oid >= 16384 and ev_action::text like '%:funcid 2078 %')
    or exists (select from pg_catalog.pg_policy where concat(polqual, polwithcheck) like '%:funcid 2078 %')";

/// Whether a statement only reads or writes rows, as far as its own text shows.
pub(super) fn is_plain(statement: &str) -> bool {
    const VERBS: [&str; 6] = ["insert", "update", "delete", "select", "merge", "with"];
    let statement = statement.trim_start().to_ascii_lowercase();
    let names_settings = statement.contains("set_config") || statement.contains("pg_settings");
    VERBS.iter().any(|verb| statement.starts_with(verb)) && !names_settings
}
