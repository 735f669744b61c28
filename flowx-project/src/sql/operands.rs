//! Chooses the common type of operands where DataFusion's own choice would give a wrong result and say nothing.
//!
//! It would round a float to 15 places to meet a decimal, take a day to be longer than any number of hours, and
//! compute a rank without a sign. This runs before it coerces types.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNano, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Volatility, cast, create_udf, lit,
};

use crate::rows::MICROS_IN_A_DAY;

/// One record could otherwise ask for more memory than there is, which no guard can catch.
const MAX_PADDED: i64 = 10_000;

pub(super) fn settle(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    match expr {
        Expr::Cast(call) => match (call.expr.get_type(schema), call.field.data_type()) {
            // Nanoseconds end in the year 2262.
            (_, DataType::Timestamp(TimeUnit::Nanosecond, zone)) => Ok(Transformed::yes(cast(
                *call.expr,
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            ))),
            (Ok(DataType::Duration(_)), number) if number.is_numeric() => {
                plan_err!(
                    "a length of time has no unit as a number; write `extract(epoch FROM later - earlier)`"
                )
            }
            _ => Ok(Transformed::no(Expr::Cast(call))),
        },
        Expr::ScalarFunction(mut call)
            if matches!(call.name(), "lpad" | "rpad") && call.args.len() > 1 =>
        {
            call.args[1] = bounded_length(call.args[1].clone());
            Ok(Transformed::yes(Expr::ScalarFunction(call)))
        }
        Expr::BinaryExpr(_)
        | Expr::Between(_)
        | Expr::InList(_)
        | Expr::ScalarFunction(_)
        | Expr::Case(_)
        | Expr::Negative(_) => settle_operands(expr, schema),
        other => Ok(Transformed::no(other)),
    }
}

fn settle_operands(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let mut types = Vec::new();
    expr.apply_children(|operand| {
        types.extend(operand.get_type(schema).ok());
        Ok(TreeNodeRecursion::Continue)
    })?;
    let has_float = types.iter().any(DataType::is_floating);
    let has_duration = types.iter().any(|of| matches!(of, DataType::Duration(_)));
    expr.map_children(|operand| {
        Ok(match operand.get_type(schema) {
            Ok(of) if has_float && of.is_decimal() => {
                Transformed::yes(cast(operand, DataType::Float64))
            }
            Ok(DataType::Interval(_)) if has_duration => Transformed::yes(as_duration(&operand)?),
            Ok(DataType::UInt64) => Transformed::yes(cast(operand, DataType::Int64)),
            _ => Transformed::no(operand),
        })
    })
}

fn as_duration(interval: &Expr) -> Result<Expr> {
    match interval {
        Expr::Literal(
            ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano {
                months: 0,
                days,
                nanoseconds,
            })),
            _,
        ) => {
            let micros = MICROS_IN_A_DAY
                .saturating_mul((*days).into())
                .saturating_add(nanoseconds / 1_000);
            Ok(lit(ScalarValue::DurationMicrosecond(Some(micros))))
        }
        _ => plan_err!(
            "the difference of two times goes with one interval of days or less, as in `interval '2 days 6 hours'`; add any other to a time"
        ),
    }
}

fn bounded_length(length: Expr) -> Expr {
    let check = |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        if arrays[0]
            .as_primitive::<Int64Type>()
            .iter()
            .flatten()
            .any(|length| !(0..=MAX_PADDED).contains(&length))
        {
            return exec_err!("a text is padded to a length from 0 to 10,000");
        }
        Ok(arguments[0].clone())
    };
    let bounded = create_udf(
        "bounded_length",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(check),
    );
    bounded.call(vec![length])
}
