"""Runs a Python class as a fold. Between calls, the engine holds its accumulator in the stored form."""

from typing import Any

import pyarrow as pa

from ._bindings import Bindings
from ._codecs import codec_of
from ._failures import reported
from ._json import field_names
from ._specs import FoldSpec
from .capabilities import Fold, FoldInfo
from .errors import DataError
from .windows import Batch


def fold_spec(fold: Fold[Any, Any], info: FoldInfo, bindings: Bindings) -> FoldSpec:
    codec = codec_of(info.accumulator)
    statics = {each.name: bindings.value_of(info.id, each) for each in info.parameters if each.kind == "static"}
    subject = f"the fold `{info.id}`"

    def add(stored: bytes | None, records: pa.RecordBatch) -> bytes:
        with reported(subject):
            accumulator = fold.init() if stored is None else codec.decode(stored)
            if records.num_rows:
                batches: dict[str, object] = {
                    each.name: Batch(lambda: records, each.record) for each in info.parameters
                }
                arguments: list[Any] = list((batches | statics).values())
                accumulator = fold.add(accumulator, *arguments)
            try:
                return codec.encode(accumulator)
            except DataError as error:
                if accumulator is None:
                    raise DataError("its `add` or `init` returned `None`; return the accumulator") from error
                raise

    def merge(stored: bytes, later: bytes) -> bytes:
        with reported(subject):
            return codec.encode(fold.merge(codec.decode(stored), codec.decode(later)))

    # A field that an accumulator gained would lack the records from before, so the host refuses another shape.
    shape = " ".join(sorted(set(field_names(codec.schema()))))
    return FoldSpec(info.id, info.version, shape, add, merge)
