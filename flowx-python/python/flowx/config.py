"""Where a job reads and journals, and how it is tuned. Nothing here changes a result."""

import itertools
import os
from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from typing import TypedDict, Unpack

from . import _native, _workers
from ._payloads import payload_of, records_of
from ._times import Duration, spelt

_SERVERS = ("postgres", "redis", "kafka")
# How many records `publish` holds at once.
_AT_ONCE = 50_000


class ConfigKeys(TypedDict, total=False):
    #: The connection strings of the journal, and of the default streams.
    postgres: str
    redis: str
    kafka: str
    #: The folder of the embedded streams and journal, for a job with no server.
    data_dir: str | os.PathLike[str]
    node: str
    channel_capacity: int
    channel_bytes: str
    resident_records: int
    resident_bytes: str
    outbox_bytes: str
    lease_ttl: Duration
    checkpoint: Duration
    parallelism: int
    transactions: int
    io_timeout: Duration
    shutdown_timeout: Duration
    retention: Duration
    max_parked_run: int
    max_event_stream_len: int
    http: str
    http_token: str


class Config:
    """The `FLOWX_*` variables, with these keys in place of theirs. With no server, a job is embedded in `.flowx`."""

    def __init__(self, **keys: Unpack[ConfigKeys]) -> None:
        _native.check_keys("a `Config`", list(keys), list(ConfigKeys.__annotations__))
        self._keys = keys

    def __repr__(self) -> str:
        # The values may be secrets.
        return f"<Config {', '.join(self._keys)}>"

    def _variables(self) -> dict[str, str]:
        variables = {name: value for name, value in os.environ.items() if name.startswith("FLOWX_")}
        # A key that says where something is must not be outvoted by a variable that says another place.
        outvoted: tuple[str, ...] = _SERVERS if "data_dir" in self._keys else ()
        if "redis" in self._keys or "kafka" in self._keys:
            outvoted += ("redis", "kafka")
        for key in outvoted:
            variables.pop(_variable(key), None)
        for key, value in self._keys.items():
            if value is not None:
                variables[_variable(key)] = spelt(value) if isinstance(value, timedelta) else str(value)
        return variables


def _variable(key: str) -> str:
    return f"FLOWX_{key.upper()}" + ("_CONNECTION" if key in _SERVERS else "")


def publish(
    stream: str, records: Iterable[object], *, config: Config | None = None, connection: str | None = None
) -> None:
    """Appends records, dictionaries or a table's rows to a stream, and returns once it has them."""
    _workers.refuse_in_loop("`await asyncio.to_thread(flowx.publish, …)`")
    variables = (config or Config())._variables()
    payloads = (payload_of(record).decode() for record in records_of(records))
    while some := list(itertools.islice(payloads, _AT_ONCE)):
        _workers.work_out(partial(_native.publish, variables, connection, stream, some))
