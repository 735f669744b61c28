"""SQL expressions, written in Python. They run in the engine, so no record passes through Python."""

from __future__ import annotations

import math
from collections.abc import Iterable
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import NoReturn, TypeAlias

from .errors import DeclarationError

# The aggregates whose later arguments must be spelt as plain numbers.
_WITH_CONSTANTS = ("approx_quantile", "histogram")


class Expression:
    """Make one with `col`, `lit`, `call` or `count`. A Python value beside an operator is a literal, and never SQL."""

    def __init__(self, sql: str) -> None:
        self.sql = sql

    def __repr__(self) -> str:
        return f"Expression({self.sql!r})"

    def __bool__(self) -> NoReturn:
        raise DeclarationError("FLOWX1063", "an expression is not true or false yet; write `&`, `|` and `~`")

    def _with(self, operator: str, other: object) -> Expression:
        return Expression(f"({self.sql} {operator} {lit(other).sql})")

    def __eq__(self, other: object) -> Expression:  # type: ignore[override]
        return self.is_null() if other is None else self._with("=", other)

    def __ne__(self, other: object) -> Expression:  # type: ignore[override]
        return ~self.is_null() if other is None else self._with("<>", other)

    def __lt__(self, other: Operand) -> Expression:
        return self._with("<", other)

    def __le__(self, other: Operand) -> Expression:
        return self._with("<=", other)

    def __gt__(self, other: Operand) -> Expression:
        return self._with(">", other)

    def __ge__(self, other: Operand) -> Expression:
        return self._with(">=", other)

    def __add__(self, other: Operand) -> Expression:
        return self._with("+", other)

    def __radd__(self, other: Operand) -> Expression:
        return lit(other) + self

    def __sub__(self, other: Operand) -> Expression:
        return self._with("-", other)

    def __rsub__(self, other: Operand) -> Expression:
        return lit(other) - self

    def __mul__(self, other: Operand) -> Expression:
        return self._with("*", other)

    def __rmul__(self, other: Operand) -> Expression:
        return lit(other) * self

    def __truediv__(self, other: Operand) -> Expression:
        """Gives a float, as in Python. SQL's own `/` drops the fraction of two integers."""
        return self.cast("double")._with("/", lit(other).cast("double"))

    def __rtruediv__(self, other: Operand) -> Expression:
        return lit(other) / self

    def __neg__(self) -> Expression:
        return Expression(f"(- {self.sql})")

    def __and__(self, other: Operand) -> Expression:
        return self._with("AND", other)

    def __or__(self, other: Operand) -> Expression:
        return self._with("OR", other)

    def __invert__(self) -> Expression:
        return Expression(f"(NOT {self.sql})")

    def is_null(self) -> Expression:
        return Expression(f"({self.sql} IS NULL)")

    def is_in(self, values: Iterable[Operand]) -> Expression:
        listed = ", ".join(lit(value).sql for value in values)
        return Expression(f"({self.sql} IN ({listed}))") if listed else lit(False)

    def cast(self, to: str) -> Expression:
        """`to` is a type of SQL, such as `bigint`, `double` or `decimal(18, 2)`."""
        return Expression(f"CAST({self.sql} AS {to})")

    def sum(self) -> Expression:
        return call("sum", self)

    def mean(self) -> Expression:
        return call("avg", self)

    def min(self) -> Expression:
        return call("min", self)

    def max(self) -> Expression:
        return call("max", self)


Operand: TypeAlias = Expression | bool | int | float | str | Decimal | datetime | date | None
#: An `Expression`, or its text in SQL.
Sql: TypeAlias = Expression | str


def col(name: str) -> Expression:
    """The column with this name."""
    return Expression('"' + name.replace('"', '""') + '"')


def lit(value: object) -> Expression:
    """A constant."""
    match value:
        case Expression():
            return value
        case None:
            return Expression("NULL")
        case bool():
            return Expression(str(value).upper())
        case int():
            return Expression(str(int(value)))
        case float() if math.isfinite(value):
            return Expression(f"CAST('{float(value)!r}' AS double)")
        case Decimal() if value.is_finite():
            return Expression(format(value, "f"))
        case str():
            return Expression("'" + value.replace("'", "''") + "'")
        case datetime() if value.utcoffset() is not None:
            return Expression(f"TIMESTAMP '{value.astimezone(UTC).isoformat()}'")
        case date() if not isinstance(value, datetime):
            return Expression(f"DATE '{value.isoformat()}'")
    raise DeclarationError(
        "FLOWX1063", "a constant is a text, a finite number, a boolean, a date, a time with a zone, or `None`"
    )


def call(function: str, *arguments: Operand) -> Expression:
    """A function or an aggregate of SQL, as in `call("lower", col("name"))`."""
    if not function.isidentifier():
        raise DeclarationError("FLOWX1063", f"{function!r} is not the name of a function")
    if function in _WITH_CONSTANTS:
        arguments = tuple(Decimal(repr(each)) if isinstance(each, float) else each for each in arguments)
    return Expression(f"{function}({', '.join(lit(argument).sql for argument in arguments)})")


def count() -> Expression:
    """The number of records."""
    return Expression("count(*)")


def text_of(expression: Sql) -> str:
    return expression if isinstance(expression, str) else lit(expression).sql
