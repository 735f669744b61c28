"""Runs a Python function as a step."""

import inspect
import json
import threading
import weakref
from collections.abc import Awaitable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any
from uuid import UUID

from . import _native
from ._bindings import Bindings
from ._codecs import codec_of
from ._failures import Failed, reported
from ._specs import CapabilitySpec, Failure
from ._times import from_micros
from .capabilities import Parameter
from .context import StepContext
from .flows import AnyCapability
from .windows import Batch, Run, Window


class _Turn:
    """Held by the thread that runs an attempt. A weak dictionary cannot hold a bare lock in every Python."""

    def __init__(self) -> None:
        self.lock = threading.Lock()


class StepRunner:
    def __init__(self, step: AnyCapability, bindings: Bindings) -> None:
        self.step = step
        self._bindings = bindings
        self._function = bindings.replacements.get(step.id, step.function)
        self._output = codec_of(step.gives)
        self._inputs = {each.name: codec_of(each.annotation) for each in step.parameters if each.kind == "value"}
        given = (each for each in step.parameters if each.kind in ("static", "provided"))
        is_replaced = step.id in bindings.replacements
        self._given = {
            each.name: None if is_replaced and each.kind == "provided" else bindings.value_of(step.id, each)
            for each in given
        }
        self._turns: weakref.WeakValueDictionary[str, _Turn] = weakref.WeakValueDictionary()
        self._turns_lock = threading.Lock()

    def spec(self) -> CapabilitySpec:
        takes = {"type": "object", "properties": {name: codec.schema() for name, codec in self._inputs.items()}}
        schemas = json.dumps([takes, self._output.schema()])
        return CapabilitySpec(self.step.id, self.step.version, self.step.effects, schemas, self.run)

    def run(
        self, closed: _native.Closed, attempt: dict[str, Any], transaction: _native.Transaction | None
    ) -> bytes | Future[bytes]:
        context = StepContext(
            instance_id=UUID(attempt["instance_id"]),
            attempt=attempt["attempt"],
            idempotency_key=attempt["idempotency_key"],
            now=from_micros(attempt["now"]),
            deadline=from_micros(attempt["deadline"]),
        )
        with self._reported(), self._turn(context, attempt["turn"]):
            outputs = iter(closed.outputs())
            make = partial(self._argument, closed, attempt["window"], outputs, context, transaction)
            result = self._function(*map(make, self.step.parameters))
            if not inspect.isawaitable(result):
                return self._stored(result, context)
        return self._bindings.home.run(self._finish(result, context))

    def _argument(
        self,
        closed: _native.Closed,
        bounds: tuple[int, int, bool, Run, int] | None,
        outputs: Iterator[bytes],
        context: StepContext,
        transaction: _native.Transaction | None,
        parameter: Parameter,
    ) -> object:
        match parameter.kind:
            case "value":
                return self._inputs[parameter.name].decode(next(outputs))
            case "context":
                return context
            case "sql":
                return parameter.annotation(transaction)
            case "window" if bounds:
                window: Window[Any] = Window(closed.table, parameter.record)
                window.within(from_micros(bounds[0]), from_micros(bounds[1]), is_partial=bounds[2])
                window.revised(bounds[3], bounds[4])
                window._load_key = partial(_key, closed)
                return window
            case "window" | "batch":
                return Batch(closed.table, parameter.record)
        return self._given[parameter.name]

    async def _finish(self, running: Awaitable[object], context: StepContext) -> bytes:
        with self._reported():
            return self._stored(await running, context)

    def _stored(self, result: object, context: StepContext) -> bytes:
        stored = self._output.encode(result)
        if self._bindings.outputs is not None:
            self._bindings.outputs.setdefault(self.step.id, {})[context.idempotency_key] = stored
        return stored

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            with reported(f"the step `{self.step.id}`"):
                yield
        except Failed as failed:
            if self._bindings.causes is not None and failed.__cause__:
                self._bindings.causes[:] = [failed.__cause__]
            raise

    @contextmanager
    def _turn(self, context: StepContext, name: str) -> Iterator[None]:
        """Nothing can stop a plain function that has been cut off, so the next attempt or run waits for it to end."""
        with self._turns_lock:
            turn = self._turns.setdefault(name, _Turn())
        left = (context.deadline - datetime.now(UTC)).total_seconds()
        if not turn.lock.acquire(timeout=min(max(left, 0), threading.TIMEOUT_MAX)):
            raise Failed(Failure("retryable", "an earlier attempt was cut off, and is still running"))
        try:
            if self._bindings.home.has_ended:
                raise Failed(Failure("retryable", "the job has ended"))
            yield
        finally:
            turn.lock.release()


def _key(closed: _native.Closed) -> object:
    parts = tuple(column[0].as_py() for column in closed.key().columns)
    return parts[0] if len(parts) == 1 else parts or None
