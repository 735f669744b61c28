"""Tests flows with no server: the real engine, on streams in memory and a SQLite file. It also tests connectors."""

import json
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from difflib import unified_diff
from functools import partial
from pathlib import Path
from typing import Any, LiteralString, TypeVar, overload

from . import _native, _workers
from ._assembly import Wiring
from ._bindings import Bindings
from ._codecs import codec_of
from ._failures import reported
from ._home import Home
from ._open import id_of, open_windows
from ._payloads import payload_of
from ._reading import source_spec
from ._specs import SinkTrial, SourceTrial
from ._times import from_micros, to_micros
from ._writing import sink_spec
from .capabilities import Capability
from .definitions import FlowDefinition
from .errors import FlowXError
from .flows import AnyCapability
from .host import Flows, Host, Project
from .records import record_type
from .sink import Sink
from .source import Source
from .sql import Param, Row, rows_of, tagged
from .windows import OpenWindow

T = TypeVar("T")


@dataclass(frozen=True)
class Rejected:
    """A record that went to the side output."""

    subscription: str
    position: str
    #: Such as `late`, `malformed` or `stage_failed`.
    reason: str
    detail: str | None
    raw: bytes


@dataclass(frozen=True)
class Parked:
    """A window that has failed for good."""

    subscription: str
    #: As JSON.
    key: str | None = field(repr=False)
    start: datetime | None
    error: str | None


class Harness:
    """Flows under test. Each `run` is a fresh job on the same journal, and so a restart.

    Windows run one at a time, in order. `replace` has functions to run in place of steps, with the same parameters.
    With `run_steps_twice`, a step that says it is repeatable and gives two results fails the run.
    """

    def __init__(
        self,
        *flows: FlowDefinition | Project,
        statics: Mapping[str, object] | None = None,
        provide: Sequence[object] = (),
        replace: Mapping[AnyCapability, Callable[..., object]] | None = None,
        setup: str | None = None,
        run_steps_twice: bool = False,
    ) -> None:
        self._flows = Flows(flows)
        self._bindings = self._new_bindings()
        self._bindings.provided = provide
        self._bindings.replacements = {step.id: function for step, function in (replace or {}).items()}
        projects = self._flows.bound(Wiring(), self._bindings, statics or {})
        self._rig: _native.Rig = _workers.work_out(partial(_native.open_rig, projects, setup))
        self._rejected_before = 0
        if run_steps_twice:
            self._rig.run_steps_twice()

    def _new_bindings(self) -> Bindings:
        return Bindings(outputs={}, checks_stages=True, causes=[])

    def push(self, *records: object, source: str | None = None, arrival: datetime | None = None) -> None:
        """Appends records, dictionaries or raw bytes to a stream, or to a partition such as `name.2`.

        The default is the first flow's first. `arrival` is what `time="EntryId"`, `start` and `until` go by.
        """
        payloads = [payload_of(record) for record in records]
        self._rig.push(self._stream(source), payloads, to_micros(arrival) if arrival else None)

    def advance_to(self, watermark: datetime, *, source: str | None = None) -> None:
        """Raises the watermark after the records pushed so far, as silence would with `idle`."""
        self._rig.advance_to(self._stream(source), to_micros(watermark))

    def end_input(self, source: str | None = None) -> None:
        """Ends a stream. The end of all of them closes every window."""
        self._rig.end(self._stream(source))

    def run(self, *, allow_failures: bool = False) -> None:
        """Reads everything pushed so far, and finishes the windows that close. Open windows stay open.

        Where a host would try a failing step again, this raises, with that step's exception as the cause. It also
        raises if a stage depends on how records are batched. Unless you allow failures, it raises if a record was
        malformed or failed in a stage, or a window is parked.
        """
        try:
            _workers.work_out(self._rig.run)
        except FlowXError as error:
            raise error from self._cause()
        if self._bindings.findings:
            raise AssertionError(self._bindings.findings.pop())
        new = self.rejected()[self._rejected_before :]
        self._rejected_before += len(new)
        for each in new:
            if each.reason in ("malformed", "stage_failed") and not allow_failures:
                raise AssertionError(
                    f"the record {each.position} was diverted as {each.reason} ({each.detail}); "
                    "mend it, or pass `allow_failures=True` if the test expects that"
                )
        for parked in [] if allow_failures else self.parked():
            advice = "pass `allow_failures=True` if the test expects that"
            raise AssertionError(f"a window is parked ({parked.error}); {advice}") from self._cause()

    def crash_before(self, step: AnyCapability) -> None:
        """Kills the job just before it next calls this step. It restarts at once, from the journal."""
        self._rig.crash_before(step.id)

    def crash_after_steps(self, calls: int) -> None:
        """Kills the job after this many more calls of any steps. Loop over it to crash everywhere."""
        self._rig.crash_after_steps(calls)

    def calls(self, step: AnyCapability) -> int:
        """How often a step has been called, counting failures and repeats."""
        return self._rig.calls(step.id)

    @overload
    def outputs(self, step: Capability[..., Awaitable[T]]) -> list[T]: ...

    @overload
    def outputs(self, step: Capability[..., T]) -> list[T]: ...

    def outputs(self, step: AnyCapability) -> list[Any]:
        """What a step has returned, once for each time that a flow reached it."""
        stored = (self._bindings.outputs or {}).get(step.id, {})
        return list(map(codec_of(step.gives).decode, stored.values()))

    @overload
    def sent(self, sink: str) -> list[dict[str, Any]]: ...

    @overload
    def sent(self, sink: str, record: type[T]) -> list[T]: ...

    def sent(self, sink: str, record: type | None = None) -> list[Any]:
        """The rows that have reached a sink, in order: as records of a type, or as their JSON has them."""
        rows = self._rig.sent(sink)
        if rows is None:
            raise AssertionError(f"no flow sends rows to `{sink}`")
        return _read(rows, record)

    @overload
    def emitted(self, event: str) -> list[dict[str, Any]]: ...

    @overload
    def emitted(self, event: str, record: type[T]) -> list[T]: ...

    def emitted(self, event: str, record: type | None = None) -> list[Any]:
        """The events that have been relayed, each once, by partition and then in order."""
        emits = [emit for flow in self._flows.own for emit in flow.body.emits if emit.name == event]
        if not emits and not self._flows.loaded:
            raise AssertionError(f"no flow emits `{event}`")
        return _read(self._rig.emitted(event, emits[0].options.get("partitions") if emits else None), record)

    def rejected(self) -> list[Rejected]:
        """What the side output has received, each record once."""
        return [Rejected(**each) for each in self._rig.rejected()]

    def parked(self) -> list[Parked]:
        parked = _workers.work_out(self._rig.parked)
        return [
            Parked(**each | {"start": None if each["start"] is None else from_micros(each["start"])}) for each in parked
        ]

    def redrive(self) -> None:
        """Queues every parked window, for the next run."""
        _workers.work_out(self._rig.redrive)

    def open_windows(self, flow: FlowDefinition | str, key: object = None) -> list[OpenWindow]:
        """The open windows of one key or of all, as the last run has left them."""
        return open_windows(flow, key, _workers.work_out(partial(self._rig.open_rows, id_of(flow))))

    def recompute(self, flow: FlowDefinition | str, start: datetime, end: datetime) -> None:
        """Has the next run recompute the windows that overlap these times, as `flowx recompute` does."""
        _workers.work_out(partial(self._rig.recompute, id_of(flow), to_micros(start), to_micros(end)))

    def resubmit(self, flow: FlowDefinition | str) -> None:
        """Has the next run offer the rejected records again, as `flowx resubmit` does."""
        _workers.work_out(partial(self._rig.resubmit, id_of(flow)))

    def query(self, statement: LiteralString, *params: Param) -> list[Row]:
        """Reads the journal's database, in which transactional steps write. It is SQLite."""
        return rows_of(_workers.work_out(partial(self._rig.query, statement, [tagged(each) for each in params])))

    def _cause(self) -> BaseException | None:
        return self._bindings.causes.pop() if self._bindings.causes else None

    def _stream(self, source: str | None) -> str:
        inputs = [each for flow in self._flows.own if flow.trigger for each in flow.trigger.inputs().values()]
        streams = [each.source + (".0" if each.keys.get("partitions") else "") for each in inputs]
        if source is None and streams:
            return streams[0]
        names = {each.source for each in inputs}
        if source is None or not (self._flows.loaded or source in streams or source.rpartition(".")[0] in names):
            raise AssertionError(f"give `source` the name of a stream that a flow reads, such as one of {streams}")
        return source


def _read(rows: Sequence[str | bytes], record: type | None) -> list[Any]:
    read = [json.loads(row) for row in rows]
    return [record_type(record).validated(row) for row in read] if record else read


def assert_manifest(host: Host, path: str | os.PathLike[str]) -> None:
    """Fails with a diff unless the file holds this host's manifest. With `FLOWX_UPDATE_MANIFEST=1` it rewrites it."""
    file, current = Path(path), host.manifest()
    if os.environ.get("FLOWX_UPDATE_MANIFEST") == "1":
        file.write_text(current, encoding="utf-8")
    committed = file.read_text(encoding="utf-8") if file.exists() else ""
    if committed != current:
        diff = "".join(unified_diff(committed.splitlines(True), current.splitlines(True), "committed", "current"))
        raise AssertionError(f"{file} is stale; review this change, then rerun with FLOWX_UPDATE_MANIFEST=1\n{diff}")


def check_source(
    source: Source,
    append: Callable[[str, str], Awaitable[object]],
    delete: Callable[[str], Awaitable[object]] | None = None,
) -> None:
    """Runs the conformance suite that every source must pass, and raises `AssertionError` for a broken rule.

    `append(stream, payload)` adds an entry with this line of JSON. Give `delete(stream)` if a stream can be deleted.
    """
    home = Home()

    async def deleted(stream: str) -> bool:
        if delete:
            await delete(stream)
        return delete is not None

    trial = SourceTrial(source_spec(source, home), _on(home, append), _on(home, deleted))
    _run_suite(partial(_native.check_source, trial), home)


def check_sink(
    sink: Callable[[str], Sink],
    numbers: Callable[[str], Awaitable[Sequence[int]]],
    refused_row: Mapping[str, object] | None = None,
) -> None:
    """Runs the conformance suite that every sink must pass, which crashes its writers after each call in turn.

    `sink(place)` makes a sink that writes to a new, empty place. Its rows look like `{"n": 1, "text": "a"}`, and
    `numbers(place)` gives the `n` of each that a reader sees now. Give a `refused_row` if the sink can refuse one.
    """
    home = Home()
    refused = None if refused_row is None else json.dumps(refused_row)
    trial = SinkTrial(lambda place: sink_spec(sink(place), home), _on(home, numbers), refused)
    _run_suite(partial(_native.check_sink, trial), home)


def _on(home: Home, function: Callable[..., Awaitable[object]]) -> Callable[..., object]:
    async def run(*arguments: object) -> object:
        with reported("the fixture"):
            return await function(*arguments)

    return lambda *arguments: home.run(run(*arguments))


def _run_suite(suite: Callable[[_workers.Done], _native.Work], home: Home) -> None:
    try:
        broken = _workers.work_out(suite)
    finally:
        home.end()
    if broken:
        raise AssertionError(broken.removeprefix("panicked: "))
