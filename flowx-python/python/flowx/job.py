"""A running host, and how it ended."""

import asyncio
import atexit
import contextlib
import json
import os
import signal
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self, TypeAlias

from . import _native, _workers
from ._home import Home
from ._open import id_of, open_windows
from .definitions import FlowDefinition
from .errors import JobError, JobFailed, RecoveryRequired
from .windows import OpenWindow

# How long the interpreter's exit waits for jobs to shut down, and then for them to be cancelled, in seconds.
_SHUTDOWN_AT_EXIT = 5
_CANCEL_AT_EXIT = 2


@dataclass(frozen=True)
class Completed:
    """The job finished what was running, and checkpointed."""

    reason: Literal["InputEnded", "CaughtUp", "Shutdown"]


@dataclass(frozen=True)
class Cancelled:
    """The job left work unfinished. Nothing is lost: the next one goes on from the checkpoint."""

    reason: Literal["Requested", "TimeLimit", "JournalFailed", "RuntimeEnded"]


Outcome: TypeAlias = Completed | Cancelled


class Job:
    """A running host. Leaving its `with` block shuts it down, and raises if it has failed.

    Each blocking method has an `_async` twin, and raises `RuntimeError` inside a running event loop. Cancelling or
    interrupting a wait leaves the job alone.
    """

    def __init__(self, native: _native.Job, home: Home) -> None:
        self._native = native
        self._home = home
        self._ended: Future[Outcome] = _workers.new_future()
        self._guard: asyncio.Task[None] | None = None
        self._is_outcome_seen = False
        _running.add(self)
        native.outcome(self._end)

    @property
    def http_address(self) -> str | None:
        """Where the job's own HTTP server listens, if it has one."""
        return self._native.http_address

    def status(self) -> dict[str, Any]:
        """How each subscription stands, as the route `/status` gives it. It holds no payload."""
        _workers.refuse_in_loop("`await job.status_async()`")
        return dict(json.loads(_workers.wait(_workers.ask(self._native.status))))

    async def status_async(self) -> dict[str, Any]:
        return dict(json.loads(await asyncio.wrap_future(_workers.ask(self._native.status))))

    def open_windows(self, flow: FlowDefinition | str, key: object = None) -> list[OpenWindow]:
        """The open windows of one key or of all, the earliest first, as of the checkpoint, whichever node has them."""
        _workers.refuse_in_loop("`await job.open_windows_async()`")
        return open_windows(flow, key, _workers.wait(_workers.ask(partial(self._native.open_rows, id_of(flow)))))

    async def open_windows_async(self, flow: FlowDefinition | str, key: object = None) -> list[OpenWindow]:
        rows = await asyncio.wrap_future(_workers.ask(partial(self._native.open_rows, id_of(flow))))
        return open_windows(flow, key, rows)

    def checkpoint(self) -> None:
        """Returns once the journal has a checkpoint past all that this node had windowed at the call."""
        _workers.refuse_in_loop("`await job.checkpoint_async()`")
        _workers.wait(_workers.ask(self._native.checkpoint))

    async def checkpoint_async(self) -> None:
        await asyncio.wrap_future(_workers.ask(self._native.checkpoint))

    def wait(self) -> Outcome:
        """Waits until every subscription has ended. It raises a `JobError` for the first that stopped."""
        _workers.refuse_in_loop("`await job.wait_async()`")
        try:
            return _workers.wait(self._ended)
        finally:
            self._is_outcome_seen = self._ended.done()

    async def wait_async(self) -> Outcome:
        try:
            return await asyncio.wrap_future(self._ended)
        finally:
            self._is_outcome_seen = self._ended.done()

    def shutdown(self) -> Outcome:
        """Stops reading, lets running windows finish within `shutdown_timeout`, checkpoints, and waits."""
        _workers.refuse_in_loop("`await job.shutdown_async()`")
        self._native.stop(False)
        return self.wait()

    async def shutdown_async(self) -> Outcome:
        self._native.stop(False)
        return await self.wait_async()

    def cancel(self) -> Outcome:
        """Stops at once, without a checkpoint, and waits. Nothing is lost."""
        _workers.refuse_in_loop("`await job.cancel_async()`")
        self._native.stop(True)
        return self.wait()

    async def cancel_async(self) -> Outcome:
        self._native.stop(True)
        return await self.wait_async()

    def run_until_signal(self) -> Outcome:
        """Waits; but shuts down on SIGINT or SIGTERM, and cancels on a second. Only the main thread gets signals."""
        _workers.refuse_in_loop("`await job.wait_async()`")
        if threading.current_thread() is not threading.main_thread():
            return self.wait()
        signals: list[int] = []

        def stop(number: int, _: object) -> None:
            self._native.stop(bool(signals))
            signals.append(number)

        earlier = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            return self.wait()
        finally:
            for number, handler in earlier.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_outcome_seen:
            self.shutdown()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self._is_outcome_seen:
            await self.shutdown_async()

    def _end_with_loop(self) -> None:
        """`asyncio.run` cancels its tasks before it closes the loop, which is the last chance to close readers."""

        async def guard() -> None:
            with contextlib.suppress(JobError):
                try:
                    await asyncio.wrap_future(self._ended)
                except asyncio.CancelledError:
                    self._native.stop(False)
                    await asyncio.wrap_future(self._ended)

        self._guard = asyncio.create_task(guard())

    def _end(self, ending: dict[str, Any], _: object) -> None:
        self._home.end()
        _workers.flush_logs()
        _running.discard(self)
        match ending["kind"]:
            case "completed":
                self._ended.set_result(Completed(ending["reason"]))
            case "cancelled":
                self._ended.set_result(Cancelled(ending["reason"]))
            case kind:
                error = RecoveryRequired if kind == "recovery_required" else JobFailed
                code, message = ending["error"]
                self._ended.set_exception(error(code, message, ending["reason"]))


_running: set[Job] = set()


@atexit.register
def _stop_all() -> None:
    for at_once, within in ((False, _SHUTDOWN_AT_EXIT), (True, _CANCEL_AT_EXIT)):
        jobs = list(_running)
        for job in jobs:
            job._native.stop(at_once)
        deadline = time.monotonic() + within
        with contextlib.suppress(KeyboardInterrupt):
            for job in jobs:
                job._home.wait_for(job._ended, max(deadline - time.monotonic(), 0))


# A forked child has none of the jobs' threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)
