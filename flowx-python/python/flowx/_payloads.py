"""Records as the JSON that a stream holds."""

from typing import Any

import pydantic_core

from ._json import dump
from .errors import DataError
from .records import is_record, record_type


def payload_of(record: object) -> bytes:
    """Bytes and text are taken to be JSON already."""
    if isinstance(record, bytes):
        return record
    if isinstance(record, str):
        return record.encode()
    if is_record(type(record)):
        record = _as_read(record)
    try:
        return pydantic_core.to_json(record, inf_nan_mode="constants")
    except ValueError:
        raise DataError("a record holds something that JSON cannot") from None


def _as_read(record: object) -> dict[str, Any]:
    """Puts each field where its `source` or its alias has it read from."""
    whole: dict[str, Any] = {}
    for field in record_type(type(record)).fields:
        path = field.spelling.get("from", field.name)
        *outer, last = [path] if isinstance(path, str) else path
        place = whole
        for name in outer:
            place = place.setdefault(name, {})
        value = getattr(record, field.name)
        if field.adapter and value is not None:
            value = pydantic_core.from_json(dump(field.adapter, value, f"`{field.name}`", by_alias=True))
        place[last] = value
    return whole
