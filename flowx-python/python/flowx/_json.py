"""JSON for values of any annotated type, by way of Pydantic. No error here quotes a value."""

from typing import Any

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
    try:
        plain = adapter.dump_python(value, by_alias=by_alias, round_trip=True, warnings="error")
        # Pydantic's own JSON would turn a NaN into null.
        return pydantic_core.to_json(plain, inf_nan_mode="constants")
    except (ValueError, TypeError):
        raise DataError(f"{what} is not of its declared type, or holds something that JSON cannot") from None


def problems_of(error: pydantic.ValidationError) -> str:
    """The field and the kind of each problem."""
    each = (f"`{problem['loc'][0] if problem['loc'] else 'it'}`: {problem['type']}" for problem in error.errors()[:5])
    return ", ".join(each)
