"""Fits a user's sink to the engine's calls."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ._failures import reported
from ._home import Held, Home
from ._specs import SinkSpec
from ._times import spelt
from .capabilities import check_word
from .errors import DeclarationError, TerminalError
from .sink import Decision, Epoch, Ordinary, Sink, TwoPhaseSink, TwoPhaseWriter, Writer

T = TypeVar("T")


def sink_spec(sink: Sink, home: Home) -> SinkSpec:
    name = f"the Python sink {type(sink).__name__}"
    check_word("delivery", sink.delivery, Ordinary)
    if sink.max_rows < 1:
        raise DeclarationError("FLOWX1004", f"the `max_rows` of {name} must be 1 or more")
    wanted = TwoPhaseWriter if isinstance(sink, TwoPhaseSink) else Writer

    async def open(id: str) -> "_Writing":
        writer: Held[Any] = Held(home, name)
        with reported(name):
            await writer.open(lambda: sink.open(id))
            if not isinstance(writer.opened, wanted):
                await writer.close()
                raise TerminalError(f"`open` must return a `{wanted.__name__}`")
        return _Writing(writer, name, home)

    delivery = "ExactlyOnce" if isinstance(sink, TwoPhaseSink) else sink.delivery
    return SinkSpec(name, delivery, spelt(sink.gather), sink.max_rows, lambda id: home.run(open(id)))


class _Writing:
    """The engine calls the two-phase methods only if the sink has them."""

    def __init__(self, writer: Held[TwoPhaseWriter], name: str, home: Home) -> None:
        self._writer = writer
        self._name = name
        self._home = home

    def _call(self, call: Callable[[TwoPhaseWriter], Awaitable[T]], gives: type = object) -> Future[T]:
        async def run() -> T:
            with reported(self._name):
                result = await self._writer.use(call)
                if not isinstance(result, gives):
                    raise TerminalError("`recover` must return a `bool`, and `pre_commit` a `str`")
                return result

        return self._home.run(run())

    def recover(self, decided: tuple[str, str] | None) -> Future[bool]:
        return self._call(lambda writer: writer.recover(Decision(*decided) if decided else None), bool)

    def begin(self, token: str) -> Future[None]:
        return self._call(lambda writer: writer.begin(token))

    def write(self, token: str, lines: list[str]) -> Future[None]:
        return self._call(lambda writer: writer.write(Epoch(token, lines)))

    def pre_commit(self, token: str) -> Future[str]:
        return self._call(lambda writer: writer.pre_commit(token), str)

    def commit(self, decision: tuple[str, str]) -> Future[None]:
        return self._call(lambda writer: writer.commit(Decision(*decision)))

    def abort(self, token: str) -> Future[None]:
        return self._call(lambda writer: writer.abort(token))

    def close(self) -> Future[None]:
        return self._home.run(self._writer.close())
