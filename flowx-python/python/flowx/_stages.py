"""Runs Python functions as stages and decoders, which see each record before its window does."""

import dataclasses
import inspect
import random
import time
import traceback
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from ._bindings import Bindings
from ._codecs import codec_of, is_array
from ._failures import Failed, log, place_of
from ._json import is_same
from ._payloads import payload_of
from ._specs import Failure, Fields, StageSpec
from .capabilities import Capability, Parameter
from .errors import DataError, DeclarationError
from .flows import AnyCapability
from .records import RecordType, arrow_type, as_table, record_type, unwrapped
from .windows import Batch

# Whether each record stays, and the columns of those that do.
Staged: TypeAlias = tuple[list[bool] | None, pa.RecordBatch | None]
Apply: TypeAlias = Callable[[pa.RecordBatch], Staged]

# How often one place of failure is logged, in seconds.
_LOG_EVERY = 60


def check_takes(owner: str, record: RecordType | None, columns: Fields) -> None:
    """A record may have fewer fields than there are columns, but no other."""
    kinds = {name: spelt.removesuffix("?").split("(")[0] for name, spelt in columns}
    for each in record.fields if record else []:
        kind = kinds.get(each.name)
        wanted = each.type.split("(")[0]
        may_lack = each.default is not None and kind is None
        if not (kind == wanted or may_lack or (kind, wanted) == ("text", "json")):
            has = ", ".join(" ".join(column) for column in columns)
            raise DeclarationError(
                "FLOWX1035", f"`{owner}` takes records with `{each.name} {each.type}`, but they have ({has})"
            )


def stages_of(
    record: RecordType, stages: Sequence[AnyCapability], bindings: Bindings
) -> tuple[list[StageSpec], Fields]:
    """The stages of one input, and the columns that they leave."""
    specs = [_completing(record)] if record.needs_python else []
    columns = record.columns()
    for stage in stages:
        spec = _stage(stage, columns, bindings)
        columns = spec.gives if spec.drops_others else list((dict(columns) | dict(spec.gives)).items())
        specs.append(spec)
    return specs, columns


def decoder_of(decode: Callable[[bytes], object]) -> Callable[[bytes], str]:
    guard = _Guard(f"the decoder `{getattr(decode, '__name__', 'decoder')}`")

    def run(payload: bytes) -> str:
        with guard.diverting(1):
            return payload_of(decode(payload)).decode()

    return run


def _completing(record: RecordType) -> StageSpec:
    """Gives missing fields their defaults, and diverts the records that their class refuses."""
    defaults = [each for each in record.fields if each.default is not None]

    def apply(batch: pa.RecordBatch) -> Staged:
        table = pa.Table.from_batches([batch])
        for each in defaults:
            filled = table[each.name].fill_null(pa.scalar(each.default, arrow_type(each.type)))
            table = table.set_column(table.column_names.index(each.name), each.name, filled)
        try:
            record.objects(table)
        except Exception as error:
            raise Failed(Failure("terminal", f"{type(error).__name__}: {error}")) from None
        return None, record.batch_of_table(table) if defaults else None

    return StageSpec(record.name, [(each.name, each.type) for each in defaults], False, True, apply)


def _stage(stage: AnyCapability, columns: Fields, bindings: Bindings) -> StageSpec:
    if not isinstance(stage, Capability):
        raise DeclarationError("FLOWX1010", "`stages` lists functions that have a `@capability` or an `@array_stage`")
    if stage.effects != "none" or inspect.iscoroutinefunction(stage.function):
        raise DeclarationError("FLOWX1012", f'the stage `{stage.id}` needs `effects="none"`, and cannot be `async`')
    statics = {each.name: bindings.value_of(stage.id, each) for each in stage.parameters if each.kind == "static"}
    spec = _of_batches(stage, columns, statics) if stage.adds is None else _of_arrays(stage, columns, statics)
    apply = typing.cast(Apply, spec.apply)
    guard = _Guard(f"the stage `{stage.id}`")

    def run(batch: pa.RecordBatch) -> Staged:
        with guard.diverting(batch.num_rows):
            staged = apply(batch)
            if bindings.checks_stages and stage.is_deterministic:
                bindings.findings.extend(differences(stage.id, apply, batch, staged))
            return staged

    return spec._replace(apply=run)


def _of_batches(stage: AnyCapability, columns: Fields, statics: Mapping[str, object]) -> StageSpec:
    takes = [each for each in stage.parameters if each.kind != "static"]
    gives, _, _ = unwrapped(stage.gives)
    is_filter = typing.get_args(gives) == (bool,) or is_array(gives) or gives in (pa.Array, pa.ChunkedArray)
    record = None if is_filter else codec_of(stage.gives).record()
    if [each.kind for each in takes] != ["batch"] or not (is_filter or record):
        raise DeclarationError(
            "FLOWX1012",
            f"the stage `{stage.id}` takes one `Batch[Record]`, and returns `list[bool]`, `list[Other]`, "
            "`list[Other | None]` or `Annotated[pa.Table, Other]`",
        )
    check_takes(stage.id, takes[0].record, columns)

    def apply(batch: pa.RecordBatch) -> Staged:
        records: Batch[Any] = Batch(lambda: batch, takes[0].record)
        result = stage.function(*(statics.get(each.name, records) for each in stage.parameters))
        if record is None:
            return _mask(result), None
        if gives is pa.Table:
            return None, record.batch_of_table(as_table(result))
        result = list(result)
        kept = [row for row in result if row is not None]
        rows = record.batch_of_objects(kept)
        if record.needs_python and not is_same(kept, record.objects(pa.Table.from_batches([rows]))):
            raise DataError(f"a `{record.name}` would change when it is made of its columns again, as by a validator")
        return [row is not None for row in result], rows

    return StageSpec(stage.id, record.columns() if record else [], record is not None, True, apply)


def _mask(result: Any) -> list[bool]:
    mask = result if isinstance(result, pa.Array | pa.ChunkedArray) else pa.array(result)
    if not pa.types.is_boolean(mask.type):
        raise DataError(f"a filter returns a `bool` for each record, and this is {mask.type}")
    # As in SQL, a null is not true.
    return list(mask.fill_null(False).to_pylist())


def _of_arrays(stage: AnyCapability, columns: Fields, statics: Mapping[str, object]) -> StageSpec:
    added = record_type(dataclasses.make_dataclass("Added", list((stage.adds or {}).items())))
    for each in stage.parameters:
        if each.kind != "static" and each.name not in dict(columns):
            raise DeclarationError(
                "FLOWX1062",
                f"`{stage.id}` takes the column `{each.name}`, but there are `{'`, `'.join(dict(columns))}`",
            )

    def argument(batch: pa.RecordBatch, parameter: Parameter) -> object:
        if parameter.name in statics:
            return statics[parameter.name]
        if batch[parameter.name].null_count:
            raise DataError(f"`{parameter.name}` is null, which an array cannot hold")
        return batch[parameter.name].to_numpy(zero_copy_only=False)

    def apply(batch: pa.RecordBatch) -> Staged:
        result = stage.function(*map(partial(argument, batch), stage.parameters))
        arrays = [np.asarray(each) for each in (result if isinstance(result, tuple) else [result])]
        shapes = [array.shape for array in arrays]
        wanted = [(batch.num_rows,)] * len(added.fields)
        if shapes != wanted:
            raise DataError(f"it must give one row for each row: arrays of the shapes {wanted}, and not {shapes}")
        names = [each.name for each in added.fields]
        return None, added.batch_of_table(as_table(dict(zip(names, arrays, strict=True))))

    return StageSpec(stage.id, added.columns(), False, stage.is_deterministic, apply)


def differences(id: str, apply: Apply, batch: pa.RecordBatch, whole: Staged) -> Iterator[str]:
    """Says so if a stage gives something else again, for each record alone, or under another division of the batch."""
    count = batch.num_rows
    chance = random.Random(count)
    divisions = [[], list(range(1, count))]
    divisions += [sorted(chance.sample(range(1, count), min(cuts, count - 1))) for cuts in (1, 1, 2, 3, 7)]
    for cuts in divisions:
        pieces = [batch.slice(start, end - start) for start, end in zip([0, *cuts], [*cuts, count], strict=True)]
        try:
            is_same = [row for piece in pieces for row in _outcomes(apply(piece))] == _outcomes(whole)
        except Exception:
            is_same = False
        if not is_same:
            yield (
                f"the stage `{id}` is declared to be deterministic, but gave another result when a batch of {count} "
                f"came as {len(pieces)}; a record's result must depend on that record alone, to its last bit"
            )
            return


def _outcomes(staged: Staged) -> list[str]:
    """What has become of each record. As text, so that a NaN equals itself."""
    keeps, columns = staged
    rows = iter(columns.to_pylist() if columns is not None else [])
    if keeps is None:
        return [repr(row) for row in rows]
    return [repr(next(rows, "kept") if keep else None) for keep in keeps]


class _Guard:
    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._logged: dict[str, float] = {}

    @contextmanager
    def diverting(self, records: int) -> Iterator[None]:
        """An exception's message may quote the record, so it goes with that to the side output, and not to the log."""
        try:
            yield
        except BaseException as error:
            # The engine tries a failed batch again a record at a time, which finds the guilty ones.
            if records == 1:
                self._log(error)
            raise Failed(Failure("terminal", f"{place_of(error)}: {error}")) from None

    def _log(self, error: BaseException) -> None:
        place, now = place_of(error), time.monotonic()
        if now - self._logged.get(place, -_LOG_EVERY) >= _LOG_EVERY:
            self._logged[place] = now
            frames = "".join(traceback.format_tb(error.__traceback__))
            kind = type(error).__name__
            log.warning(
                "%s diverted a record\nTraceback:\n%s%s; the side output has its message", self._subject, frames, kind
            )
