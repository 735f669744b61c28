//! What the database says of a table and of its columns' types.

use flowx_connect::SqlFault;

use super::client::{Client, literal, name};
use crate::PgError;

pub(crate) struct Table {
    pub oid: u32,
    /// Its schema and its name, quoted.
    pub qualified: String,
    /// Quoted.
    pub schema: String,
    /// Whether it is a table itself, and not a view or a foreign table.
    pub is_stored: bool,
    #[cfg_attr(not(feature = "replication"), expect(dead_code))]
    pub is_partitioned: bool,
    pub columns: Vec<TableColumn>,
}

#[derive(Clone)]
pub(crate) struct TableColumn {
    pub name: String,
    pub of: Type,
    /// Its type as it was declared, for messages.
    pub declared: String,
    pub is_required: bool,
    pub has_default: bool,
    #[cfg_attr(not(feature = "replication"), expect(dead_code))]
    pub is_computed: bool,
}

/// A column's type, or that which its domain rests on.
#[derive(Clone, Default)]
pub(crate) struct Type {
    /// That of each item, for an array.
    pub family: Family,
    pub is_array: bool,
    /// Its name in SQL with no length. A cast to a length would cut a value short, where storing it is an error.
    pub unlimited: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Family {
    Bool,
    Integer,
    Float,
    Numeric,
    Text,
    Uuid,
    Timestamp,
    Date,
    Json,
    #[default]
    Other,
}

impl Family {
    fn of(name: &str, category: &str) -> Self {
        match (name, category) {
            ("bool", _) => Self::Bool,
            ("int2" | "int4" | "int8", _) => Self::Integer,
            ("float4" | "float8", _) => Self::Float,
            ("numeric", _) => Self::Numeric,
            ("uuid", _) => Self::Uuid,
            ("timestamp" | "timestamptz", _) => Self::Timestamp,
            ("date", _) => Self::Date,
            ("json" | "jsonb", _) => Self::Json,
            (_, "S" | "E") => Self::Text,
            _ => Self::Other,
        }
    }
}

/// A table's name as the user gives it, in SQL.
pub(crate) fn quoted_table(table: &str) -> String {
    match table.split_once('.') {
        Some((schema, table)) => format!("{}.{}", name(schema), name(table)),
        None => name(table),
    }
}

/// The types with these oids, in their order. One that has been dropped is read as text.
pub(crate) async fn types(client: &mut Client, oids: &[u32]) -> Result<Vec<Type>, PgError> {
    let oids = Vec::from_iter(oids.iter().map(u32::to_string)).join(",");
    // Each step goes from a domain to its base, or from an array to its item.
    let query = format!(
        "with recursive step (place, type, is_array) as (
            select place, type, false from unnest('{{{oids}}}'::oid[]) with ordinality as given (type, place)
            union all
            select place, case when t.typtype = 'd' then t.typbasetype else t.typelem end, is_array or t.typtype <> 'd'
            from step join pg_catalog.pg_type t on t.oid = type where t.typtype = 'd' or (t.typcategory = 'A' and t.typelem <> 0)
        )
        select t.typname, t.typcategory, is_array, pg_catalog.format_type(t.oid, -1) || case when is_array then '[]' else '' end
        from step left join pg_catalog.pg_type t on t.oid = type
        where t.oid is null or not (t.typtype = 'd' or (t.typcategory = 'A' and t.typelem <> 0)) order by place"
    );
    let rows = client.rows(query).await?;
    let types = rows.iter().map(|row| Type {
        family: Family::of(&row.text(0), &row.text(1)),
        is_array: row.is_true(2),
        unlimited: row.text(3),
    });
    Ok(types.collect())
}

impl Table {
    pub async fn find(client: &mut Client, table: &str) -> Result<Option<Self>, PgError> {
        let find = format!(
            "select c.oid, n.nspname, c.relname, c.relkind in ('r', 'p'), c.relkind = 'p' from pg_catalog.pg_class c
            join pg_catalog.pg_namespace n on n.oid = c.relnamespace where c.oid = pg_catalog.to_regclass({})",
            literal(&quoted_table(table))
        );
        let Some(found) = client.row(find).await? else {
            return Ok(None);
        };
        let oid = found.parsed(0).unwrap_or_default();
        let describe = format!(
            "select attname, atttypid, pg_catalog.format_type(atttypid, atttypmod), attnotnull, atthasdef or attidentity <> '', attgenerated <> ''
            from pg_catalog.pg_attribute where attrelid = {oid} and attnum > 0 and not attisdropped order by attnum"
        );
        let rows = client.rows(describe).await?;
        let oids: Vec<u32> = rows.iter().filter_map(|row| row.parsed(1)).collect();
        let columns = rows
            .iter()
            .zip(types(client, &oids).await?)
            .map(|(row, of)| TableColumn {
                name: row.text(0),
                of,
                declared: row.text(2),
                is_required: row.is_true(3),
                has_default: row.is_true(4),
                is_computed: row.is_true(5),
            });
        let schema = name(&found.text(1));
        Ok(Some(Self {
            oid,
            qualified: format!("{schema}.{}", name(&found.text(2))),
            schema,
            is_stored: found.is_true(3),
            is_partitioned: found.is_true(4),
            columns: columns.collect(),
        }))
    }

    pub async fn get(client: &mut Client, table: &str) -> Result<Self, PgError> {
        let missing = || {
            PgError::new(
                SqlFault::Statement,
                format_args!("there is no table {}", quoted_table(table)),
            )
        };
        Self::find(client, table).await?.ok_or_else(missing)
    }

    pub fn column(&self, name: &str) -> Option<&TableColumn> {
        self.columns.iter().find(|column| column.name == name)
    }
}
