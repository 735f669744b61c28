"""The threads that run what the engine asks of Python, and the ways to wait for the engine.

They are Python's own threads, so a busy step never holds up one of Rust. They are daemons, so a stuck step never
holds up the interpreter's exit.
"""

import asyncio
import concurrent.futures
import contextlib
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeAlias, TypeVar

from . import _native
from ._failures import Failed, failure_of
from .errors import FlowXError, SqlError

T = TypeVar("T")
Done: TypeAlias = Callable[[Any, tuple[str, str] | None], None]

log = logging.getLogger("flowx")

# A thread ends if this many others have nothing to do.
_MAX_IDLE = 16

_lock = threading.Lock()
_log_lock = threading.RLock()
_idle = 0
# The process in which the threads run.
_process: int | None = None


def _start() -> None:
    global _process
    if _process not in (None, os.getpid()):
        raise FlowXError(
            "host.cannot_start",
            "this process was forked after FlowX had started its threads; use multiprocessing's `spawn` method",
        )
    with _lock:
        if _process is None:
            _process = os.getpid()
            _native.forward_logs(flush_logs)
            # One is spare, as no thread can be started once the interpreter has begun to exit.
            _add_thread()
            _add_thread()


def _add_thread() -> None:
    global _idle
    with contextlib.suppress(RuntimeError):
        threading.Thread(target=_serve, name="flowx", daemon=True).start()
        _idle += 1


def _serve() -> None:
    global _idle
    while True:
        call = _native.next_call()
        with _lock:
            _idle -= 1
            # The call may itself wait for another.
            if _idle == 0:
                _add_thread()
        _run(call)
        del call
        with _lock:
            if _idle >= _MAX_IDLE:
                return
            _idle += 1


def _run(call: _native.Call) -> None:
    _settle(call, lambda: call.function(*call.take_arguments()))


def _settle(call: _native.Call, work: Callable[[], object]) -> None:
    try:
        result = work()
        if isinstance(result, Future):
            call.when_abandoned(result.cancel)
            result.add_done_callback(lambda future: _settle(call, future.result))
        else:
            call.answer(result)
    except Failed as failed:
        call.fail(failed.failure)
    except BaseException as error:
        if not isinstance(error, concurrent.futures.CancelledError):
            log.exception("a call from the engine failed")
        call.fail(failure_of(error))


def flush_logs() -> None:
    """Passes the engine's waiting lines to `logging`, in order."""
    with _log_lock:
        for level, line in _native.take_logs():
            log.log(level, "%s", line)


def new_future() -> Future[Any]:
    """A future that no waiter can cancel for the others."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def ask(request: Callable[[Done], object]) -> Future[Any]:
    """Makes a request of the engine, which takes a callback for its result."""
    _start()
    future = new_future()
    request(partial(_finish, future))
    return future


def _finish(future: Future[Any], value: object, error: tuple[str, str] | None) -> None:
    if error is None:
        future.set_result(value)
    elif error[0] == "sql.failed":
        future.set_exception(SqlError(*error))
    else:
        future.set_exception(FlowXError(*error))


def wait(future: Future[T]) -> T:
    """Blocks, in a way that Ctrl-C interrupts whichever thread the signal reaches."""
    while not future.done():
        concurrent.futures.wait([future], timeout=0.2)
    return future.result()


def work_out(request: Callable[[Done], _native.Work]) -> Any:
    """Makes a request and blocks for its result. If that is interrupted, the work is dropped."""
    works: list[_native.Work] = []
    try:
        return wait(ask(lambda done: works.append(request(done))))
    finally:
        for work in works:
            work.abort()
        flush_logs()


def refuse_in_loop(instead: str) -> None:
    """A blocking call would stall the event loop, which the job's own steps may need."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise RuntimeError(f"this call would block the running event loop; use {instead}")
