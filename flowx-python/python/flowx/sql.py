"""The journal's own transaction, for a transactional step."""

import asyncio
import json
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any, LiteralString, TypeAlias
from uuid import UUID

import numpy as np
import pydantic_core

from . import _native, _workers
from ._times import from_micros, to_micros
from .errors import DataError


@dataclass(frozen=True)
class Json:
    """A parameter that is `jsonb` in PostgreSQL, and text in SQLite."""

    value: object


Param: TypeAlias = bool | int | float | str | bytes | datetime | date | Decimal | UUID | Json | None
Row: TypeAlias = tuple[Any, ...]

_READERS: dict[str, Callable[[Any], object]] = {
    "time": from_micros,
    "date": date.fromisoformat,
    "decimal": Decimal,
    "uuid": UUID,
    "json": json.loads,
}


def tagged(param: object) -> tuple[str, object]:
    match param:
        case None:
            return "null", None
        case bool():
            return "bool", param
        case int():
            return "integer", param
        case float():
            return "float", param
        case str():
            return "text", param
        case bytes():
            return "bytes", param
        case datetime():
            return "time", to_micros(param)
        case date():
            return "date", param.isoformat()
        case Decimal():
            return "decimal", format(param, "f")
        case UUID():
            return "uuid", str(param)
        case Json():
            return "json", pydantic_core.to_json(param.value).decode()
        case np.number() | np.bool_():
            return tagged(param.item())
    raise DataError(f"a `{type(param).__name__}` cannot be a parameter; convert it, or wrap it in `flowx.Json`")


def rows_of(rows: Iterable[Iterable[tuple[str, Any]]]) -> list[Row]:
    return [tuple(_READERS[kind](value) if kind in _READERS else value for kind, value in row) for row in rows]


class _Lent:
    def __init__(self, transaction: _native.Transaction) -> None:
        self._transaction = transaction

    def _send(self, statement: str, runs: Iterable[Sequence[Param]], *, wants_rows: bool) -> Future[Any]:
        params = [[tagged(param) for param in run] for run in runs]
        try:
            return _workers.ask(partial(self._transaction.run, statement, params, wants_rows))
        except (TypeError, ValueError) as error:
            raise DataError(str(error)) from None


class Sql(_Lent):
    """What you write through it commits together with the step, or not at all. Never commit or roll back yourself.

    Data travels only in parameters, which a statement calls `$1`, `$2` and so on.
    """

    def execute(self, statement: LiteralString, *params: Param) -> int:
        """Runs a statement, and returns how many rows it changed."""
        return self.execute_many(statement, [params])

    def execute_many(self, statement: LiteralString, rows: Iterable[Sequence[Param]]) -> int:
        """Runs a statement once for each row of parameters."""
        changed, _ = self._wait(statement, rows, wants_rows=False)
        return int(changed)

    def query(self, statement: LiteralString, *params: Param) -> list[Row]:
        """Runs a query, and returns all its rows."""
        _, rows = self._wait(statement, [params], wants_rows=True)
        return rows_of(rows)

    def _wait(self, statement: str, runs: Iterable[Sequence[Param]], *, wants_rows: bool) -> Any:
        _workers.refuse_in_loop("`AsyncSql` in an `async` step")
        return self._send(statement, runs, wants_rows=wants_rows).result()


class AsyncSql(_Lent):
    """The same as `Sql`, for an `async` step."""

    async def execute(self, statement: LiteralString, *params: Param) -> int:
        return await self.execute_many(statement, [params])

    async def execute_many(self, statement: LiteralString, rows: Iterable[Sequence[Param]]) -> int:
        changed, _ = await asyncio.wrap_future(self._send(statement, rows, wants_rows=False))
        return int(changed)

    async def query(self, statement: LiteralString, *params: Param) -> list[Row]:
        _, rows = await asyncio.wrap_future(self._send(statement, [params], wants_rows=True))
        return rows_of(rows)
