//! SQL, on DataFusion. Whatever is accepted here gives the same result each time, and reaches nothing but its rows.

mod exact;
mod expression;
mod operands;
mod portion;
mod query;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, SchemaError};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::optimizer::analyzer::Analyzer;
use datafusion::prelude::SessionConfig;
pub(crate) use expression::{Expression, parse};
use flowx_spec::Code;
pub(crate) use query::Query;

use crate::mistakes::{Problem, unknown};

const MAX_SQL_BYTES: usize = 16 << 10;
/// Evaluation recurses as deep as an expression nests.
const MAX_DEPTH: usize = 100;

/// A session with no tables, files or functions that make tables.
pub(crate) fn session() -> SessionState {
    let config = SessionConfig::new()
        // With one partition, floats are summed and rows are given in the same order each time.
        .with_target_partitions(1)
        .set_str("datafusion.execution.time_zone", "UTC")
        .set_bool("datafusion.execution.enable_recursive_ctes", false)
        .set_bool("datafusion.sql_parser.parse_float_as_decimal", true)
        .set_bool("datafusion.sql_parser.enable_ident_normalization", false)
        .set_bool("datafusion.sql_parser.map_string_types_to_utf8view", false);
    let mut rules = Analyzer::new().rules;
    rules.insert(0, Arc::new(exact::SettleOperands));
    rules.push(Arc::new(exact::OverflowFails));
    let mut session = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_table_functions(HashMap::new())
        .with_analyzer_rules(rules)
        .build();
    // One record could have it ask for more memory than there is. Removing a function cannot fail.
    _ = session.deregister_udf("repeat");
    session
}

fn check_length(sql: &str) -> Result<(), Problem> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(Problem::new(
            Code::Expression,
            "this SQL is over the limit of 16 KiB; divide it",
        ));
    }
    Ok(())
}

/// Refuses an expression that could give another value when a restart evaluates it again, or that nests too deep.
fn check_replays(expr: &Expr, depth: usize) -> Result<(), Problem> {
    match expr {
        _ if depth > MAX_DEPTH => {
            return Err(Problem::new(
                Code::Expression,
                "this SQL nests over 100 levels deep; compute a part of it first",
            ));
        }
        Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
            let message = format_args!(
                "`{}()` would give another value after a restart; use a column, such as the record's time or `window_end`",
                call.name()
            );
            return Err(Problem::new(Code::ForbiddenSql, message));
        }
        Expr::Placeholder(_) | Expr::ScalarVariable(..) => {
            return Err(Problem::new(
                Code::ForbiddenSql,
                "SQL here has no parameters or variables; write the value",
            ));
        }
        _ => {}
    }
    let mut outcome = Ok(());
    expr.apply_children(|inner| {
        outcome = check_replays(inner, depth + 1);
        Ok(if outcome.is_ok() {
            TreeNodeRecursion::Continue
        } else {
            TreeNodeRecursion::Stop
        })
    })?;
    outcome
}

/// For an error in planning, which quotes only the project.
impl From<DataFusionError> for Problem {
    fn from(error: DataFusionError) -> Self {
        let root = error.find_root();
        if let DataFusionError::SchemaError(cause, _) = root
            && let SchemaError::FieldNotFound {
                field,
                valid_fields,
            } = &**cause
        {
            return unknown(
                "column",
                &field.name,
                valid_fields.iter().map(|column| &*column.name),
            );
        }
        let message = match root {
            DataFusionError::SQL(cause, _) => cause.to_string(),
            _ => root.message().into_owned(),
        };
        Self::new(
            Code::Expression,
            message.split_whitespace().collect::<Vec<_>>().join(" "),
        )
    }
}
