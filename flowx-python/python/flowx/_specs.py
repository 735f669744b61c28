"""What the native part reads. Each class has a Rust struct with the same fields."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import pyarrow as pa

if TYPE_CHECKING:
    from . import _native

# The names of columns, each with its type as a project spells it.
Fields: TypeAlias = list[tuple[str, str]]
Function: TypeAlias = Callable[..., object]


class Failure(NamedTuple):
    kind: Literal["retryable", "terminal", "refused", "lost"]
    message: str


class CapabilitySpec(NamedTuple):
    id: str
    version: str
    effects: str
    schemas: str
    run: Function


class StageSpec(NamedTuple):
    name: str
    gives: Fields
    drops_others: bool
    is_deterministic: bool
    apply: Function


class FoldSpec(NamedTuple):
    id: str
    version: str
    shape: str
    add: Function
    merge: Function


class StepSpec(NamedTuple):
    id: str
    takes: list[int]
    name: str
    retry: tuple[int, str, str] | None
    timeout: str | None
    breaker: tuple[int, str] | None
    concurrency: int | None
    fallback: str | None
    compensation: tuple[str, list[int]] | None


class RowsSpec(NamedTuple):
    step: int
    fields: Fields
    read: Function


class StaticSpec(NamedTuple):
    canonical: bytes
    table: tuple[Fields, pa.RecordBatch] | None


@dataclass
class FlowSpec:
    delivery: str | None
    parks: bool
    stages: dict[str, list[StageSpec]] = field(default_factory=dict)
    decoders: dict[str, Function] = field(default_factory=dict)
    fold: FoldSpec | None = None
    steps: list[StepSpec] = field(default_factory=list)
    sends: dict[str, RowsSpec] = field(default_factory=dict)
    emits: dict[str, RowsSpec] = field(default_factory=dict)

    def has_code(self) -> bool:
        return bool(self.stages or self.decoders or self.fold or self.steps)


@dataclass
class ProgramSpec:
    flows: dict[str, FlowSpec] = field(default_factory=dict)
    capabilities: list[CapabilitySpec] = field(default_factory=list)
    statics: dict[str, StaticSpec] = field(default_factory=dict)


class SourceSpec(NamedTuple):
    name: str
    replays: bool
    loses_silently: bool
    may_repeat: bool
    gives_watermarks: bool
    is_finite: bool
    open: Function
    release: Function


class Found(NamedTuple):
    entries: list[tuple[int, bytes]]
    watermark: int | None = None
    has_ended: bool = False


class SinkSpec(NamedTuple):
    name: str
    delivery: str
    gather: str
    max_rows: int
    open: Function


# It has no repr, as its variables hold secrets.
@dataclass(repr=False)
class HostSpec:
    projects: list[_native.Project]
    variables: dict[str, str]
    sources: dict[str, SourceSpec]
    sinks: dict[str, SinkSpec]
    accept: dict[str, str]
    setup: str | None
    until_caught_up: bool


class SourceTrial(NamedTuple):
    source: SourceSpec
    append: Function
    delete: Function


class SinkTrial(NamedTuple):
    sink: Function
    numbers: Function
    refused_row: str | None
