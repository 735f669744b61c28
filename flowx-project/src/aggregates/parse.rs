//! Reads a call such as `sum(price * quantity)`, and works out the type that it gives.

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use flowx_spec::Code;

use super::accumulator::MAX_TOP;
use super::{Aggregate, Argument, Function};
use crate::mistakes::{Problem, unknown};
use crate::operators::Operators;
use crate::rows::{Column, MAX_DIGITS, Type};
use crate::sql::{self, Expression};

/// The mean of decimals has this many more places, where its digits allow.
const PLACES_OF_A_MEAN: u8 = 4;

/// Each function, and how it is called.
const USAGE: [(&str, &str); 18] = [
    ("count", "`count(*)` or `count(value)`"),
    ("sum", "`sum(number)`"),
    ("avg", "`avg(number)`"),
    ("min", "`min(value)`"),
    ("max", "`max(value)`"),
    ("first", "`first(value)`"),
    ("last", "`last(value)`"),
    ("max_by", "`max_by(value, score)`"),
    ("min_by", "`min_by(value, score)`"),
    ("top", "`top(value, score, 3)`, with a count from 1 to 10"),
    ("approx_distinct", "`approx_distinct(value)`"),
    ("approx_median", "`approx_median(number)`"),
    ("approx_quantile", "`approx_quantile(number, 0.95)`"),
    ("var_samp", "`var_samp(number)`"),
    ("var_pop", "`var_pop(number)`"),
    ("stddev_samp", "`stddev_samp(number)`"),
    ("stddev_pop", "`stddev_pop(number)`"),
    (
        "histogram",
        "`histogram(number, 10, 100)`, with bounds that rise",
    ),
];

fn misfit(message: impl std::fmt::Display) -> Problem {
    Problem::new(Code::Expression, message)
}

/// A call, taken apart.
struct Call {
    name: String,
    /// The SQL of each argument.
    arguments: Vec<String>,
    /// The condition of `FILTER (WHERE …)`.
    filter: Option<String>,
}

impl Call {
    fn parse(session: &SessionState, text: &str) -> Result<Self, Problem> {
        let one_call = || {
            misfit(
                "an aggregate is one call, such as `sum(amount)`; do anything further with it in `query`",
            )
        };
        let ast::Expr::Function(call) = sql::parse(session, text)? else {
            return Err(one_call());
        };
        let FunctionArguments::List(list) = &call.args else {
            return Err(one_call());
        };
        if list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct) {
            return Err(misfit(
                "an accumulator cannot keep every value; use `approx_distinct`, or `DISTINCT` in a `query` over the records",
            ));
        }
        let has_clauses = call.over.is_some()
            || call.null_treatment.is_some()
            || !call.within_group.is_empty()
            || !list.clauses.is_empty();
        if has_clauses || call.parameters != FunctionArguments::None {
            return Err(one_call());
        }
        let argument = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(
                plain @ (FunctionArgExpr::Expr(_) | FunctionArgExpr::Wildcard),
            ) => Ok(plain.to_string()),
            _ => Err(one_call()),
        };
        Ok(Self {
            name: call.name.to_string().to_lowercase(),
            arguments: list.args.iter().map(argument).collect::<Result<_, _>>()?,
            filter: call.filter.as_ref().map(ToString::to_string),
        })
    }

    fn function(&self) -> Option<Function> {
        let variance = |is_sample, is_root| Function::Variance { is_sample, is_root };
        let number = |text: &String| text.parse::<f64>().ok().filter(|number| number.is_finite());
        Some(match (&*self.name, &self.arguments[..]) {
            ("count", [_]) => Function::Count,
            ("sum", [_]) => Function::Sum,
            ("avg", [_]) => Function::Avg,
            ("min", [_]) => Function::Min,
            ("max", [_]) => Function::Max,
            ("first", [_]) => Function::First,
            ("last", [_]) => Function::Last,
            ("max_by", [_, _]) => Function::MaxBy,
            ("min_by", [_, _]) => Function::MinBy,
            ("top", [_, _, count]) => Function::Top(
                count
                    .parse()
                    .ok()
                    .filter(|count| (1..=MAX_TOP).contains(count))?,
            ),
            ("approx_distinct", [_]) => Function::Distinct,
            ("approx_median", [_]) => Function::Quantile(0.5),
            ("approx_quantile", [_, at]) => {
                Function::Quantile(number(at).filter(|at| (0.0..=1.0).contains(at))?)
            }
            ("var_samp", [_]) => variance(true, false),
            ("var_pop", [_]) => variance(false, false),
            ("stddev_samp", [_]) => variance(true, true),
            ("stddev_pop", [_]) => variance(false, true),
            ("histogram", [_, bounds @ ..]) if !bounds.is_empty() => {
                let bounds: Vec<_> = bounds.iter().map(number).collect::<Option<_>>()?;
                Function::Histogram(
                    Some(bounds)
                        .filter(|bounds| bounds.is_sorted_by(|lower, upper| lower < upper))?,
                )
            }
            _ => return None,
        })
    }

    fn misuse(&self) -> Problem {
        match USAGE.iter().find(|(name, _)| *name == self.name) {
            Some((_, usage)) => misfit(format_args!("write it as {usage}")),
            None => unknown("aggregate", &self.name, USAGE.map(|(name, _)| name)),
        }
    }
}

impl Function {
    /// The type of its result, if it takes values of this type.
    fn gives(&self, takes: Type) -> Option<Type> {
        Some(match (self, takes) {
            (Self::Count | Self::Distinct, _) => Type::Int,
            (Self::Min | Self::Max | Self::First | Self::Last | Self::MaxBy | Self::MinBy, _) => {
                takes
            }
            (Self::Top(_), _) => Type::Text,
            _ if !takes.is_number() => return None,
            (Self::Sum, Type::Decimal { places, .. }) => Type::Decimal {
                digits: MAX_DIGITS,
                places,
            },
            (Self::Sum, _) => takes,
            (Self::Avg, Type::Decimal { digits, places }) => {
                let more = PLACES_OF_A_MEAN.min(MAX_DIGITS - digits);
                Type::Decimal {
                    digits: digits + more,
                    places: places + more,
                }
            }
            (Self::Histogram(_), _) => Type::Text,
            _ => Type::Float,
        })
    }

    /// Whether its result may be null, given whether its arguments may.
    fn is_optional(&self, has_optional_argument: bool) -> bool {
        match self {
            Self::Count | Self::Distinct | Self::Top(_) | Self::Histogram(_) => false,
            Self::Variance {
                is_sample: true, ..
            } => true,
            _ => has_optional_argument,
        }
    }
}

impl Aggregate {
    /// An argument that is more than a column is added to `operators`, so that a record for which it fails is diverted.
    pub fn parse(
        session: &SessionState,
        name: &str,
        text: &str,
        operators: &mut Operators,
    ) -> Result<Self, Problem> {
        let call = Call::parse(session, text)?;
        let function = call.function().ok_or_else(|| call.misuse())?;
        let value = match (&*call.arguments[0], &call.filter) {
            ("*", _) if !matches!(function, Function::Count) => return Err(call.misuse()),
            ("*", None) => None,
            ("*", Some(filter)) => Some(format!("CASE WHEN {filter} THEN true END")),
            (value, Some(filter)) => Some(format!("CASE WHEN {filter} THEN {value} END")),
            (value, None) => Some(value.to_owned()),
        };
        let is_ranked = matches!(
            function,
            Function::MaxBy | Function::MinBy | Function::Top(_)
        );
        let score = call.arguments.get(1).filter(|_| is_ranked).cloned();

        let mut has_optional_argument = false;
        let mut argument = |sql: String| -> Result<Argument, Problem> {
            let hidden = format!("{name} (argument {})", operators.gives.len());
            let expression = Expression::new(session, &hidden, &sql, &operators.gives)?;
            has_optional_argument |= expression.column.is_optional;
            let of = expression.column.of;
            let place = expression
                .bare_place()
                .unwrap_or_else(|| operators.compute(expression));
            Ok(Argument { place, of })
        };
        let value = value.map(&mut argument).transpose()?;
        let score = score.map(&mut argument).transpose()?;
        if score.is_some_and(|score| {
            !score.of.is_number() && !matches!(score.of, Type::Time | Type::Date)
        }) {
            return Err(misfit(
                "a score is a number, a time or a date; cast it to one",
            ));
        }
        let takes = value.map_or(Type::Bool, |value| value.of);
        let of = function.gives(takes).ok_or_else(|| {
            misfit(format_args!(
                "`{}` takes a number, and this is {takes}; cast it",
                call.name
            ))
        })?;
        let filter = call
            .filter
            .map(|filter| format!(" WHERE {filter}"))
            .unwrap_or_default();
        Ok(Self {
            column: Column::new(name, of, function.is_optional(has_optional_argument)),
            canonical: format!(
                "{}({}){filter} OF {takes}",
                call.name,
                call.arguments.join(", ")
            ),
            function,
            value,
            score,
        })
    }
}
