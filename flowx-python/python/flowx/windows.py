"""Records as your code gets them: as objects, or as an Arrow table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar

import pyarrow as pa

from .records import Record, RecordType, record_type

R = TypeVar("R")

Run: TypeAlias = Literal["early", "on_time", "correction", "recomputed"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Batch(Generic[R]):
    """Some records, in order of arrival. A stage and a fold take one, and so does a step of a flow with no window.

    Iterate over it for objects. With no type argument, those are dictionaries. Neither form is made until you ask.
    """

    def __init__(self, load: Callable[[], pa.RecordBatch], record: RecordType | None) -> None:
        self._load = load
        self._record = record
        self._table: pa.Table | None = None
        self._records: list[R] | None = None

    @classmethod
    def of(cls, records: Sequence[R], record: Record = None) -> Self:
        """Makes one for a test. Give `record` if there are none, or they are dictionaries."""
        own = record_type(type(records[0]) if record is None else record)
        return cls(lambda: own.batch_of_objects(records), own)

    @property
    def table(self) -> pa.Table:
        """The records by column. Polars and pandas take it without a copy."""
        if self._table is None:
            self._table = pa.Table.from_batches([self._load()])
        return self._table

    @property
    def records(self) -> list[R]:
        if self._records is None:
            self._records = self._record.objects(self.table) if self._record else self.table.to_pylist()
        return self._records

    def __iter__(self) -> Iterator[R]:
        return iter(self.records)

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


class Window(Batch[R]):
    """A window, from `start` up to and without `end`."""

    start: datetime = _EPOCH
    end: datetime = _EPOCH
    #: Whether records are known to be missing from it.
    is_partial: bool = False
    #: Why it runs. Only a trigger with `revisions` has any run but the one on time.
    run: Run = "on_time"
    #: A number that is higher in each later run of the same window and key.
    revision: int = 0
    _load_key: Callable[[], Any] = staticmethod(lambda: None)

    def within(self, start: datetime, end: datetime, *, key: object = None, is_partial: bool = False) -> Self:
        """Sets the bounds and the key, for a test."""
        self.start = start
        self.end = end
        self.is_partial = is_partial
        self._load_key = lambda: key
        return self

    def revised(self, run: Run, revision: int) -> Self:
        """Says which run this is, for a test."""
        self.run = run
        self.revision = revision
        return self

    @property
    def is_early(self) -> bool:
        """Whether it is still open, so that another run is certain to follow."""
        return self.run == "early"

    @property
    def key(self) -> Any:
        """The value of the trigger's `key`, or a tuple of several. It is `None` if the window has all keys."""
        return self._load_key()


@dataclass(frozen=True)
class OpenWindow:
    """The present value of one key in a window that is still open."""

    start: datetime
    end: datetime
    #: As JSON has it: the value of the trigger's `key`, a tuple of several, or `None`.
    key: Any
    #: The accumulator of the flow's fold; or its row of aggregates, as JSON has that.
    value: Any
