"""The event loop on which one job's coroutines run, and what that job has to close."""

import asyncio
import functools
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Generic, Protocol, TypeVar

from ._failures import Failed, log
from ._specs import Failure

T = TypeVar("T")

# How long a `close` may take, in seconds.
_CLOSE_WITHIN = 15

_starting = threading.Lock()


class Closes(Protocol):
    async def close(self) -> None: ...


C = TypeVar("C", bound=Closes)


@functools.cache
def _own_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="flowx-loop", daemon=True).start()
    return loop


class Home:
    """A job that was started from a coroutine uses that one's loop. Any other uses a loop of FlowX's own."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._loop = loop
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
        async def keep() -> None:
            self.opened = await opening()

        self._home.held.add(self)
        try:
            await self._in_turn(keep)
        except BaseException:
            self._begin_closing()
            raise

    async def use(self, call: Callable[[C], Awaitable[T]]) -> T:
        opened = self.opened
        if opened is None:
            raise asyncio.CancelledError
        return await self._in_turn(lambda: call(opened))

    async def _in_turn(self, call: Callable[[], Awaitable[T]]) -> T:
        async with self._turn:
            if self._closing or self._home.has_ended:
                raise asyncio.CancelledError
            self._caller = asyncio.current_task()
            try:
                return await call()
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
