"""Fits a user's reader, which has a position, to the engine, which says with each read where it wants to be."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from ._failures import reported
from ._home import Held, Home
from ._payloads import payload_of
from ._specs import Found, SourceSpec
from ._times import to_micros
from .errors import TerminalError
from .source import END, IDLE, Entry, Reader, Source, Watermark


def source_spec(source: Source, home: Home) -> SourceSpec:
    name = f"the Python source {type(source).__name__}"

    async def release(stream: str, subscription: str, offset: int) -> None:
        with reported(name):
            await source.release(stream, subscription, offset)

    return SourceSpec(
        name=name,
        replays=source.replays,
        loses_silently=source.loses_silently,
        may_repeat=source.may_repeat,
        gives_watermarks=source.gives_watermarks,
        is_finite=source.is_finite,
        open=partial(_Reading, source, name, home),
        release=lambda *told: home.run(release(*told)),
    )


class _Reading:
    def __init__(self, source: Source, name: str, home: Home, stream: str) -> None:
        self._source = source
        self._name = name
        self._home = home
        self._stream = stream
        self._reader: Held[Reader] | None = None
        self._is_closed = False
        # The offset of the last entry that the engine was given; -1 if the reader's position is not known.
        self._given: int | None = -1
        self._waiting: deque[tuple[int, bytes]] = deque()

    def read(self, after: int | None, max_entries: int, max_bytes: int) -> Future[Found]:
        return self._home.run(self._read(after, max_entries, max_bytes))

    def close(self) -> Future[None]:
        self._is_closed = True
        return self._home.run(self._close())

    async def _close(self) -> None:
        if self._reader:
            await self._reader.close()

    async def _read(self, after: int | None, max_entries: int, max_bytes: int) -> Found:
        with reported(self._name):
            is_in_place = self._given == after
            # A read that fails or is cancelled may have moved the reader.
            self._given = -1
            reader = self._reader if is_in_place and self._reader else await self._open(after)
            signal = None if self._waiting else await self._fetch(reader, after)
            found = signal or Found(self._page(max_entries, max_bytes))
            self._given = found.entries[-1][0] if found.entries else after
            return found

    async def _open(self, after: int | None) -> Held[Reader]:
        await self._close()
        self._waiting.clear()
        if self._is_closed:
            raise TerminalError("it was read after it was closed")
        reader = self._reader = Held(self._home, self._name)
        await reader.open(lambda: self._source.open(self._stream, after))
        return reader

    async def _fetch(self, reader: Held[Reader], after: int | None) -> Found | None:
        """Returns what the reader gave, unless that is entries."""
        read = await reader.use(lambda opened: opened.read())
        if isinstance(read, Watermark):
            self._check(self._source.gives_watermarks, "a watermark", "gives_watermarks")
            return Found([], watermark=to_micros(read.time))
        if read is END:
            self._check(self._source.is_finite, "`END`", "is_finite")
            return Found([], has_ended=True)
        if read is IDLE:
            return Found([])
        if not isinstance(read, Sequence) or not all(isinstance(entry, Entry) for entry in read):
            raise TerminalError("`read` must return a list of `Entry`, a `Watermark`, `IDLE` or `END`")
        last = -1 if after is None else after
        for entry in read:
            if not last < entry.offset < 2**63:
                raise TerminalError(f"offsets must rise, from 0 or above, but {entry.offset} follows {last}")
            last = entry.offset
            self._waiting.append((int(entry.offset), payload_of(entry.payload)))
        return None

    def _check(self, is_declared: bool, what: str, attribute: str) -> None:
        if not is_declared:
            raise TerminalError(f"{self._name} returned {what}; give it `{attribute} = True`")

    def _page(self, max_entries: int, max_bytes: int) -> list[tuple[int, bytes]]:
        page: list[tuple[int, bytes]] = []
        size = 0
        while self._waiting and len(page) < max_entries and (size < max_bytes or not page):
            page.append(self._waiting.popleft())
            size += len(page[-1][1])
        return page
