"""The builder with which a flow's function says what happens to records and to windows."""

from __future__ import annotations

import enum
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from ._codecs import codec_of, fits
from ._json import name_of
from ._times import Duration, spelt
from .capabilities import Capability, Fold, FoldInfo
from .errors import DeclarationError
from .expressions import Sql, text_of
from .records import Record, RecordType, record_type
from .windows import Window

Delivery = Literal["ExactlyOnce", "EffectivelyOnce", "AtLeastOnce", "BestEffort"]
AnyCapability: TypeAlias = Capability[..., Any]
Names: TypeAlias = str | Sequence[str]


@dataclass(frozen=True)
class Retry:
    """Tries a step again after a retryable error. The pause doubles from `first` up to `longest`, with jitter."""

    #: The first included.
    attempts: int = 3
    first: Duration = "100ms"
    longest: Duration = "10s"


@dataclass(frozen=True)
class CircuitBreaker:
    """Stops calling a step for `open_for`, after this many `failures` in a row."""

    failures: int
    open_for: Duration


@dataclass(frozen=True)
class Step:
    capability: AnyCapability
    #: The earlier outputs that it takes, by their place among the flow's.
    takes: list[int]
    retry: Retry | None
    timeout: Duration | None
    breaker: CircuitBreaker | None
    concurrency: int | None
    fallback: AnyCapability | None
    compensation: tuple[AnyCapability, list[int]] | None

    def capabilities(self) -> list[AnyCapability]:
        undo = self.compensation[0] if self.compensation else None
        return [each for each in (self.capability, self.fallback, undo) if each]


@dataclass(frozen=True)
class Output:
    """A sink or an event."""

    name: str
    #: Its keys in a project.
    options: dict[str, Any]
    #: The place of the output that its rows are made of, and their type; `None` for the window's own rows.
    rows: tuple[int, RecordType] | None


class _Part(enum.IntEnum):
    """A flow's parts, in the order in which they run."""

    RECORDS = 0
    WINDOW = 1
    QUERY = 2
    STEPS = 3


@dataclass(frozen=True)
class Body:
    part: _Part = _Part.RECORDS
    #: Its keys in a project, such as `operators`.
    keys: dict[str, Any] = field(default_factory=dict)
    #: The static tables that the engine reads.
    tables: dict[str, RecordType] = field(default_factory=dict)
    fold: tuple[Fold[Any, Any], FoldInfo] | None = None
    steps: tuple[Step, ...] = ()
    #: The annotation of the fold's result, and of each step's.
    outputs: tuple[Any, ...] = ()
    sends: tuple[Output, ...] = ()
    emits: tuple[Output, ...] = ()


class Flow:
    """Each method returns a new flow. Those for each record come first, then those for each window, then the steps."""

    def __init__(self, body: Body | None = None) -> None:
        self._body = body or Body()

    def filter(self, condition: Sql) -> Flow:
        """Keeps the records for which an expression is true."""
        return self._operator({"filter": text_of(condition)})

    def compute(self, **columns: Sql) -> Flow:
        """Adds or replaces columns, each by an expression."""
        return self._operator({"compute": {name: text_of(value) for name, value in columns.items()}})

    def select(self, *columns: str) -> Flow:
        """Keeps these columns."""
        return self._operator({"select": columns})

    def drop(self, *columns: str) -> Flow:
        """Removes these columns."""
        return self._operator({"drop": columns})

    def lookup(
        self, table: str, record: Record, *, on: Names, missing: Literal["reject", "null", "drop"] = "reject"
    ) -> Flow:
        """Adds the columns of the static table's row that has the same `on`. `record` is the type of that row."""
        return self._operator({"lookup": table, "on": on, "missing": missing})._reading({table: record})

    def keep_unmatched(self) -> Flow:
        """Makes a join a left one, which keeps a record of its first input that has no match."""
        return self._with_keys(_Part.WINDOW, "keep_unmatched", join="left")

    def aggregate(self, **columns: Sql) -> Flow:
        """Makes one row for each window and key, with these aggregates. It keeps no record."""
        aggregates = {name: text_of(value) for name, value in columns.items()}
        return self._with_keys(_Part.WINDOW, "aggregate", aggregates=aggregates)

    def fold(self, fold: Fold[Any, Any]) -> Flow:
        """Keeps an accumulator for each window and key, in place of the records. A step takes it by its type."""
        info = getattr(fold, "__flowx__", None)
        if not isinstance(info, FoldInfo) or isinstance(fold, type):
            raise DeclarationError("FLOWX1010", "`fold` takes an instance of a class that has a `@capability`")
        codec_of(info.accumulator)
        return self._next(_Part.WINDOW, "fold", fold=(fold, info), outputs=(info.accumulator,))

    def query(self, sql: str, *, tables: Mapping[str, Record] | None = None, memory: str | None = None) -> Flow:
        """Runs a SELECT over `input`, which has a closed window's rows, and over these static tables."""
        return self._with_keys(_Part.QUERY, "query", query=sql, query_memory=memory)._reading(tables or {})

    def step(
        self,
        step: AnyCapability,
        *,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        breaker: CircuitBreaker | None = None,
        concurrency: int | None = None,
        fallback: AnyCapability | None = None,
        compensate: AnyCapability | None = None,
    ) -> Flow:
        """Runs a capability once for each window. A parameter gets the newest earlier output of its type.

        `fallback` runs in its place once it has used up its attempts. `compensate` undoes it if a later step fails
        for good.
        """
        earlier = self._body.outputs
        takes = _wired(step, earlier)
        outputs = (*earlier, step.gives)
        if retry and step.effects == "at_least_once":
            raise DeclarationError(
                "FLOWX1031",
                f"a failed attempt at `{step.id}` may have acted, so it cannot be retried; "
                'make it idempotent with the context\'s `idempotency_key`, and declare `effects="idempotent"`',
            )
        if fallback and (_wired(fallback, earlier) != takes or fallback.gives != step.gives):
            raise DeclarationError("FLOWX1035", f"`{fallback.id}` must take and give what `{step.id}` does")
        counts = [concurrency, retry and retry.attempts, breaker and breaker.failures]
        if not all(isinstance(each, int) and 0 < each < 2**32 for each in counts if each is not None):
            raise DeclarationError("FLOWX1004", f"a policy of `{step.id}` has a count that is not 1 or more")
        undo = (compensate, _wired(compensate, outputs)) if compensate else None
        made = Step(step, takes, retry, timeout, breaker, concurrency, fallback, undo)
        return self._next(_Part.STEPS, "step", steps=(*self._body.steps, made), outputs=outputs)

    def send(
        self, sink: str, rows: Record = None, *, columns: Sequence[str] | None = None, delivery: Delivery | None = None
    ) -> Flow:
        """Sends rows to the host's sink of this name, once every step has succeeded.

        They are the newest output, or the window's rows if there is none. `rows` picks an earlier output by the type
        of its rows, and `flowx.Window` picks the window's. Exactly once is required, unless `delivery` asks for less.
        """
        if any(send.name == sink for send in self._body.sends):
            raise DeclarationError("FLOWX1002", f"the flow sends to `{sink}` twice; remove one")
        send = Output(sink, given(columns=columns, delivery=delivery), self._rows(sink, rows))
        return self._next(_Part.STEPS, "send", sends=(*self._body.sends, send))

    def emit(
        self,
        event: str,
        rows: Record = None,
        *,
        version: str = "1.0.0",
        event_time: str | None = None,
        key: Names | None = None,
        partitions: int | None = None,
        columns: Sequence[str] | None = None,
        connection: str | None = None,
    ) -> Flow:
        """Emits each row as an event, for the flows whose trigger has this name as its source.

        The rows are those that `send` would take. An event's time is `window_start`, or else the row's only time.
        """
        found = self._rows(event, rows)
        times = [each.name for each in found[1].fields if each.type == "time"] if found else []
        if event_time is None and len(times) == 1:
            event_time = times[0]
        options = given(event=event, version=version, event_time=event_time, key=key, partitions=partitions)
        emit = Output(event, options | given(columns=columns, connection=connection), found)
        return self._next(_Part.STEPS, "emit", emits=(*self._body.emits, emit))

    def _rows(self, name: str, wanted: Record) -> tuple[int, RecordType] | None:
        outputs = [(place, each) for place, each in enumerate(self._body.outputs) if each is not types.NoneType]
        if wanted is Window or (wanted is None and not outputs):
            return None
        for place, annotation in reversed(outputs):
            record = codec_of(annotation).record()
            if record and (wanted is None or record.is_like(record_type(wanted))):
                return place, record
            if wanted is None:
                break
        raise DeclarationError(
            "FLOWX1030",
            f"no step before `{name}` gives its rows; return a record, a list of them, or `Annotated[pa.Table, Row]`",
        )

    def _operator(self, operator: dict[str, Any]) -> Flow:
        operators = [*self._body.keys.get("operators", []), operator]
        return self._with_keys(_Part.RECORDS, next(iter(operator)), operators=operators)

    def _reading(self, tables: Mapping[str, Record]) -> Flow:
        added = {name: record_type(record) for name, record in tables.items()}
        return Flow(replace(self._body, tables=self._body.tables | added))

    def _with_keys(self, part: _Part, method: str, **keys: object) -> Flow:
        return self._next(part, method, keys=self._body.keys | given(**keys))

    def _next(self, part: _Part, method: str, **changes: Any) -> Flow:
        comes_once = part in (_Part.WINDOW, _Part.QUERY)
        if part < self._body.part or (comes_once and part == self._body.part):
            raise DeclarationError(
                "FLOWX1042",
                f"`{method}` comes too late; a flow has what it does to each record, then one `aggregate` or `fold`, "
                "then one `query`, which can also filter those rows, and then its steps, sinks and events",
            )
        return Flow(replace(self._body, part=part, **changes))


def given(**keys: object) -> dict[str, Any]:
    """The keys that have a value."""
    return {key: value for key, value in keys.items() if value is not None}


def spelt_retry(retry: Retry | None) -> tuple[int, str, str] | None:
    return (retry.attempts, spelt(retry.first), spelt(retry.longest)) if retry else None


def _wired(step: AnyCapability, outputs: Sequence[Any]) -> list[int]:
    """The place of the output that each parameter takes."""
    if not isinstance(step, Capability) or step.adds is not None:
        what = getattr(step, "__name__", type(step).__name__)
        raise DeclarationError("FLOWX1010", f"`{what}` is not a step; give its function a `@capability`")
    codec_of(step.gives)
    places = []
    for parameter in (each for each in step.parameters if each.kind == "value"):
        fitting = [place for place, output in enumerate(outputs) if fits(output, parameter.annotation)]
        if not fitting:
            raise DeclarationError(
                "FLOWX1030",
                f"`{parameter.name}` of `{step.id}` is a `{name_of(parameter.annotation)}`, which no earlier step "
                "gives; the window is a `flowx.Window`, and an object of the host's is a `flowx.Provided[…]`",
            )
        if fitting[-1] in places:
            raise DeclarationError(
                "FLOWX1030",
                f"two parameters of `{step.id}` would get the same output; give each output a type of its own",
            )
        places.append(fitting[-1])
    return places
