//! Follows the parts of a corrected aggregate through an expression.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use crate::rows::Portion::{self, Opaque, Summand, Whole};

fn is_zero(expr: &Expr) -> bool {
    let is_it = |value: &ScalarValue| {
        ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value)
    };
    expr.as_literal().is_some_and(is_it)
}

/// A sum stays one through additions, and through a factor that every row has, unless something is rounded.
///
/// `columns` has the portion of each column of `schema`. An aggregate's `FILTER` comes as a `CASE`.
pub(super) fn portion_of(expr: &Expr, schema: &DFSchema, columns: &[Portion]) -> Portion {
    let of = |part: &Expr| portion_of(part, schema, columns);
    let of_column = |column| {
        let place = schema.index_of_column(column);
        place.map_or(Opaque, |place| columns[place])
    };
    if expr
        .column_refs()
        .into_iter()
        .all(|it| of_column(it) == Whole)
    {
        return Whole;
    }
    let is_float = expr
        .get_type(schema)
        .is_ok_and(|gives| gives == DataType::Float64);
    let stays_a_sum = match expr {
        Expr::Column(column) => return of_column(column),
        Expr::Negative(inner) => of(inner) == Summand,
        Expr::Cast(cast) => is_float && of(&cast.expr) == Summand,
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (of(left), op, of(right)) {
            (Summand, Operator::Plus | Operator::Minus, Summand) => true,
            (Summand, Operator::Multiply, Whole) | (Whole, Operator::Multiply, Summand) => true,
            (Summand, Operator::Divide, Whole) => is_float,
            _ => false,
        },
        Expr::Case(case) => match (&case.expr, &case.when_then_expr[..], &case.else_expr) {
            (None, [(when, then)], None) if of(when) == Whole => return of(then),
            (None, [(when, then)], Some(otherwise)) => {
                of(when) == Whole && of(then) == Summand && is_zero(otherwise)
            }
            _ => false,
        },
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("coalesce", [value, otherwise]) => of(value) == Summand && is_zero(otherwise),
            _ => false,
        },
        _ => false,
    };
    if stays_a_sum { Summand } else { Opaque }
}
