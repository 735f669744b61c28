"""The contract of a source that you write yourself."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeAlias


@dataclass(frozen=True)
class Entry:
    #: Its place in the stream. Offsets rise strictly, from 0 or above, and may have gaps.
    offset: int
    #: JSON as bytes or text, a dictionary, or a record.
    payload: object = field(repr=False)


@dataclass(frozen=True)
class Watermark:
    """No later entry has an earlier event time than this."""

    time: datetime


class Signal(enum.Enum):
    #: Nothing yet: the reader is at the tail. It is asked again after a short pause.
    IDLE = enum.auto()
    #: Nothing, ever again. Every window closes.
    END = enum.auto()


IDLE = Signal.IDLE
END = Signal.END

Read: TypeAlias = Sequence[Entry] | Watermark | Signal


class Reader(ABC):
    """One open stream."""

    @abstractmethod
    async def read(self) -> Read:
        """Returns what comes next, and does not wait for more to arrive. A slow answer counts as an outage."""

    async def close(self) -> None:  # noqa: B027
        """FlowX calls it once, on every way out, and makes no call after it."""


class Source(ABC):
    """A system that holds streams. Its attributes say what it can do, and the host checks each flow against them.

    An exception is an outage, after which the host opens a new reader. `RecordsLost` and `TerminalError` stop the
    subscription.
    """

    #: Whether opening at an old cursor gives the same entries again. Without that, a flow is only best effort.
    replays: bool = False
    #: Whether entries can vanish without `RecordsLost` being raised.
    loses_silently: bool = False
    #: Whether one record can come as several entries.
    may_repeat: bool = False
    #: Whether its readers return a `Watermark`.
    gives_watermarks: bool = False
    #: Whether its readers return `END`.
    is_finite: bool = False

    @abstractmethod
    async def open(self, stream: str, after: int | None) -> Reader:
        """Opens a reader of the entries whose offsets are above `after`, or of all. Several may be open at once."""

    async def release(self, stream: str, subscription: str, offset: int) -> None:  # noqa: B027
        """Hears that a subscription needs nothing up to this offset again. Some are left out, and some come twice."""
