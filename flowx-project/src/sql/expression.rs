//! An expression over the columns of one record, evaluated for a batch of them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DataFusionError, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, expressions};
use datafusion::sql::sqlparser::ast;
use flowx_spec::Code;

use super::portion::portion_of;
use super::{check_length, check_replays, exact, operands};
use crate::mistakes::Problem;
use crate::rows::{Cell, Column, Columns, Portion, cells_of};

#[derive(Clone)]
pub(crate) struct Expression {
    /// What it gives.
    pub column: Column,
    /// Its text, with the same spacing however it was written.
    pub canonical: String,
    /// As it was written, before types are matched and checks are added.
    logical: Expr,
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
        let logical = expr.clone();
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
        try_functions_of_times(session, &expr, &schema)?;
        let column = Column::holding(name, &expr.get_type(&*schema)?, expr.nullable(&*schema)?)?;
        Ok(Self {
            column,
            canonical,
            logical,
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

    /// How its value is divided, given how that of each input column is.
    pub fn portion(&self, columns: &[Portion]) -> Portion {
        let schema = DFSchema::try_from(self.input.clone());
        schema.map_or(Portion::Opaque, |schema| {
            portion_of(&self.logical, &schema, columns)
        })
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

/// DataFusion reads a constant such as the unit of `date_trunc` only when it has a row, and a wrong one would divert every record.
fn try_functions_of_times(
    session: &SessionState,
    expr: &Expr,
    schema: &DFSchema,
) -> Result<(), DataFusionError> {
    const ANY_TIME: ScalarValue = ScalarValue::TimestampSecond(Some(1_000_000_000), None);

    let stand_in = |argument: &Expr| match argument.get_type(schema) {
        _ if !argument.any_column_refs() => Some(argument.clone()),
        Ok(time @ DataType::Timestamp(..)) => Some(cast(lit(ANY_TIME), time)),
        _ => None,
    };
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let no_columns =
        RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
    expr.apply(|part| {
        if let Expr::ScalarFunction(call) = part
            && ["date_bin", "date_part", "date_trunc", "to_char", "timezone"].contains(&call.name())
            && let Some(arguments) = call.args.iter().map(stand_in).collect()
        {
            session
                .create_physical_expr(call.func.call(arguments), &DFSchema::empty())?
                .evaluate(&no_columns)?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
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
