"""Records: a dataclass, a Pydantic model or an Arrow schema, as the columns that the engine reads."""

import copy
import dataclasses
import functools
import json
import types
import typing
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeAlias

import pyarrow as pa
import pydantic
from pydantic.fields import FieldInfo

from ._json import adapter_of, dump, problems_of
from ._specs import Fields
from .errors import DataError, DeclarationError

#: A dataclass, a Pydantic model or a `pyarrow.Schema`.
Record: TypeAlias = Any

_PLAIN_TYPES = {bool: "bool", int: "int", float: "float", str: "text", datetime: "time", date: "date"}
_JSON_TYPES = {"string": "text", "integer": "int", "number": "float", "boolean": "bool"}
_JSON_FORMATS = {"date-time": "time", "date": "date"}
_ARROW_TYPES = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "json": pa.string(),
    "time": pa.timestamp("us", "UTC"),
    "date": pa.date32(),
}
_SPELLINGS = ("unit", "zone", "format", "order")


@dataclass(frozen=True, kw_only=True)
class Column:
    """How a field is read, as in `Annotated[datetime, Column(unit="ms")]`."""

    #: Its name in the record, or the names on the way to it.
    source: str | tuple[str, ...] | None = None
    #: The unit of a time that is a number.
    unit: str | None = None
    #: The zone of a time that has no offset.
    zone: str | None = None
    #: The spelling of a time or a date.
    format: str | None = None
    order: Literal["dmy", "mdy", "ymd"] | None = None
    #: How many digits of a `Decimal` follow its point, and how many it has in all.
    places: int | None = None
    digits: int = 38


def arrow_type(spelt: str) -> pa.DataType:
    """The Arrow type of a column, from its type as a project spells it."""
    spelt = spelt.removesuffix("?")
    if spelt.startswith("decimal("):
        return pa.decimal128(*map(int, spelt.removeprefix("decimal(").removesuffix(")").split(",")))
    return _ARROW_TYPES[spelt]


@dataclass
class Field:
    name: str
    #: As a project spells it.
    type: str
    is_optional: bool
    spelling: dict[str, Any] = field(default_factory=dict)
    #: Present if a value is not its cell, as for an enum or a list.
    adapter: pydantic.TypeAdapter[Any] | None = None
    #: Whether Pydantic may refuse a value that the engine takes.
    is_checked: bool = False
    #: The cell that takes the place of a missing value.
    default: object = None

    def cell(self, value: object) -> object:
        if value is None or self.adapter is None or self.type in ("time", "date"):
            return value
        text = dump(self.adapter, value, f"`{self.name}`", by_alias=True)
        return text.decode() if self.type == "json" else json.loads(text)


class RecordType:
    """The columns of a record, and the way between a table and its objects."""

    def __init__(self, record: Record) -> None:
        self.cls = None if isinstance(record, pa.Schema) else record
        self.name = record.__name__ if self.cls else "the schema"
        self.fields = [_of_arrow(each) for each in record] if self.cls is None else _of_class(record)
        self._validates = self.cls is not None and any(each.is_checked for each in self.fields)
        self._is_pydantic = hasattr(record, "__pydantic_fields__")
        self._derived: set[str] = set()
        has_defaults = any(each.default is not None for each in self.fields)
        #: Whether Python has to see each record, to refuse or to complete it.
        self.needs_python = self._validates or has_defaults or _has_own_checks(record)

    @functools.cached_property
    def adapter(self) -> pydantic.TypeAdapter[Any]:
        return adapter_of(self.cls)

    def as_written(self) -> "RecordType":
        """The same, with the fields that an object works out for itself."""
        written = copy.copy(self)
        written.fields = self.fields + (_derived(self.cls) if self.cls else [])
        written._derived = {each.name for each in written.fields[len(self.fields) :]}
        return written

    def is_like(self, other: "RecordType") -> bool:
        return self.cls is other.cls and (self.cls is not None or self.columns() == other.columns())

    def declared(self) -> dict[str, Any]:
        """Its `fields` in a project."""

        def spelt(each: Field) -> object:
            of = each.type + ("?" if each.is_optional or each.default is not None else "")
            return {"type": of, **each.spelling} if each.spelling else of

        return {each.name: spelt(each) for each in self.fields}

    def columns(self) -> Fields:
        return [(each.name, each.type + ("?" if each.is_optional else "")) for each in self.fields]

    def objects(self, table: pa.Table) -> list[Any]:
        """Builds each record from the columns that have its fields' names."""
        present = [each for each in self.fields if each.name in set(table.column_names) - self._derived]
        rows: list[dict[str, Any]] = table.select([each.name for each in present]).to_pylist()
        for name in (each.name for each in present if each.type == "json"):
            for row in rows:
                row[name] = row[name] and json.loads(row[name])
        if self.cls is None:
            return rows
        if not (self._validates or self._is_pydantic):
            return [self.cls(**row) for row in rows]
        return [self.validated(row) for row in rows]

    def validated(self, row: object) -> Any:
        try:
            return self.adapter.validate_python(row, strict=False, by_alias=True, by_name=True)
        except pydantic.ValidationError as error:
            raise DataError(f"a record is no `{self.name}`: {problems_of(self.adapter, error)}") from None

    def batch_of_objects(self, objects: Sequence[Any]) -> pa.RecordBatch:
        if not all(isinstance(each, self.cls or dict) for each in objects):
            raise DataError(f"a row is no `{self.name}`")
        get = getattr if self.cls else dict.get
        arrays = [_array(each, [each.cell(get(row, each.name)) for row in objects]) for each in self.fields]
        return pa.RecordBatch.from_arrays(arrays, [each.name for each in self.fields])

    def batch_of_table(self, table: pa.Table) -> pa.RecordBatch:
        """Takes its own columns from a table, by name, if that loses nothing."""
        missing = [each.name for each in self.fields if each.name not in table.column_names]
        if missing:
            raise DataError(f"the table has no column `{missing[0]}`")
        arrays = [_cast(each, table[each.name].combine_chunks()) for each in self.fields]
        return pa.RecordBatch.from_arrays(arrays, [each.name for each in self.fields])


def is_record(candidate: object) -> bool:
    if isinstance(candidate, type) and not isinstance(candidate, types.GenericAlias):
        return dataclasses.is_dataclass(candidate) or issubclass(candidate, pydantic.BaseModel)
    return isinstance(candidate, pa.Schema)


def record_type(record: Record) -> RecordType:
    if not is_record(record):
        raise DeclarationError("FLOWX1016", "a record is a dataclass, a Pydantic model or a `pyarrow.Schema`")
    return RecordType(record) if isinstance(record, pa.Schema) else _of_cached_class(record)


_of_cached_class = functools.cache(RecordType)


def unwrapped(annotation: Any) -> tuple[Any, bool, list[object]]:
    """The type inside `Annotated` and `| None`, whether it is optional, and its metadata."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, typing.NewType):
        return unwrapped(annotation.__supertype__)
    if origin is Annotated:
        inner, is_optional, metadata = unwrapped(arguments[0])
        return inner, is_optional, [*metadata, *arguments[1:]]
    if origin in (typing.Union, types.UnionType) and types.NoneType in arguments:
        others = tuple(each for each in arguments if each is not types.NoneType)
        inner, _, metadata = unwrapped(typing.Union[others])  # noqa: UP007
        return inner, True, metadata
    return annotation, False, []


def as_table(data: object) -> pa.Table:
    """Takes whatever pyarrow does: its own tables, those of Polars and pandas, and dictionaries of columns."""
    # pyarrow would take each character for a row.
    if isinstance(data, dict) and any(isinstance(column, str | bytes) for column in data.values()):
        raise DataError("a dictionary stands for a table, so each of its values is a list or an array")
    try:
        return data if isinstance(data, pa.Table) else pa.table(data)
    except (pa.ArrowException, TypeError, ValueError):
        raise DataError(f"a `{type(data).__name__}` could not be made an Arrow table") from None


def _array(of: Field, cells: list[object]) -> pa.Array:
    if of.type == "time" and any(isinstance(cell, datetime) and cell.utcoffset() is None for cell in cells):
        raise DataError(f"`{of.name}` has a time with no zone; give it one, as in `tzinfo=UTC`")
    try:
        # Told to make integers, pyarrow would cut fractions off.
        if of.type == "int":
            return pa.array(cells).cast(pa.int64())
        return pa.array(cells, arrow_type(of.type))
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        raise DataError(f"`{of.name}` has a value that the type `{of.type}` does not hold exactly") from None


def _cast(of: Field, array: pa.Array) -> pa.Array:
    if of.type == "time" and pa.types.is_timestamp(array.type) and array.type.tz is None:
        raise DataError(f"`{of.name}` has times with no zone; give them one")
    if of.type == "json" and pa.types.is_nested(array.type):
        return _array(of, [of.cell(value) for value in array.to_pylist()])
    # pyarrow would round a float to a decimal, and take a number for microseconds.
    is_guess = (of.type.startswith("decimal") and pa.types.is_floating(array.type)) or (
        of.type in ("time", "date") and pa.types.is_integer(array.type)
    )
    try:
        if not is_guess:
            return array.cast(arrow_type(of.type))
    except pa.ArrowException:
        pass
    raise DataError(f"`{of.name}` is {array.type}, which the type `{of.type}` does not hold exactly")


def _of_arrow(arrow: pa.Field) -> Field:
    of = arrow.type.value_type if pa.types.is_dictionary(arrow.type) else arrow.type
    kinds = {
        "bool": pa.types.is_boolean(of),
        "int": pa.types.is_integer(of),
        "float": pa.types.is_floating(of),
        "text": pa.types.is_string(of) or pa.types.is_large_string(of) or pa.types.is_string_view(of),
        "time": pa.types.is_timestamp(of),
        "date": pa.types.is_date(of),
        "json": pa.types.is_nested(of),
    }
    spelt = next((name for name, applies in kinds.items() if applies), None)
    if pa.types.is_decimal(of):
        spelt = f"decimal({of.precision}, {of.scale})"
    if spelt is None:
        raise DeclarationError("FLOWX1016", f"`{arrow.name}` is {of}, which no column holds; make it a string")
    metadata = {key.decode(): value.decode() for key, value in (arrow.metadata or {}).items()}
    spelling = {key: metadata[key] for key in _SPELLINGS if key in metadata}
    return Field(arrow.name, spelt, arrow.nullable, spelling, adapter_of(Any) if spelt == "json" else None)


def _of_class(cls: Any) -> list[Field]:
    infos: dict[str, FieldInfo] | None = getattr(cls, "__pydantic_fields__", None)
    if infos is None:
        try:
            hints = typing.get_type_hints(cls, include_extras=True)
        except NameError as error:
            raise DeclarationError("FLOWX1016", f"a type of `{cls.__name__}` cannot be found: {error}") from None
        own: Iterable[Any] = (each for each in dataclasses.fields(cls) if each.init)
        infos = {each.name: FieldInfo.from_annotated_attribute(hints[each.name], each) for each in own}
    return [_of_field(f"{cls.__name__}.{name}", name, info) for name, info in infos.items()]


def _derived(cls: Any) -> list[Field]:
    computed = getattr(cls, "model_computed_fields", {})
    getters = {
        name: getattr(each.wrapped_property, "fget", None) or each.wrapped_property.func
        for name, each in computed.items()
    }
    annotations = {
        name: typing.get_type_hints(get, include_extras=True).get("return", Any) for name, get in getters.items()
    }
    if dataclasses.is_dataclass(cls) and not hasattr(cls, "__pydantic_fields__"):
        hints = typing.get_type_hints(cls, include_extras=True)
        annotations = {each.name: hints[each.name] for each in dataclasses.fields(cls) if not each.init}
    infos = {name: FieldInfo.from_annotation(annotation) for name, annotation in annotations.items()}
    return [_of_field(name, name, info) for name, info in infos.items()]


def _of_field(label: str, name: str, info: FieldInfo) -> Field:
    annotation, is_optional, metadata = unwrapped(info.annotation)
    metadata += info.metadata
    column = next((each for each in metadata if isinstance(each, Column)), Column())
    made = Field(name, "json", is_optional, _spelling(label, column, info))
    made.is_checked = any(not isinstance(each, Column) for each in metadata)
    if annotation is Decimal:
        made.type = _decimal(label, column, metadata)
    elif annotation in _PLAIN_TYPES:
        made.type = _PLAIN_TYPES[annotation]
    else:
        made.adapter = adapter_of(annotation)
        made.is_checked = True
        schema = made.adapter.json_schema()
        made.type = _JSON_FORMATS.get(schema.get("format", "")) or _JSON_TYPES.get(schema.get("type", ""), "json")
        made.is_optional |= annotation is Any
    if not info.is_required():
        made.default = _default(label, made, info)
    return made


def _spelling(label: str, column: Column, info: FieldInfo) -> dict[str, Any]:
    source: object = column.source or info.validation_alias
    if isinstance(source, pydantic.AliasChoices):
        raise DeclarationError("FLOWX1016", f"`{label}` has several aliases; give it one")
    if isinstance(source, pydantic.AliasPath):
        source = source.path
    given = {"from": source} | {key: getattr(column, key) for key in _SPELLINGS}
    return {key: value for key, value in given.items() if value is not None}


def _decimal(label: str, column: Column, metadata: list[object]) -> str:
    given = [column.places, *(getattr(each, "decimal_places", None) for each in metadata)]
    places = next((each for each in given if each is not None), None)
    if places is None:
        raise DeclarationError(
            "FLOWX1016", f"`{label}` does not say its places; write `Annotated[Decimal, flowx.Column(places=2)]`"
        )
    return f"decimal({column.digits}, {places})"


def _default(label: str, made: Field, info: FieldInfo) -> object:
    first, second = (info.get_default(call_default_factory=True, validated_data={}) for _ in range(2))
    if first != second or (info.default_factory and made.type in ("time", "date")):
        raise DeclarationError("FLOWX1007", f"the default of `{label}` would differ when a record is read again")
    if first is not None and made.is_optional:
        raise DeclarationError(
            "FLOWX1016", f"a missing `{label}` cannot be told from a null one; give it `None` as its default"
        )
    return made.cell(first)


def _has_own_checks(record: Record) -> bool:
    decorators = getattr(record, "__pydantic_decorators__", None)
    kinds = ("validators", "field_validators", "root_validators", "model_validators")
    config = getattr(record, "model_config", {})
    return (
        hasattr(record, "__post_init__")
        or bool(getattr(record, "__pydantic_post_init__", None))
        or any(getattr(decorators, kind, None) for kind in kinds)
        or any(key.startswith("str_") for key in config)
    )
