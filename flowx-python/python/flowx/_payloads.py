"""Records as the JSON that a stream holds."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from ._json import dump, to_json
from .errors import DataError
from .records import Field, RecordType, as_table, is_record, record_type


def payload_of(record: object) -> bytes:
    """Bytes and text are taken to be JSON already."""
    if isinstance(record, bytes):
        return record
    if isinstance(record, str):
        return record.encode()
    if is_record(type(record)):
        record = _as_read(record)
    return to_json(record, "a record")


def records_of(given: object, record: RecordType | None = None) -> Iterable[object]:
    """Takes records, or a table of them. With their type, a table's columns may also have the names of its fields."""
    if not (isinstance(given, dict) or hasattr(given, "__arrow_c_stream__") or hasattr(given, "columns")):
        if isinstance(given, str | bytes) or is_record(type(given)) or not isinstance(given, Iterable):
            raise DataError("give a list of records, or a table")
        return given
    table = as_table(given)
    if record is None:
        return list(table.to_pylist())
    rows: list[dict[str, Any]] = [{} for _ in range(table.num_rows)]
    for field in record.fields:
        path = _path(field)
        if field.name in table.column_names and path[0] not in set(table.column_names) - {field.name}:
            cells = _cells(field, table[field.name])
        elif path[0] in table.column_names:
            cells = _cells(field, table[path[0]]) if len(path) == 1 else table[path[0]].to_pylist()
            path = path[:1]
        else:
            continue
        for row, cell in zip(rows, cells, strict=True):
            _put(row, path, cell)
    return rows


def _cells(field: Field, column: pa.ChunkedArray) -> list[object]:
    cells: list[Any] = column.to_pylist()
    if field.type == "json":
        return [_parsed(cell) if isinstance(cell, str) else cell for cell in cells]
    if field.type == "int" and pa.types.is_floating(column.type):
        # pandas makes floats of whole numbers as soon as one is missing. Beyond 2**53 it has lost digits.
        return [int(cell) if cell is not None and cell.is_integer() and abs(cell) < 2**53 else cell for cell in cells]
    return cells


def _parsed(text: str) -> object:
    """A table that FlowX has made has a nested value as its JSON."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _as_read(record: object) -> dict[str, Any]:
    """Puts each field where its `source` or its alias has it read from."""
    whole: dict[str, Any] = {}
    for field in record_type(type(record)).fields:
        value = getattr(record, field.name)
        if field.adapter and value is not None:
            value = json.loads(dump(field.adapter, value, f"`{field.name}`", by_alias=True))
        _put(whole, _path(field), value)
    return whole


def _path(field: Field) -> list[str]:
    path = field.spelling.get("from", field.name)
    return [path] if isinstance(path, str) else list(path)


def _put(place: dict[str, Any], path: list[str], value: object) -> None:
    for name in path[:-1]:
        place = place.setdefault(name, {})
    place[path[-1]] = value
