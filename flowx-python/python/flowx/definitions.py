"""`@flow` and `@stream_trigger`, which check a flow as soon as both have been applied."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Required, Self, TypeAlias, TypedDict, Unpack, overload

from ._purity import check_pure
from ._times import Duration
from .capabilities import check_declared, check_word
from .errors import DeclarationError
from .flows import Body, Delivery, Flow
from .triggers import Trigger, TriggerKeys

Function: TypeAlias = Callable[[Flow], Flow]
OnExhausted = Literal["Wait", "Park"]


class FlowKeys(TypedDict, total=False):
    version: Required[str]
    profile: Literal["Streaming"]
    owner: str
    #: How long one try at a window may take.
    deadline: Duration
    #: The guarantee that the whole flow requests, which the host checks at start.
    delivery: Delivery
    #: What follows a retryable failure that outlasts its policy.
    on_exhausted: OnExhausted
    allow_impure: str


@dataclass(frozen=True, repr=False)
class FlowDefinition:
    """A flow that has been checked. Give it to a `Host`, a `Harness` or `run_batch`."""

    id: str
    keys: FlowKeys
    body: Body
    trigger: Trigger | None

    def __repr__(self) -> str:
        return f"<flow {self.id} {self.keys['version']}>"

    def checked(self) -> Self:
        # That module needs this one's types.
        from ._assembly import check

        if self.trigger:
            check(self)
        return self


@dataclass(frozen=True)
class Triggered:
    """A function that has its trigger, and waits for its `@flow`."""

    function: Function
    trigger: Trigger


def flow(id: str, **keys: Unpack[FlowKeys]) -> Callable[[Function | Triggered], FlowDefinition]:
    """Declares a flow. Its function takes a `Flow`, and returns it with all that it does. It runs once, at import."""
    check_declared("a flow", id, keys, FlowKeys)
    check_word("profile", keys.get("profile", "Streaming"), Literal["Streaming"])
    check_word("on_exhausted", keys.get("on_exhausted", "Wait"), OnExhausted)
    check_word("delivery", keys.get("delivery", "BestEffort"), Delivery)

    def decorate(target: Function | Triggered) -> FlowDefinition:
        function, trigger = (target.function, target.trigger) if isinstance(target, Triggered) else (target, None)
        is_plain = inspect.isfunction(function) and not inspect.iscoroutinefunction(function)
        built = function(Flow()) if is_plain and len(inspect.signature(function).parameters) == 1 else None
        if not isinstance(built, Flow):
            raise DeclarationError("FLOWX1040", f"`{id}` must be `def name(flow: Flow) -> Flow`, and return its flow")
        if not keys.get("allow_impure"):
            check_pure(function, "FLOWX1011", f"the flow `{id}`")
        return FlowDefinition(id, keys, built._body, trigger).checked()

    return decorate


class _TriggerDecorator:
    def __init__(self, trigger: Trigger) -> None:
        self._trigger = trigger

    @overload
    def __call__(self, target: FlowDefinition) -> FlowDefinition: ...

    @overload
    def __call__(self, target: Function) -> Triggered: ...

    def __call__(self, target: FlowDefinition | Function) -> FlowDefinition | Triggered:
        if getattr(target, "trigger", None):
            raise DeclarationError("FLOWX1044", "a Python flow has one trigger; give it `inputs` for several streams")
        if isinstance(target, FlowDefinition):
            return replace(target, trigger=self._trigger).checked()
        if not inspect.isfunction(target):
            raise DeclarationError("FLOWX1041", "`@stream_trigger` goes on a function that also has `@flow`")
        return Triggered(target, self._trigger)


def stream_trigger(source: str | None = None, /, **keys: Unpack[TriggerKeys]) -> _TriggerDecorator:
    """Starts a flow for each window of the stream or the feed `source`. A union or a join has `inputs` instead."""
    return _TriggerDecorator(Trigger(source, dict(keys)))


def definition_of(candidate: object) -> FlowDefinition:
    if isinstance(candidate, Triggered):
        raise DeclarationError("FLOWX1041", f"`{candidate.function.__name__}` has a trigger, and needs `@flow` too")
    if not isinstance(candidate, FlowDefinition) or candidate.trigger is None:
        raise DeclarationError("FLOWX1040", "a flow is a function that has both `@flow` and `@stream_trigger`")
    return candidate
