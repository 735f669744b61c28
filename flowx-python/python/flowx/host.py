"""Lists flows and connectors, and starts them as one job."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Literal, Self

from . import _native, _workers
from ._assembly import Assembly, Wiring, connection_of
from ._bindings import Bindings
from ._home import Home
from ._reading import source_spec
from ._specs import HostSpec
from ._statics import latch
from ._writing import sink_spec
from .config import Config
from .connectors import Connection, Feed, ReadySink, SideOutput
from .definitions import FlowDefinition, definition_of
from .errors import FlowXError
from .job import Job, Outcome
from .sink import Sink
from .source import Source


class Project:
    """The flows of a project file, with its own connectors and side outputs."""

    def __init__(self, native: _native.Project) -> None:
        self._native = native

    @classmethod
    def load(cls, file: str | os.PathLike[str]) -> Self:
        """Reads and checks a TOML or JSON file. It opens no connection."""
        return cls(_native.Project.of_file(file))


class Flows:
    """Flows of both kinds, as a host or a test has them."""

    def __init__(self, flows: Iterable[FlowDefinition | Project]) -> None:
        listed = list(flows)
        self.loaded = [each._native for each in listed if isinstance(each, Project)]
        self.own = [definition_of(each) for each in listed if not isinstance(each, Project)]

    def unbound(self, wiring: Wiring) -> Assembly:
        """For what can be said of them with no static input or provided object."""
        return Assembly(self.own, wiring, Bindings())

    def bound(self, wiring: Wiring, bindings: Bindings, statics: Mapping[str, object]) -> list[_native.Project]:
        """Copies the static inputs, and returns the projects to run."""
        wiring.files = {name: each for name, each in statics.items() if isinstance(each, Feed)}
        unbound = self.unbound(wiring)
        # Code takes its static inputs from memory. Only the engine reads files.
        missing = set(unbound.program.statics) - (set(statics) - set(wiring.files))
        missing |= unbound.taken_statics & set(wiring.files)
        check_names("the static input `{}` is missing; give an array or a table in `statics`", missing)
        check_names("no flow takes the static input `{}`; remove it", set(statics) - unbound.statics)
        bindings.statics = {name: latch(name, each) for name, each in statics.items() if name not in wiring.files}
        bindings.is_complete = True
        return [*self.loaded, Assembly(self.own, wiring, bindings).project()] if self.own else self.loaded


class Host:
    """The flows of one job, and what they read and write.

    `side_output` gets the records that Python's flows cannot place; `"table"` is a table in the journal. `sources`
    has what a trigger's source means, unless that is a stream. `accept` has the digest to which a static input may
    change. `setup` is your own `CREATE TABLE IF NOT EXISTS` and the like, run safely in the journal's database.
    """

    def __init__(
        self,
        *flows: FlowDefinition | Project,
        side_output: Literal["table"] | SideOutput | None = None,
        config: Config | None = None,
        sources: Mapping[str, Feed | Source] | None = None,
        sinks: Mapping[str, ReadySink | Sink] | None = None,
        connections: Mapping[str, Connection] | None = None,
        statics: Mapping[str, object] | None = None,
        accept: Mapping[str, str] | None = None,
        provide: Sequence[object] = (),
        setup: str | None = None,
        until_caught_up: bool = False,
    ) -> None:
        self._flows = Flows(flows)
        if self._flows.own and side_output != "table" and not isinstance(side_output, SideOutput):
            raise FlowXError(
                "host.cannot_start", 'records that cannot be placed need a side output; write `side_output="table"`'
            )
        self._side_output = side_output if isinstance(side_output, SideOutput) else None
        self._config = config or Config()
        self._sources = dict(sources or {})
        self._sinks = dict(sinks or {})
        self._connections = dict(connections or {})
        self._statics = dict(statics or {})
        self._accept = dict(accept or {})
        self._provide = provide
        self._setup = setup
        self._until_caught_up = until_caught_up
        self._check_connectors()

    def start(self) -> Job:
        """Checks everything that needs no server, and starts the job. Its coroutines run on a loop of FlowX's own."""
        _workers.refuse_in_loop("`await host.start_async()`")
        home = Home()
        starting = self._start(home)
        try:
            return Job(_workers.wait(starting), home)
        except BaseException:
            _cancel_once_started(starting, home)
            raise

    async def start_async(self) -> Job:
        """The same. The job's coroutines run on the caller's event loop, and the job ends with that loop."""
        home = Home(asyncio.get_running_loop())
        starting = self._start(home)
        try:
            job = Job(await asyncio.wrap_future(starting), home)
        except BaseException:
            _cancel_once_started(starting, home)
            raise
        job._end_with_loop()
        return job

    def run(self) -> Outcome:
        """Starts the job, and waits for its end. Ctrl-C or SIGTERM shuts it down, and a second one cancels it."""
        return self.start().run_until_signal()

    def manifest(self) -> str:
        """Describes the flows as JSON, for `flowx diff` and `flowx graph`. It needs no server."""
        own = [self._flows.unbound(self._wiring()).project()] if self._flows.own else []
        return _native.manifest([*self._flows.loaded, *own])

    def project_file(self) -> str:
        """The same job as a project in JSON, which `flowx run` takes. Its flows must have no Python code."""
        assembly = self._flows.unbound(self._wiring())
        of_python = [name for name, each in (self._sources | self._sinks).items() if isinstance(each, Source | Sink)]
        check_names(
            "`{}` needs Python, so no project file can hold it",
            {*assembly.program.flows, *assembly.program.statics, *of_python},
        )
        _native.Project.of_text(assembly.text(), None)
        return assembly.text()

    def _wiring(self) -> Wiring:
        return Wiring(
            feeds={name: each for name, each in self._sources.items() if isinstance(each, Feed)},
            sinks={name: each for name, each in self._sinks.items() if isinstance(each, ReadySink)},
            connections=self._connections,
            files={name: each for name, each in self._statics.items() if isinstance(each, Feed)},
            streams=[name for name, each in self._sources.items() if isinstance(each, Source)],
            side_output=self._side_output,
        )

    def _check_connectors(self) -> None:
        """A misspelt source would otherwise be taken for a stream that has no records yet."""
        own = self._flows.own
        read = {each.source for flow in own if flow.trigger for each in flow.trigger.inputs().values()}
        sent = {send.name for flow in own for send in flow.body.sends}
        unused = {name for name, each in self._sinks.items() if isinstance(each, ReadySink) or not self._flows.loaded}
        check_names("no flow reads `{}`; remove it from `sources`, or mend its name", set(self._sources) - read)
        check_names("no flow sends to `{}`; remove it from `sinks`, or mend its name", unused - sent)
        check_names("a flow sends rows to `{}`; give the host that sink, in `sinks`", sent - set(self._sinks))
        kinds: list[tuple[Mapping[str, object], tuple[type, ...]]] = [
            (self._sources, (Feed, Source)),
            (self._sinks, (ReadySink, Sink)),
            (self._connections, (Connection,)),
        ]
        for named, wanted in kinds:
            wrong = {name for name, each in named.items() if not isinstance(each, wanted)}
            check_names(f"`{{}}` must be a `{'` or a `'.join(kind.__name__ for kind in wanted)}`", wrong)

    def _start(self, home: Home) -> Future[_native.Job]:
        sources = {name: each for name, each in self._sources.items() if isinstance(each, Source)}
        spec = HostSpec(
            projects=self._flows.bound(self._wiring(), Bindings(home, provided=self._provide), self._statics),
            variables=self._config._variables(),
            sources={connection_of(name): source_spec(each, home) for name, each in sources.items()},
            sinks={name: sink_spec(each, home) for name, each in self._sinks.items() if isinstance(each, Sink)},
            accept=self._accept,
            setup=self._setup,
            until_caught_up=self._until_caught_up,
        )
        return _workers.ask(partial(_native.start, spec))


def check_names(problem: str, names: set[str]) -> None:
    """Raises for the first of the names, if there is one."""
    if names:
        raise FlowXError("host.cannot_start", problem.format(min(names)))


def _cancel_once_started(starting: Future[_native.Job], home: Home) -> None:
    """A caller that was interrupted will never get its job, so nobody else could stop that."""

    def cancel(started: Future[_native.Job]) -> None:
        if started.exception() is None:
            Job(started.result(), home)._native.stop(True)

    starting.add_done_callback(cancel)
