"""A trigger's keys. The engine checks their values, by the rules that the other languages have."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict, Unpack

from ._times import Duration, spelt
from .errors import DeclarationError
from .flows import AnyCapability, Flow, Names
from .records import Record


class InputKeys(TypedDict, total=False):
    """The keys of one input. On the trigger, they hold for each input that does not give them itself."""

    #: A dataclass, a Pydantic model or an Arrow schema.
    record: Record
    #: The field that places a record, unless only one is a time.
    event_time: str
    event_end: str
    event_id: str
    stages: Sequence[AnyCapability]
    #: Turns an entry's payload into a record, or into a dictionary of its fields.
    decoder: Callable[[bytes], object]
    lateness: Duration
    key: Names
    watermark: str
    idle: Duration
    max_ahead: Duration
    max_record: str
    time: str
    payload: str
    connection: str
    partitions: int | str
    clock_offset: Duration
    clock_drift: str
    cadence: Duration
    optional: bool
    on: str
    max_held: int
    max_held_bytes: str


class Input:
    """One input of a union or a join. `operators` is a `Flow()` with what happens to its records alone."""

    def __init__(self, source: str, *, operators: Flow | None = None, **keys: Unpack[InputKeys]) -> None:
        self.source = source
        self.operators = operators or Flow()
        self.keys: dict[str, Any] = dict(keys)


class TriggerKeys(InputKeys, total=False):
    window: str
    inputs: Mapping[str, Input]
    offset: Duration
    zone: str
    zone_from: str
    cut: str
    on_late: Literal["Divert", "Stop"]
    early: Duration
    corrections: Duration
    revisions: Literal["Replace", "Append"]
    statics: Sequence[str]
    name: str
    renamed_from: str
    start: str | datetime
    until: str | datetime
    checkpoint: Duration
    parallelism: int
    empty: int
    before: Duration
    after: Duration
    max_matches: int


@dataclass(frozen=True)
class Trigger:
    source: str | None
    keys: dict[str, Any]

    def inputs(self) -> dict[str, Input]:
        """Each input by its name, with the keys that it gets from the trigger. A lone one has an empty name."""
        listed = self.keys.get("inputs") or {"": Input(self.source or "")}
        if not isinstance(listed, Mapping) or not all(isinstance(each, Input) for each in listed.values()):
            raise DeclarationError("FLOWX1046", '`inputs` is a dictionary, as in `{"orders": flowx.Input("orders")}`')
        shared = {key: value for key, value in self.keys.items() if key in InputKeys.__annotations__}
        inherited = {}
        for name, each in listed.items():
            inherited[name] = Input(each.source, operators=each.operators)
            inherited[name].keys = shared | each.keys
        return inherited


# Python's code handles these, and the engine gets what it makes of them.
_OF_PYTHON = ("record", "event_time", "event_end", "event_id", "stages", "decoder", "inputs")


def engine_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The keys as a project's trigger has them."""
    return {key: _value(key, value) for key, value in keys.items() if key not in _OF_PYTHON and value is not None}


def _value(key: str, value: object) -> object:
    match value:
        case timedelta():
            return spelt(value)
        case datetime() if value.utcoffset() is None:
            raise DeclarationError("FLOWX1004", f"`{key}` has no zone; give it one, as in `tzinfo=UTC`")
        case datetime():
            return f"At({value.isoformat()})" if key == "start" else value.isoformat()
    return value
