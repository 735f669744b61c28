"""JSON for values of any annotated type, by way of Pydantic. No error here quotes a value."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pydantic
import pydantic_core

from .errors import DataError, DeclarationError


def name_of(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)


def adapter_of(annotation: Any) -> pydantic.TypeAdapter[Any]:
    try:
        adapter = pydantic.TypeAdapter(annotation)
        adapter.json_schema()
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        raise DeclarationError(
            "FLOWX1016",
            f"the journal cannot store `{name_of(annotation)}`, as it never uses pickle; "
            "use dataclasses, Pydantic models and plain values, or a whole Arrow table or NumPy array",
        ) from error
    return adapter


def dump(adapter: pydantic.TypeAdapter[Any], value: object, what: str, *, by_alias: bool = False) -> bytes:
    """Whoever comes next gets what is read back, so a value that would change on the way is refused."""
    try:
        plain = adapter.dump_python(value, by_alias=by_alias, round_trip=True, warnings=False)
    except (ValueError, TypeError):
        raise DataError(f"{what} is not of its declared type") from None
    stored = to_json(plain, what)
    if not is_same(value, load(adapter, stored, what, by_alias=by_alias)):
        raise DataError(
            f"{what} would not read back as the same value; give each part of it its exact type, as in "
            "`Counter[int]`, and use no subclass, hidden field, or validator that changes a value again"
        )
    return stored


def load(adapter: pydantic.TypeAdapter[Any], stored: bytes, what: str, *, by_alias: bool = False) -> Any:
    try:
        return adapter.validate_json(stored, by_alias=by_alias, by_name=True)
    except pydantic.ValidationError as error:
        raise DataError(f"{what} does not read back as its declared type: {problems_of(adapter, error)}") from None


def to_json(plain: object, what: str) -> bytes:
    try:
        # Pydantic's own JSON would turn a NaN into null.
        return pydantic_core.to_json(plain, inf_nan_mode="constants", fallback=np.generic.item)
    except (ValueError, TypeError):
        raise DataError(f"{what} holds something that JSON cannot") from None


def is_same(one: Any, other: Any) -> bool:
    """Like `==`, but a NaN equals itself, and a record needs no `__eq__`."""
    is_equal = one == other
    if isinstance(is_equal, bool | np.bool_) and is_equal:
        return True
    if isinstance(one, pydantic.BaseModel):
        parts = [(dict(each), each.__pydantic_private__) for each in (one, other) if type(each) is type(one)]
        return len(parts) == 2 and is_same(*parts)
    if dataclasses.is_dataclass(one):
        names = [field.name for field in dataclasses.fields(one)]
        return type(one) is type(other) and all(is_same(getattr(one, n, None), getattr(other, n, None)) for n in names)
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    if all(isinstance(each, Sequence) and not isinstance(each, str | bytes) for each in (one, other)):
        return len(one) == len(other) and all(map(is_same, one, other))
    return all(isinstance(each, float | np.floating) and np.isnan(each) for each in (one, other))


def field_names(schema: object) -> Iterator[str]:
    """Those of a JSON Schema, at any depth."""
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from field_names(part)


def problems_of(adapter: pydantic.TypeAdapter[Any], error: pydantic.ValidationError) -> str:
    """The field and the kind of each problem. The key of a mapping is data, and so is left out."""
    declared = {name for by_alias in (False, True) for name in field_names(adapter.json_schema(by_alias=by_alias))}
    described = []
    for problem in error.errors()[:5]:
        field = ".".join(str(part) for part in problem["loc"] if part in declared)
        described.append(f"`{field}`: {problem['type']}" if field else problem["type"])
    return ", ".join(described)
