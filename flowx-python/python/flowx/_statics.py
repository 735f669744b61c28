"""Static inputs from memory. Each is copied once for a job, and known by a digest of its values alone."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from .errors import DataError, DeclarationError
from .records import as_table

MAX_BYTES = 1 << 30


@dataclass(frozen=True, repr=False)
class Latched:
    #: A NumPy array that cannot be written, an Arrow table, or bytes.
    value: Any
    digest: bytes


def latch(name: str, given: object) -> Latched:
    try:
        if isinstance(given, bytes | bytearray):
            return Latched(bytes(given), bytes(given))
        is_table = isinstance(given, dict) or hasattr(given, "__arrow_c_stream__") or hasattr(given, "columns")
        return _table(as_table(given)) if is_table else _array(given)
    except DataError as error:
        raise DeclarationError("FLOWX1066", f"the static input `{name}` cannot be used: {error}") from None


def _array(given: object) -> Latched:
    array = np.asarray(given)
    if array.dtype.kind not in "biufcmMSU" or np.ma.is_masked(given):
        raise DataError("it is neither a table nor an array of numbers, times or texts")
    _check_size(array.nbytes)
    array = np.array(array, array.dtype.newbyteorder("<"), order="C")
    # An array over bytes can never be made writable again.
    frozen = np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
    if array.dtype.kind in "fc":
        parts = array.reshape(-1).view(array.real.dtype)
        parts[np.isnan(parts)] = np.nan
    digest = hashlib.sha256(f"array {array.dtype.str} {array.shape}".encode())
    digest.update(array.tobytes())
    return Latched(frozen, digest.digest())


def _table(table: pa.Table) -> Latched:
    _check_size(table.nbytes)
    # A table may lie in a NumPy array's memory, which its owner can change.
    stored = pa.BufferOutputStream()
    with pa.ipc.new_stream(stored, table.schema) as writer:
        writer.write(table)
    copy = pa.ipc.open_stream(stored.getvalue()).read_all()
    digest = hashlib.sha256(f"table {copy.num_rows}".encode())
    for name, column in zip(copy.column_names, copy.columns, strict=True):
        of = _plain(column.type)
        digest.update(f"\n{name!r} {of}".encode())
        for value in _values(column.cast(of)):
            digest.update(f"\n{value!r}".encode())
    return Latched(copy, digest.digest())


def _plain(of: pa.DataType) -> pa.DataType:
    """The same text is one type in pyarrow, another in Polars, and a third as a pandas category."""
    if pa.types.is_dictionary(of):
        return _plain(of.value_type)
    return pa.large_string() if pa.types.is_string(of) or pa.types.is_string_view(of) else of


def _values(column: pa.ChunkedArray) -> Iterator[object]:
    """Values whose `repr` is the same for every NaN, and does not depend on the packages that are installed."""
    for chunk in column.chunks:
        if pa.types.is_temporal(chunk.type) and not pa.types.is_interval(chunk.type):
            chunk = chunk.view(pa.int64() if chunk.type.bit_width == 64 else pa.int32())
        yield from chunk.to_pylist()


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise DataError("it is over 1 GiB, the limit for a static input from memory")
