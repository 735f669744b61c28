//! Keeps integers and decimals exact. DataFusion would let integers and sums wrap around.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Window,
    binary_expr, cast,
};
use datafusion::optimizer::AnalyzerRule;

/// It holds any integer, and arithmetic on it is checked.
const WIDE_INTEGER: DataType = DataType::Decimal128(20, 0);
/// No window has enough rows to overflow a sum of this many digits.
const DIGITS_OF_A_SUM: u8 = 60;

type Rewrite = fn(Expr, &DFSchema) -> Result<Transformed<Expr>>;

/// Runs after types are coerced. Integers are computed as decimals, and the cast back fails on an overflow.
pub(super) fn check_overflow(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let integer = |expr: &Expr| expr.get_type(schema).ok().filter(DataType::is_integer);
    let wide = |operand: Box<Expr>| cast(*operand, WIDE_INTEGER);
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) if integer(&right).is_some()
            && let Some(of) = integer(&left) =>
        {
            Transformed::yes(cast(binary_expr(wide(left), op, wide(right)), of))
        }
        Expr::Negative(operand) if let Some(of) = integer(&operand) => {
            Transformed::yes(cast(Expr::Negative(Box::new(wide(operand))), of))
        }
        // What is left of such casts comes from a union, a join's `USING` or a subquery.
        Expr::Cast(call)
            if matches!(call.field.data_type(), DataType::Decimal128(30.., 15..))
                && call.expr.get_type(schema)?.is_floating() =>
        {
            return plan_err!(
                "a float would be rounded to meet a decimal here; cast the decimal to DOUBLE"
            );
        }
        other => Transformed::no(other),
    })
}

/// Has `sum` add up integers and decimals in a type that cannot overflow.
fn widen_sum(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let arguments = match &mut expr {
        Expr::AggregateFunction(call) if call.func.name() == "sum" => &mut call.params.args,
        Expr::WindowFunction(call) if call.fun.name() == "sum" => &mut call.params.args,
        _ => return Ok(Transformed::no(expr)),
    };
    let [argument] = &mut arguments[..] else {
        return Ok(Transformed::no(expr));
    };
    let places = match argument.get_type(schema)? {
        DataType::Decimal128(_, places) => places,
        of if of.is_integer() => 0,
        _ => return Ok(Transformed::no(expr)),
    };
    *argument = cast(
        argument.clone(),
        DataType::Decimal256(DIGITS_OF_A_SUM, places),
    );
    Ok(Transformed::yes(expr))
}

/// Rewrites the expressions of one node, and keeps the names of its columns.
fn rewrite_node(node: LogicalPlan, rewrite: Rewrite) -> Result<LogicalPlan> {
    let schema = merge_schema(&node.inputs());
    let names = NamePreserver::new(&node);
    let rewritten = node.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr
            .transform_up(|part| rewrite(part, &schema))?
            .update_data(|expr| name.restore(expr)))
    })?;
    match rewritten.data {
        // These two would keep the types that they had.
        LogicalPlan::Aggregate(node) => {
            Aggregate::try_new(node.input, node.group_expr, node.aggr_expr)
                .map(LogicalPlan::Aggregate)
        }
        LogicalPlan::Window(node) => {
            Window::try_new(node.window_expr, node.input).map(LogicalPlan::Window)
        }
        other => other.recompute_schema(),
    }
}

/// Sums in a wider type, and casts each sum back, which fails on an overflow.
fn check_sums(node: LogicalPlan) -> Result<LogicalPlan> {
    let wanted = node.schema().clone();
    let widened = rewrite_node(node, widen_sum)?;
    let pairs = || widened.schema().iter().zip(wanted.fields());
    if pairs().all(|((_, field), old)| field.data_type() == old.data_type()) {
        return Ok(widened);
    }
    let narrowed = pairs().map(|((table, field), old)| {
        let column = Expr::Column(Column::from((table, field)));
        if field.data_type() == old.data_type() {
            return column;
        }
        cast(column, old.data_type().clone()).alias_qualified(table.cloned(), field.name())
    });
    Projection::try_new(narrowed.collect(), Arc::new(widened)).map(LogicalPlan::Projection)
}

#[derive(Debug)]
pub(super) struct SettleOperands;

impl AnalyzerRule for SettleOperands {
    fn name(&self) -> &str {
        "settle_operands"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|node| {
            rewrite_node(node, super::operands::settle).map(Transformed::yes)
        })
        .data()
    }
}

#[derive(Debug)]
pub(super) struct OverflowFails;

impl AnalyzerRule for OverflowFails {
    fn name(&self) -> &str {
        "overflow_fails"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let check = |node| match rewrite_node(node, check_overflow)? {
            summing @ (LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) => check_sums(summing),
            other => Ok(other),
        };
        plan.transform_up_with_subqueries(|node| check(node).map(Transformed::yes))
            .data()
    }
}
