"""The built-in connectors. Each takes the keys that it has in a project file, and runs with no Python in its path."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

from ._times import Duration, spelt

Path: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Env:
    """A secret that a variable holds. A plain text does as well, unless the host is to write a project file."""

    name: str


@dataclass(frozen=True)
class SecretFile:
    """A secret that a file holds."""

    path: Path


Secret: TypeAlias = str | Env | SecretFile


class _Connector:
    def __init__(self, **keys: object) -> None:
        #: Its keys in a project. They may hold secrets, which `repr` leaves out.
        self.options: dict[str, Any] = {key: _plain(value) for key, value in keys.items() if value is not None}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {next(iter(self.options))}>"


class Connection(_Connector):
    """A server, for a host's `connections`."""


class Feed(_Connector):
    """A source other than a stream, for a host's `sources`. A file may also be one of its `statics`."""


class ReadySink(_Connector):
    """One of a host's `sinks`."""


class SideOutput(_Connector):
    """Where a host's diverted records go, if not to the journal's table."""


def _plain(value: object) -> object:
    match value:
        case Env():
            return {"env": value.name}
        case SecretFile():
            return {"file": os.fspath(value.path)}
        case os.PathLike():
            return os.fspath(value)
        case timedelta():
            return spelt(value)
        case Mapping():
            return {name: _plain(inner) for name, inner in value.items()}
    return value


def redis(address: Secret) -> Connection:
    return Connection(redis=address)


def kafka(address: Secret) -> Connection:
    return Connection(kafka=address)


def postgres(address: Secret) -> Connection:
    return Connection(postgres=address)


def clickhouse(address: Secret) -> Connection:
    return Connection(clickhouse=address)


class FileKeys(TypedDict, total=False):
    format: Literal["csv", "tsv", "jsonl", "json"]
    delimiter: str
    encoding: str
    decimal: Literal["point", "comma"]
    records_at: str
    watch: bool
    settled: Duration


class RemoteKeys(TypedDict, total=False):
    bearer: Secret
    headers: Mapping[str, Secret]
    #: A PEM file of the authorities to trust.
    ca: Path


class FolderKeys(TypedDict, total=False):
    by_date: str
    by: str | Sequence[str]
    roll_after: Duration
    roll_at: str
    gzip: bool


def file_feed(path: Path, **keys: Unpack[FileKeys]) -> Feed:
    """CSV, JSON Lines, JSON or Parquet: a file, a pattern or a folder."""
    return Feed(file=path, **keys)


def postgres_feed(table: str, *, poll: str, every: Duration | None = None, connection: str | None = None) -> Feed:
    """A table that is polled by the rising column `poll`."""
    return Feed(postgres=table, poll=poll, every=every, connection=connection)


def changes_feed(
    table: str,
    *,
    inserts_only: bool | None = None,
    without_snapshot: bool | None = None,
    publication: str | None = None,
    connection: str | None = None,
) -> Feed:
    """A PostgreSQL table's changes, by logical replication."""
    return Feed(
        changes=table,
        inserts_only=inserts_only,
        without_snapshot=without_snapshot,
        publication=publication,
        connection=connection,
    )


def clickhouse_feed(
    table: str, *, poll: str | None = None, every: Duration | None = None, connection: str | None = None
) -> Feed:
    """A snapshot of a table, unless `poll` names a column that rises."""
    return Feed(clickhouse=table, poll=poll, every=every, connection=connection)


def http_feed(address: Secret, *, every: Duration, records_at: str | None = None, **keys: Unpack[RemoteKeys]) -> Feed:
    """An address that is polled."""
    return Feed(http=address, every=every, records_at=records_at, **keys)


def websocket_feed(
    address: Secret,
    *,
    subscribe: str | Sequence[str] | None = None,
    max_backlog: str | None = None,
    records_at: str | None = None,
    **keys: Unpack[RemoteKeys],
) -> Feed:
    return Feed(websocket=address, subscribe=subscribe, max_backlog=max_backlog, records_at=records_at, **keys)


def endpoint_feed(
    address: Secret, *, token: Secret | None = None, max_body: str | None = None, max_rate: int | None = None
) -> Feed:
    """An HTTP server at `host:port`, to which records are posted."""
    return Feed(endpoint=address, token=token, max_body=max_body, max_rate=max_rate)


def parquet_sink(folder: Path, **keys: Unpack[FolderKeys]) -> ReadySink:
    return ReadySink(parquet=folder, **keys)


def csv_sink(folder: Path, **keys: Unpack[FolderKeys]) -> ReadySink:
    return ReadySink(csv=folder, **keys)


def json_lines_sink(folder: Path, **keys: Unpack[FolderKeys]) -> ReadySink:
    return ReadySink(json_lines=folder, **keys)


def postgres_sink(
    table: str, *, upsert: str | Sequence[str] | None = None, create: bool | None = None, connection: str | None = None
) -> ReadySink:
    return ReadySink(postgres=table, upsert=upsert, create=create, connection=connection)


def clickhouse_sink(table: str, *, gather: Duration | None = None, connection: str | None = None) -> ReadySink:
    return ReadySink(clickhouse=table, gather=gather, connection=connection)


def kafka_sink(
    topic: str,
    *,
    key: str | None = None,
    timestamp: str | None = None,
    headers: Mapping[str, str] | None = None,
    connection: str | None = None,
) -> ReadySink:
    """`key`, `timestamp` and the values of `headers` name columns."""
    return ReadySink(kafka=topic, key=key, timestamp=timestamp, headers=headers, connection=connection)


def webhook_sink(
    address: Secret,
    *,
    batch: int | None = None,
    sign: Secret | None = None,
    idempotent: bool | None = None,
    **keys: Unpack[RemoteKeys],
) -> ReadySink:
    return ReadySink(webhook=address, batch=batch, sign=sign, idempotent=idempotent, **keys)


def print_sink() -> ReadySink:
    """Prints each row as a line of JSON."""
    return ReadySink(print="stdout")


def rejected_file(path: Path) -> SideOutput:
    """A file of JSON Lines."""
    return SideOutput(file=path)


def rejected_stream(stream: str, *, connection: str | None = None) -> SideOutput:
    return SideOutput(stream=stream, connection=connection)
