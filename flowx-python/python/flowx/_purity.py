"""Finds the well-known ways in which a function reads the clock, randomness or the environment."""

import dis
import inspect
import os
import random
import types
from collections.abc import Callable, Iterator, Mapping

from .errors import DeclarationError

_IMPURE = {
    "datetime.date.today",
    "datetime.datetime.now",
    "datetime.datetime.today",
    "datetime.datetime.utcnow",
    "os.environ",
    "os.getenv",
    "os.urandom",
    "time.monotonic",
    "time.perf_counter",
    "time.time",
    "time.time_ns",
    "uuid.uuid1",
    "uuid.uuid4",
}


def check_pure(function: Callable[..., object], code: str, subject: str) -> None:
    """It looks at the function's own text, and so misses a read in another that this one calls."""
    function = inspect.unwrap(function)
    for name in _names(function.__code__, function.__globals__):
        is_random = name.startswith(("random.", "secrets.")) and name != "random.Random"
        if name in _IMPURE or is_random:
            raise DeclarationError(
                code,
                f"{subject} reads `{name}`, and could give another answer when it runs again; "
                'use the `StepContext` or the record, or give it `allow_impure="reason"`',
            )


def _names(code: types.CodeType, scope: Mapping[str, object]) -> Iterator[str]:
    """The full name of each global that it uses, and of each attribute of one."""
    name = None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            name = _full_name(scope.get(instruction.argval))
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and name:
            name = f"{name}.{instruction.argval}"
        else:
            name = None
        if name:
            yield name
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner, scope)


def _full_name(value: object) -> str | None:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if value is os.environ:
        return "os.environ"
    if not (inspect.isroutine(value) or inspect.isclass(value)):
        return None
    is_random = isinstance(getattr(value, "__self__", None), random.Random)
    return f"{'random' if is_random else value.__module__}.{value.__name__}"
