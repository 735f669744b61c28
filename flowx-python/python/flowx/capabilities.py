"""Capabilities: the named, versioned functions that a flow runs as steps, stages and folds."""

import enum
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, ParamSpec, Protocol, Required, TypedDict, TypeVar, Unpack

import numpy as np
import pyarrow as pa

from . import _native
from ._codecs import is_array
from ._purity import check_pure
from .context import StepContext
from .errors import DeclarationError
from .records import RecordType, is_record, record_type, unwrapped
from .sql import AsyncSql, Sql
from .windows import Batch, Window

P = ParamSpec("P")
T = TypeVar("T")
A = TypeVar("A")
R = TypeVar("R")

Effects = Literal["none", "transactional", "idempotent", "at_least_once"]


class CapabilityKeys(TypedDict, total=False):
    version: Required[str]
    effects: Required[Effects]
    #: Why it may read the clock, randomness or the environment, although it has no effects.
    allow_impure: str


@dataclass(frozen=True)
class Static:
    """Marks a parameter as a static input, as in `weights: Annotated[np.ndarray, Static("weights")]`."""

    name: str


class _Marker(enum.Enum):
    PROVIDED = enum.auto()


#: A parameter of the type `Provided[Client]` gets the `Client` among the host's `provide`.
Provided = Annotated[T, _Marker.PROVIDED]


class Fold(Protocol[R, A]):
    """A class with these methods and a `@capability` keeps an accumulator in place of a window's records."""

    def init(self) -> A: ...

    def add(self, accumulator: A, batch: Batch[R], /) -> A: ...

    def merge(self, accumulator: A, later: A, /) -> A: ...


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Literal["window", "batch", "context", "sql", "static", "provided", "value"]
    annotation: Any
    #: That of a window's or a batch's objects.
    record: RecordType | None = None
    static: str = ""


class Capability(Generic[P, T]):
    """A function with an id, a version and effects. Calling it calls the function, as a unit test would."""

    def __init__(self, id: str, keys: CapabilityKeys, function: Callable[P, T], scope: Mapping[str, object]) -> None:
        functools.update_wrapper(self, function)
        self.id = id
        self.version = keys["version"]
        self.effects = keys["effects"]
        self.function = function
        self.parameters, self.gives = signature_of(id, function, scope)
        #: The columns that it adds, if it is an array stage.
        self.adds: dict[str, Any] | None = None
        self.is_deterministic = True

    def __call__(self, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return self.function(*arguments, **keywords)

    def __repr__(self) -> str:
        return f"<capability {self.id} {self.version}>"

    def statics(self) -> list[str]:
        return [parameter.static for parameter in self.parameters if parameter.kind == "static"]


@dataclass(frozen=True)
class FoldInfo:
    id: str
    version: str
    accumulator: Any
    #: Those of `add` that follow the accumulator.
    parameters: list[Parameter]


class _Decorator:
    def __init__(self, id: str, keys: CapabilityKeys) -> None:
        self._id = id
        self._keys = keys

    @typing.overload
    def __call__(self, target: type[T]) -> type[T]: ...  # type: ignore[overload-overlap]

    @typing.overload
    def __call__(self, target: Callable[P, T]) -> Capability[P, T]: ...

    def __call__(self, target: Any) -> Any:
        # An annotation may name a class of the function in which the capability is declared.
        scope = sys._getframe(1).f_locals
        if inspect.isclass(target):
            setattr(target, "__flowx__", self._fold(target, scope))  # noqa: B010
            return target
        made = Capability(self._id, self._keys, target, scope)
        self._check_pure(target)
        _check_transaction(made)
        return made

    def _fold(self, cls: type, scope: Mapping[str, object]) -> FoldInfo:
        methods: dict[str, Any] = {name: getattr(cls, name, None) for name in ("init", "add", "merge")}
        for name, method in methods.items():
            if method is None:
                code = "FLOWX1012" if name == "add" else "FLOWX1013"
                raise DeclarationError(code, f"the fold `{self._id}` needs the method `{name}`")
            self._check_pure(method)
        parameters, accumulator = signature_of(self._id, methods["add"], scope, skip=2)
        kinds = [parameter.kind for parameter in parameters if parameter.kind != "static"]
        is_async = any(map(inspect.iscoroutinefunction, methods.values()))
        if kinds != ["batch"] or accumulator is type(None) or is_async or self._keys["effects"] != "none":
            raise DeclarationError(
                "FLOWX1012",
                f'the fold `{self._id}` needs `effects="none"`, no `async` method, '
                "and `def add(self, accumulator: A, batch: Batch[Record]) -> A`",
            )
        return FoldInfo(self._id, self._keys["version"], accumulator, parameters)

    def _check_pure(self, function: Callable[..., object]) -> None:
        if self._keys["effects"] == "none" and not self._keys.get("allow_impure"):
            check_pure(function, "FLOWX1007", f"`{self._id}` has no effects, but")


def capability(id: str, **keys: Unpack[CapabilityKeys]) -> _Decorator:
    """Names a function as a step or a stage, or a class as a fold. The annotations say what it takes and gives."""
    if "authorization" in keys:
        raise DeclarationError("FLOWX1033", f"a stream flow has no caller to check; take `authorization` off `{id}`")
    check_declared("a capability", id, keys, CapabilityKeys)
    check_word("effects", keys["effects"], Effects)
    return _Decorator(id, keys)


def array_stage(
    id: str, *, version: str, gives: Mapping[str, Any], deterministic: bool = False
) -> Callable[[Callable[P, T]], Capability[P, T]]:
    """Makes a stage of a NumPy or JAX function. Each parameter gets the column of its name, unless it is `Static`.

    `gives` has the name and the type of each column that it adds. It returns an array with a row for each record, or
    a tuple of them. Only a stage that is `deterministic` can be on an exactly-once route.
    """
    _native.check_identity(id, version)
    if not gives:
        raise DeclarationError("FLOWX1004", f'`{id}` gives no column; write, say, `gives={{"score": float}}`')

    def decorate(function: Callable[P, T]) -> Capability[P, T]:
        made = Capability(id, {"version": version, "effects": "none"}, function, sys._getframe(1).f_locals)
        made.adds = dict(gives)
        made.is_deterministic = deterministic
        return made

    return decorate


def check_declared(subject: str, id: str, keys: Mapping[str, Any], known: Any) -> None:
    """Checks a decorator's id, its version and the names of its keys, which the `TypedDict` `known` has."""
    if not isinstance(id, str):
        raise DeclarationError("FLOWX1003", f'{subject} needs an id, as in `("clicks.count", version="1.0.0", …)`')
    _native.check_keys(subject, list(keys), list(known.__annotations__))
    for key in sorted(known.__required_keys__ - set(keys)):
        raise DeclarationError("FLOWX1003", f"`{id}` needs `{key}`")
    _native.check_identity(id, str(keys["version"]))


def check_word(key: str, word: object, words: Any) -> None:
    """`words` is a `Literal`."""
    if word not in typing.get_args(words):
        listed = ", ".join(f'`"{each}"`' for each in typing.get_args(words))
        raise DeclarationError("FLOWX1004", f"`{word}` is not a value of `{key}`; write one of {listed}")


def signature_of(
    id: str, function: Callable[..., object], scope: Mapping[str, object], skip: int = 0
) -> tuple[list[Parameter], Any]:
    """What a function takes, after its first `skip` parameters, and what it gives."""
    if not inspect.isroutine(inspect.unwrap(function)):
        raise DeclarationError("FLOWX1012", f"`{id}` must be a function; declare one that calls this object")
    try:
        hints = typing.get_type_hints(function, localns=dict(scope), include_extras=True)
    except NameError as error:
        raise DeclarationError("FLOWX1012", f"a type of `{id}` cannot be found: {error}") from None
    listed = list(inspect.signature(function).parameters.values())[skip:]
    for each in listed:
        if each.name == "self":
            raise DeclarationError("FLOWX1012", f"`{id}` is a method; make it a function of a `flowx.Provided[…]`")
        is_plain = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) and each.default is each.empty
        if each.name not in hints or not is_plain:
            raise DeclarationError(
                "FLOWX1012",
                f"`{each.name}` of `{id}` must be a plain parameter with no default, "
                "whose annotation says what it gets",
            )
    if "return" not in hints:
        raise DeclarationError("FLOWX1012", f"`{id}` needs a return annotation, if only `-> None`")
    return [_parameter(each.name, hints[each.name]) for each in listed], hints["return"]


def _parameter(name: str, annotation: Any) -> Parameter:
    inner, _, metadata = unwrapped(annotation)
    origin = typing.get_origin(inner) or inner
    static = next((each for each in metadata if isinstance(each, Static)), None)
    if static:
        if not (is_array(inner) or inner in (pa.Table, bytes)):
            raise DeclarationError("FLOWX1012", f"the static `{name}` is an `np.ndarray`, a `pa.Table` or `bytes`")
        inner = np.ndarray if is_array(inner) else inner
        return Parameter(name, "static", inner, static=static.name)
    if any(each is _Marker.PROVIDED for each in metadata):
        return Parameter(name, "provided", origin)
    if origin in (Window, Batch):
        record = next((record_type(each) for each in typing.get_args(inner) if is_record(each)), None)
        return Parameter(name, "window" if origin is Window else "batch", origin, record)
    if origin in (Sql, AsyncSql):
        return Parameter(name, "sql", origin)
    return Parameter(name, "context" if origin is StepContext else "value", annotation)


def _check_transaction(step: Capability[..., Any]) -> None:
    wanted = AsyncSql if inspect.iscoroutinefunction(inspect.unwrap(step.function)) else Sql
    taken = [parameter.annotation for parameter in step.parameters if parameter.kind == "sql"]
    if step.effects == "transactional" and taken != [wanted]:
        raise DeclarationError("FLOWX1012", f"`{step.id}` is transactional, so it takes one `flowx.{wanted.__name__}`")
    if step.effects != "transactional" and taken:
        raise DeclarationError("FLOWX1012", f'`{step.id}` takes a transaction; give it `effects="transactional"`')
