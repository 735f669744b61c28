"""Times and durations, as the engine spells them."""

from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from .errors import DataError

#: A `timedelta`, or a text such as `"30s"`.
Duration: TypeAlias = timedelta | str

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def from_micros(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def to_micros(time: datetime) -> int:
    if time.utcoffset() is None:
        raise DataError("a time has no zone; give it one, as in `tzinfo=UTC`")
    return (time - _EPOCH) // _MICROSECOND


def spelt(duration: Duration) -> str:
    return f"{duration // _MICROSECOND}us" if isinstance(duration, timedelta) else duration
