"""How a step's output and a fold's accumulator are journaled. Its annotation decides, and nothing is pickled."""

import collections.abc
import io
import types
import typing
from typing import Any

import numpy as np
import pyarrow as pa

from ._json import adapter_of, dump, load, name_of
from .errors import DataError
from .records import RecordType, as_table, is_record, record_type, unwrapped


class Codec:
    """Stores nothing. It is that of a step which returns `None`."""

    def encode(self, value: Any) -> bytes:
        if value is not None:
            raise DataError("it returned a value, and its annotation says `None`")
        return b""

    def decode(self, stored: bytes) -> Any:
        return None

    def schema(self) -> dict[str, Any]:
        return {"type": "null"}

    def record(self) -> RecordType | None:
        """The type of the rows that its values are, if they are rows."""
        return None

    def rows(self, record: RecordType, stored: bytes) -> pa.RecordBatch:
        value = self.decode(stored)
        listed = value if isinstance(value, list | tuple) else [value]
        return record.batch_of_objects([row for row in listed if row is not None])


class _Json(Codec):
    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._adapter = adapter_of(annotation)

    def encode(self, value: Any) -> bytes:
        return dump(self._adapter, value, f"the `{name_of(self._annotation)}`")

    def decode(self, stored: bytes) -> Any:
        return load(self._adapter, stored, f"the stored `{name_of(self._annotation)}`")

    def schema(self) -> dict[str, Any]:
        return self._adapter.json_schema()

    def record(self) -> RecordType | None:
        inner, _, _ = unwrapped(self._annotation)
        if typing.get_origin(inner) in (list, tuple, collections.abc.Sequence):
            inner, _, _ = unwrapped(typing.get_args(inner)[0])
        return record_type(inner).as_written() if is_record(inner) else None


class _Table(Codec):
    def __init__(self, metadata: list[object]) -> None:
        self._record = next((record_type(each) for each in metadata if is_record(each)), None)

    def encode(self, value: Any) -> bytes:
        table = as_table(value)
        if self._record:
            table = self._record.batch_of_table(table)
        stored = pa.BufferOutputStream()
        with pa.ipc.new_stream(stored, table.schema) as writer:
            writer.write(table)
        return bytes(stored.getvalue().to_pybytes())

    def decode(self, stored: bytes) -> Any:
        return pa.ipc.open_stream(stored).read_all()

    def schema(self) -> dict[str, Any]:
        columns = self._record.columns() if self._record else []
        return {"description": f"an Arrow table ({', '.join(' '.join(column) for column in columns)})"}

    def record(self) -> RecordType | None:
        return self._record

    def rows(self, record: RecordType, stored: bytes) -> pa.RecordBatch:
        return record.batch_of_table(self.decode(stored))


class _Array(Codec):
    def encode(self, value: Any) -> bytes:
        array = np.asarray(value)
        if array.dtype.hasobject:
            raise DataError("its array holds Python objects, which only pickle could store")
        stored = io.BytesIO()
        np.save(stored, array, allow_pickle=False)
        return stored.getvalue()

    def decode(self, stored: bytes) -> Any:
        return np.load(io.BytesIO(stored), allow_pickle=False)

    def schema(self) -> dict[str, Any]:
        return {"description": "a NumPy array"}


def is_array(annotation: Any) -> bool:
    # `NDArray` is an alias of one kind or another, by NumPy's version.
    origin = typing.get_origin(annotation) or annotation
    origin = getattr(origin, "__value__", origin)
    return (typing.get_origin(origin) or origin) is np.ndarray


def codec_of(annotation: Any) -> Codec:
    inner, is_optional, metadata = unwrapped(annotation)
    if annotation in (None, types.NoneType):
        return Codec()
    if inner is pa.Table and not is_optional:
        return _Table(metadata)
    if is_array(inner) and not is_optional:
        return _Array()
    return _Json(annotation)


def fits(given: Any, wanted: Any) -> bool:
    """Whether an output with the one annotation is what a parameter with the other asks for."""
    if unwrapped(given)[0] is unwrapped(wanted)[0] is pa.Table:
        has, asks_for = codec_of(given).record(), codec_of(wanted).record()
        return asks_for is None or (has is not None and has.is_like(asks_for))
    if any(isinstance(each, typing.NewType) for each in (given, wanted)):
        return given is wanted
    given, is_optional, _ = unwrapped(given)
    wanted, may_be_none, _ = unwrapped(wanted)
    if is_optional and not may_be_none:
        return False
    origins = typing.get_origin(given), typing.get_origin(wanted)
    if origins in ((list, list), (list, collections.abc.Sequence)):
        return typing.get_args(given) == typing.get_args(wanted)
    return bool(given == wanted) or (is_array(given) and is_array(wanted))
