"""The event loop on which one job's coroutines run, and what that job has to close."""

import asyncio
import concurrent.futures
import functools
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, Protocol, TypeVar

from . import _native
from ._failures import Failed, log
from ._specs import Failure
from .errors import TerminalError

T = TypeVar("T")

# How long a `close` may take, in seconds.
_CLOSE_WITHIN = 15

_starting = threading.Lock()


class Closes(Protocol):
    async def close(self) -> None: ...


C = TypeVar("C", bound=Closes)


class _Executor(ThreadPoolExecutor):
    """Runs `asyncio.to_thread` on FlowX's threads. The usual ones hold up the exit, and then take no more work."""

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments, **keywords))
                except BaseException as error:
                    future.set_exception(error)

        _native.post(run)
        return future


@functools.cache
def _own_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_Executor())
    threading.Thread(target=loop.run_forever, name="flowx-loop", daemon=True).start()
    return loop


class Home:
    """A job that was started from a coroutine uses that one's loop. Any other uses a loop of FlowX's own."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._loop = loop
        self._is_callers = loop is not None
        self.held: set[Held[Any]] = set()
        self.has_ended = False

    def run(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        with _starting:
            loop = self._loop = self._loop or _own_loop()
        try:
            return asyncio.run_coroutine_threadsafe(coroutine, loop)
        except RuntimeError:
            coroutine.close()
            raise Failed(Failure("retryable", "the event loop that started the job is closed")) from None

    def wait_for(self, future: Future[Any], seconds: float) -> None:
        """Blocks at the interpreter's exit. It runs a loop that its owner has left stopped, for the sake of `close`."""
        loop = self._loop
        if loop and self._is_callers and not (loop.is_running() or loop.is_closed()):
            loop.set_default_executor(_Executor())
            ended = asyncio.wrap_future(future, loop=loop)
            loop.run_until_complete(asyncio.wait([asyncio.gather(ended, return_exceptions=True)], timeout=seconds))
        else:
            concurrent.futures.wait([future], seconds)

    def end(self) -> None:
        """Returns once everything that the job has opened is closed. It must not be called on the loop."""
        self.has_ended = True
        if self._loop is None:
            return
        try:
            self.run(self._close_all()).result(_CLOSE_WITHIN + 1)
        except Exception:
            if self.held:
                log.warning("a source or a sink could not be closed, as the job's event loop has stopped")

    async def _close_all(self) -> None:
        await asyncio.gather(*(held.close() for held in list(self.held)))


class Held(Generic[C]):
    """A user's reader or writer. It is closed once, whoever asks first, and only after its last call has ended."""

    def __init__(self, home: Home, subject: str) -> None:
        self._home = home
        self._subject = subject
        self.opened: C | None = None
        self._caller: asyncio.Task[Any] | None = None
        self._closing: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()

    async def open(self, opening: Callable[[], Awaitable[C]]) -> None:
        def keep(opened: C) -> None:
            self.opened = opened

        self._home.held.add(self)
        try:
            await self._in_turn(opening, keep)
        except BaseException:
            self._begin_closing()
            raise

    async def use(self, call: Callable[[C], Awaitable[T]]) -> T:
        opened = self.opened
        if opened is None:
            raise asyncio.CancelledError
        return await self._in_turn(lambda: call(opened))

    async def _in_turn(self, call: Callable[[], Awaitable[T]], keep: Callable[[T], None] = lambda _: None) -> T:
        async with self._turn:
            if self._closing or self._home.has_ended:
                raise asyncio.CancelledError
            self._caller = asyncio.current_task()
            try:
                running = call()
                if not inspect.isawaitable(running):
                    raise TerminalError(f"the methods of {self._subject} must be `async`")
                result = await running
                keep(result)
                return result
            finally:
                self._caller = None

    async def close(self) -> None:
        await asyncio.shield(self._begin_closing())

    def _begin_closing(self) -> asyncio.Task[None]:
        self._closing = self._closing or asyncio.create_task(self._close())
        return self._closing

    async def _close(self) -> None:
        if self._caller and not self._caller.cancelling():
            self._caller.cancel()
        try:
            async with asyncio.timeout(_CLOSE_WITHIN), self._turn:
                if self.opened is not None:
                    await self.opened.close()
        except Exception:
            log.warning("%s failed to close", self._subject, exc_info=True)
        finally:
            self._home.held.discard(self)
