"""The contract of a sink that you write yourself."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

from ._times import Duration

Ordinary = Literal["AtLeastOnce", "EffectivelyOnce"]


@dataclass(frozen=True)
class Epoch:
    """Rows that are written together."""

    #: The same whenever these rows are given again, and never the same for other rows.
    token: str
    #: The JSON of each row, in order. There is at least one.
    lines: list[str] = field(repr=False)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The same as dictionaries, in which times and decimals are text."""
        return [json.loads(line) for line in self.lines]


@dataclass(frozen=True)
class Decision:
    """The journal's record that an epoch is to be committed."""

    token: str
    #: What `pre_commit` returned.
    note: str


class Writer(ABC):
    """One connection to a sink.

    An exception is an outage, after which the host opens a new writer. `RowRefused` sets a row aside, and
    `TerminalError` stops the subscription.
    """

    @abstractmethod
    async def write(self, epoch: Epoch) -> None:
        """Writes the rows, durably unless the writer is two-phase. After `RowRefused` it should have kept none."""

    async def close(self) -> None:  # noqa: B027
        """FlowX calls it once, on every way out, and makes no call after it. It must discard nothing that is staged."""


class TwoPhaseWriter(Writer):
    """A writer whose rows appear only once the journal has decided that they shall.

    For each epoch the host calls `begin`, `write` and `pre_commit`, stores its decision, and calls `commit`.
    """

    @abstractmethod
    async def recover(self, decided: Decision | None) -> bool:
        """Finishes what an earlier writer with this id has left. It is the first call, and may be repeated.

        It commits the decided epoch if it still can, and discards any other. It returns whether the decided epoch's
        rows are there; if not, the host writes them again.
        """

    async def begin(self, token: str) -> None:
        """Begins an epoch."""

    @abstractmethod
    async def pre_commit(self, token: str) -> str:
        """Does all that could fail for the rows' sake, and leaves them unseen. It returns the decision's note."""

    @abstractmethod
    async def commit(self, decision: Decision) -> None:
        """Makes all of the epoch's rows appear. Doing so twice must add nothing."""

    @abstractmethod
    async def abort(self, token: str) -> None:
        """Discards an epoch of which a row was refused."""


class Sink(ABC):
    """A place to which rows are written. After a failure or a crash, it gets the same rows under the same token."""

    #: It is `"EffectivelyOnce"` if the sink knows a repeated epoch by its token.
    delivery: Ordinary = "AtLeastOnce"
    #: The most rows in one epoch.
    max_rows: int = 10_000
    #: How long rows wait for others to join their epoch.
    gather: Duration = "0s"

    @abstractmethod
    async def open(self, id: str) -> Writer:
        """`id` is the same for every writer that one share of a subscription opens, and for no other."""


class TwoPhaseSink(Sink):
    """A sink that is exactly once."""

    @abstractmethod
    async def open(self, id: str) -> TwoPhaseWriter:
        """A new writer must keep earlier ones with the same `id` from adding anything."""
