//! An expression over the columns of one record, evaluated for a batch of them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DataFusionError};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, expressions};
use datafusion::sql::sqlparser::ast;
use flowx_spec::Code;

use super::{check_length, check_replays, exact, operands};
use crate::mistakes::Problem;
use crate::rows::{Cell, Column, Columns, cells_of};

#[derive(Clone)]
pub(crate) struct Expression {
    /// What it gives.
    pub column: Column,
    /// Its text, with the same spacing however it was written.
    pub canonical: String,
    physical: Arc<dyn PhysicalExpr>,
    input: SchemaRef,
}

/// Parses an expression, and no more: an alias would name nothing here.
pub(crate) fn parse(session: &SessionState, sql: &str) -> Result<ast::Expr, Problem> {
    check_length(sql)?;
    let parsed =
        session.sql_to_expr_with_alias(sql, &session.config_options().sql_parser.dialect)?;
    match parsed.alias {
        None => Ok(parsed.expr),
        Some(_) => Err(Problem::new(
            Code::Expression,
            "an expression takes no `AS`; the key before it is its name",
        )),
    }
}

impl Expression {
    /// Types `sql` over `input`. Its values will be called `name`.
    pub fn new(
        session: &SessionState,
        name: &str,
        sql: &str,
        input: &Columns,
    ) -> Result<Self, Problem> {
        let canonical = parse(session, sql)?.to_string();
        let schema = Arc::new(DFSchema::try_from(input.arrow())?);
        let expr = session.create_logical_expr(sql, &schema)?;
        check_replays(&expr, 0)?;
        if expr.exists(|part| Ok(needs_other_rows(part)))? {
            let message = "an expression sees one record; put an aggregate in `aggregates`, and a ranking or a subquery in `query`";
            return Err(Problem::new(Code::Expression, message));
        }
        let context = SimplifyContext::builder()
            .with_schema(schema.clone())
            .with_config_options(session.config_options().clone());
        let simplifier = ExprSimplifier::new(context.build());
        let expr = expr
            .transform_up(|part| operands::settle(part, &schema))?
            .data;
        let expr = simplifier.coerce(expr, &schema)?;
        let expr = expr
            .transform_up(|part| exact::check_overflow(part, &schema))?
            .data;
        let column = Column::holding(name, &expr.get_type(&*schema)?, expr.nullable(&*schema)?)?;
        Ok(Self {
            column,
            canonical,
            physical: session.create_physical_expr(simplifier.simplify(expr)?, &schema)?,
            input: input.arrow(),
        })
    }

    /// The place of its column, if it is nothing but one.
    pub fn bare_place(&self) -> Option<usize> {
        self.physical
            .downcast_ref::<expressions::Column>()
            .map(expressions::Column::index)
    }

    /// `arrays` has a column of `count` values for each of its input's.
    pub fn evaluate(
        &self,
        arrays: &[ArrayRef],
        count: usize,
    ) -> Result<Vec<Cell>, DataFusionError> {
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let batch =
            RecordBatch::try_new_with_options(self.input.clone(), arrays.to_vec(), &options)?;
        let values = self.physical.evaluate(&batch)?.into_array(count)?;
        Ok(cells_of(self.column.of, &values)?)
    }
}

fn needs_other_rows(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::AggregateFunction(_)
            | Expr::WindowFunction(_)
            | Expr::ScalarSubquery(_)
            | Expr::InSubquery(_)
            | Expr::Exists(_)
            | Expr::SetComparison(_)
            | Expr::Unnest(_)
    )
}
