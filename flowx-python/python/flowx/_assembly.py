"""Makes of some flows a project and its code, which the engine checks and runs."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from . import _native
from ._bindings import Bindings
from ._codecs import Codec, codec_of
from ._failures import reported
from ._folds import fold_spec
from ._specs import FlowSpec, ProgramSpec, RowsSpec, StaticSpec, StepSpec
from ._stages import check_takes, decoder_of, stages_of
from ._steps import StepRunner
from ._times import spelt
from .connectors import Connection, Feed, ReadySink, SideOutput
from .definitions import FlowDefinition
from .errors import DataError, DeclarationError, FlowXError
from .flows import AnyCapability, Body, Output, Step, given, spelt_retry
from .records import RecordType, record_type
from .triggers import Input, Trigger, engine_keys

_PROVIDED = {"provided_by": "host"}


@dataclass(repr=False)
class Wiring:
    """The connectors that the engine has of its own. Any other name is left to the host's configuration."""

    feeds: Mapping[str, Feed] = field(default_factory=dict)
    sinks: Mapping[str, ReadySink] = field(default_factory=dict)
    connections: Mapping[str, Connection] = field(default_factory=dict)
    #: The static tables that are files.
    files: Mapping[str, Feed] = field(default_factory=dict)
    #: The streams that Python's sources give.
    streams: Sequence[str] = ()
    side_output: SideOutput | None = None


def connection_of(stream: str) -> str:
    """The name under which the host has the Python source of a stream."""
    return "python_" + hashlib.sha256(stream.encode()).hexdigest()[:12]


class Assembly:
    def __init__(self, flows: Sequence[FlowDefinition], wiring: Wiring, bindings: Bindings) -> None:
        self._wiring = wiring
        self._bindings = bindings
        self._runners: dict[str, StepRunner] = {}
        self._tables: dict[str, RecordType] = {}
        self._connections = {name: each.options for name, each in wiring.connections.items()}
        self.program = ProgramSpec()
        #: The names of the static inputs that the flows use.
        self.statics: set[str] = set()
        #: Those of them that Python's code takes, or a trigger lists.
        self.taken_statics: set[str] = set()
        ids = [flow.id for flow in flows]
        for id in (id for id in ids if ids.count(id) > 1):
            raise FlowXError("host.cannot_start", f"two flows have the id `{id}`; give one another")
        self._tree: dict[str, Any] = {"format": 1, "flows": {flow.id: self._flow(flow) for flow in flows}}
        self._tree |= given(
            connections=self._connections or None,
            feeds={name: feed.options for name, feed in wiring.feeds.items()} or None,
            statics=self._add_statics() or None,
        )
        self.program.capabilities = [runner.spec() for runner in self._runners.values()]

    def text(self) -> str:
        # The engine names the key of a value that JSON lacks, as it does for any other of the wrong form.
        return json.dumps(self._tree, indent=2, default=lambda _: 0.5) + "\n"

    def project(self) -> _native.Project:
        return _native.Project.of_text(self.text(), self.program)

    def _flow(self, flow: FlowDefinition) -> dict[str, Any]:
        body, keys, trigger = flow.body, flow.keys, flow.trigger or Trigger(None, {})
        code = FlowSpec(keys.get("delivery"), keys.get("on_exhausted") == "Park")
        statics = set(trigger.keys.get("statics", ())) | self._add_code(flow, code)
        node = given(version=keys["version"], owner=keys.get("owner"))
        node |= given(deadline=spelt(keys["deadline"]) if "deadline" in keys else None)
        node["trigger"] = given(source=trigger.source) | engine_keys(trigger.keys)
        for name, each in trigger.inputs().items():
            record = self._input(name, each, body, code)
            statics |= {static for stage in each.keys.get("stages", ()) for static in stage.statics()}
            connection = self._connection(each)
            if name:
                own = {"name": name, "source": each.source} | engine_keys(trigger.keys["inputs"][name].keys)
                node["trigger"].setdefault("inputs", []).append(own | connection | record)
            else:
                node["trigger"] |= connection
                node |= record
        node["trigger"] |= given(statics=sorted(statics) or None)
        node |= body.keys
        node |= given(sinks={send.name: self._sink(send) for send in body.sends} or None)
        node |= given(emit=[emit.options for emit in body.emits] or None)
        node["side_output"] = self._wiring.side_output.options if self._wiring.side_output else "table"
        for each_options in [node["side_output"], *node.get("emit", []), *node.get("sinks", {}).values()]:
            if "connection" in each_options:
                self._connections.setdefault(each_options["connection"], _PROVIDED)
        self._add_tables(body)
        self.statics |= statics
        self.taken_statics |= statics
        if code.has_code() or code.delivery or code.parks:
            self.program.flows[flow.id] = code
        return node

    def _input(self, name: str, input: Input, body: Body, code: FlowSpec) -> dict[str, Any]:
        """Adds its code, and returns its keys that are about its record."""
        if input.keys.get("record") is None:
            raise DeclarationError("FLOWX1003", "the trigger needs `record`: a dataclass, a model or an Arrow schema")
        record = record_type(input.keys["record"])
        stages, columns = stages_of(record, input.keys.get("stages", ()), self._bindings)
        if stages:
            code.stages[name] = stages
        if "decoder" in input.keys:
            if not callable(input.keys["decoder"]):
                raise DeclarationError("FLOWX1004", "`decoder` takes a function from bytes to a record")
            code.decoders[name] = decoder_of(input.keys["decoder"])
        own = input.operators._body
        if set(own.keys) - {"operators"} or own.outputs or own.sends or own.emits:
            raise DeclarationError("FLOWX1046", f"the `operators` of `{name}` may only say what happens to each record")
        if body.fold and not (own.keys or body.keys):
            info = body.fold[1]
            check_takes(info.id, next(each.record for each in info.parameters if each.kind == "batch"), columns)
        self._add_tables(own)
        roles = {key: input.keys.get(key) for key in ("event_time", "event_end", "event_id")}
        fields = record.declared()
        if record.cls is None:
            _require_time(fields, roles["event_time"])
        return {"fields": fields} | given(**roles) | own.keys

    def _connection(self, input: Input) -> dict[str, str]:
        name = connection_of(input.source) if input.source in self._wiring.streams else input.keys.get("connection")
        if not isinstance(name, str):
            return {}
        self._connections.setdefault(name, _PROVIDED)
        return {"connection": name}

    def _sink(self, send: Output) -> dict[str, Any]:
        sink = self._wiring.sinks.get(send.name)
        return (sink.options if sink else _PROVIDED) | send.options

    def _add_code(self, flow: FlowDefinition, code: FlowSpec) -> set[str]:
        """Returns the static inputs that its fold and its steps take."""
        body = flow.body
        statics = set()
        if body.fold:
            code.fold = fold_spec(*body.fold, self._bindings)
            statics |= {each.static for each in body.fold[1].parameters if each.static}
        for step in body.steps:
            earlier = sum(each.id == step.capability.id for each in code.steps)
            name = f"{flow.id}/{step.capability.id}" + (f"#{earlier + 1}" if earlier else "")
            code.steps.append(_step_spec(step, name))
            for capability in step.capabilities():
                self._add_runner(capability)
                statics |= set(capability.statics())
        code.sends = _rows_specs(body, body.sends)
        code.emits = _rows_specs(body, body.emits)
        return statics

    def _add_runner(self, step: AnyCapability) -> None:
        if step.id not in self._runners:
            self._runners[step.id] = StepRunner(step, self._bindings)
        if self._runners[step.id].step is not step:
            raise FlowXError("host.cannot_start", f"two capabilities have the id `{step.id}`; give one another")

    def _add_tables(self, body: Body) -> None:
        for name, record in body.tables.items():
            if self._tables.setdefault(name, record).columns() != record.columns():
                raise DeclarationError("FLOWX1035", f"the static table `{name}` is read with two types of row")
        self.statics |= set(body.tables)

    def _add_statics(self) -> dict[str, Any]:
        """Adds those from memory to the program, and returns those from files."""
        files = {}
        for name in sorted(self.statics):
            record = self._tables.get(name)
            latched = self._bindings.statics.get(name)
            if record and name in self._wiring.files:
                files[name] = self._wiring.files[name].options | {"fields": record.declared()}
                continue
            table = None
            if record:
                try:
                    rows = record.batch_of_table(latched.value) if latched else record.batch_of_objects([])
                except (DataError, AttributeError) as error:
                    why = error if isinstance(error, DataError) else "it is no table"
                    raise DeclarationError("FLOWX1066", f"the static input `{name}` does not fit: {why}") from None
                table = (record.columns(), rows)
            self.program.statics[name] = StaticSpec(latched.digest if latched else b"", table)
        return files


def check(flow: FlowDefinition) -> None:
    """Raises for the mistakes that a flow has by itself."""
    columns = Assembly([flow], Wiring(), Bindings()).project().step_fields(flow.id)
    has_window = flow.trigger is not None and "window" in flow.trigger.keys
    for capability in (each for step in flow.body.steps for each in step.capabilities()):
        for parameter in capability.parameters:
            if parameter.kind == "window" and not has_window:
                raise DeclarationError(
                    "FLOWX1042", f"`{capability.id}` takes a `Window`; give the trigger a `window`, or take a `Batch`"
                )
            check_takes(capability.id, parameter.record, columns)


def _require_time(fields: dict[str, Any], event_time: str | None) -> None:
    """Arrow's fields are nullable unless somebody says otherwise, and a record with no time has no window."""
    types = {name: of["type"] if isinstance(of, dict) else of for name, of in fields.items()}
    times = [name for name, of in types.items() if of.startswith("time")]
    for name in [event_time] if event_time in times else times[:1] if len(times) == 1 else []:
        fields[name] = fields[name] | {"type": "time"} if isinstance(fields[name], dict) else "time"


def _step_spec(step: Step, name: str) -> StepSpec:
    return StepSpec(
        id=step.capability.id,
        takes=step.takes,
        name=name,
        retry=spelt_retry(step.retry),
        timeout=None if step.timeout is None else spelt(step.timeout),
        breaker=(step.breaker.failures, spelt(step.breaker.open_for)) if step.breaker else None,
        concurrency=step.concurrency,
        fallback=step.fallback.id if step.fallback else None,
        compensation=(step.compensation[0].id, step.compensation[1]) if step.compensation else None,
    )


def _rows_specs(body: Body, outputs: Sequence[Output]) -> dict[str, RowsSpec]:
    specs = {}
    for output in outputs:
        if output.rows:
            place, record = output.rows
            read = partial(_read_rows, output.name, codec_of(body.outputs[place]), record)
            specs[output.name] = RowsSpec(place, record.columns(), read)
    return specs


def _read_rows(name: str, codec: Codec, record: RecordType, stored: bytes) -> object:
    with reported(f"making the rows of `{name}`"):
        return codec.rows(record, stored)
