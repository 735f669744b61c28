import asyncio
import json
from collections import defaultdict

import flowx
import pytest
from flowx.sink import Sink, TwoPhaseSink, TwoPhaseWriter, Writer
from flowx.source import END, IDLE, Entry, Reader, Source, Watermark
from flowx.testkit import check_sink, check_source

from support import at, clicks, declare, eventually, python, raises, tally


class Log(Source):
    """Streams of payloads, among which may be signals and exceptions."""

    replays = True
    gives_watermarks = True

    def __init__(self, *items, is_finite=False):
        self.is_finite = is_finite
        self.streams = defaultdict(list, clicks=list(items))
        self.first_offsets = defaultdict(int)
        self.readers = []
        self.released = []

    async def open(self, stream, after):
        if after is not None and after < self.first_offsets[stream]:
            raise flowx.RecordsLost("the stream was deleted")
        self.readers.append(LogReader(self, stream, after))
        return self.readers[-1]

    async def release(self, stream, subscription, offset):
        self.released.append(offset)

    async def append(self, stream, payload):
        self.streams[stream].append(payload)

    async def delete(self, stream):
        self.first_offsets[stream] += len(self.streams.pop(stream))


class LogReader(Reader):
    def __init__(self, log, stream, after):
        self.log, self.stream, self.closes = log, stream, 0
        self.next = log.first_offsets[stream] if after is None else after + 1

    async def read(self):
        assert not self.closes
        items, place = self.log.streams[self.stream], self.next - self.log.first_offsets[self.stream]
        if place == len(items):
            return END if self.log.is_finite else IDLE
        item = items[place]
        if isinstance(item, OSError):
            items[place] = Watermark(at(0))
        if isinstance(item, Exception):
            raise item
        if isinstance(item, asyncio.Event):
            await item.wait()
        self.next += 1
        return item if isinstance(item, Watermark) else [Entry(self.next - 1, item)]

    async def close(self):
        self.closes += 1


class Ledger(TwoPhaseSink):
    def __init__(self, fails_at=None):
        self.staged, self.committed, self.writers, self.fails_at = {}, {}, [], fails_at

    async def open(self, id):
        self.writers.append(LedgerWriter(self))
        return self.writers[-1]

    def rows(self):
        return [row for rows in self.committed.values() for row in rows]


class LedgerWriter(TwoPhaseWriter):
    def __init__(self, ledger):
        self.ledger, self.closes = ledger, 0

    def passed(self, phase):
        if self.ledger.fails_at == phase:
            self.ledger.fails_at = None
            raise ConnectionError(phase)

    async def recover(self, decided):
        if decided:
            await self.commit(decided)
        return decided is not None

    async def write(self, epoch):
        if any(row.get("n") == -1 for row in epoch.rows):
            raise flowx.RowRefused("it is negative")
        self.ledger.staged[epoch.token] = epoch.rows
        self.passed("write")

    async def pre_commit(self, token):
        self.passed("pre_commit")
        return ""

    async def commit(self, decision):
        self.passed("before commit")
        self.ledger.committed[decision.token] = self.ledger.staged[decision.token]
        self.passed("after commit")

    async def abort(self, token):
        self.ledger.staged.pop(token, None)

    async def close(self):
        self.closes += 1


class Lines(Sink, Writer):
    def __init__(self):
        self.lines = []

    async def open(self, id):
        return self

    async def write(self, epoch):
        self.lines += epoch.lines

    def rows(self):
        return [json.loads(line) for line in self.lines]


def conform(make, **options):
    sinks = {}

    async def numbers(place):
        return [row["n"] for row in sinks[place].rows()]

    check_sink(lambda place: sinks.setdefault(place, make()), numbers, **options)
    return sinks.values()


def test_a_source_conforms_and_each_of_its_readers_is_closed_once():
    log = Log()
    check_source(log, log.append, log.delete)
    assert {reader.closes for reader in log.readers} == {1}


def test_a_source_that_only_claims_to_replay_does_not_conform():
    class Forgetful(Log):
        async def open(self, stream, after):
            return await super().open(stream, after if after is None else after + 1)

    log = Forgetful()
    with pytest.raises(AssertionError):
        check_source(log, log.append)


def test_sinks_of_both_kinds_conform():
    conform(Lines)
    ledgers = conform(Ledger, refused_row={"n": -1})
    assert {writer.closes for ledger in ledgers for writer in ledger.writers} == {1}


def test_a_sink_that_shows_its_rows_too_soon_does_not():
    class Hasty(Ledger):
        def rows(self):
            return [row for rows in self.staged.values() for row in rows]

    with pytest.raises(AssertionError, match="no reader sees the rows yet"):
        conform(Hasty)


def host(log, ledger, delivery=None, **keys):
    flow = declare(lambda flow: flow.step(tally).send("rows", delivery=delivery), **keys)
    return flowx.Host(flow, side_output="table", sources={"clicks": log}, sinks={"rows": ledger})


def assert_closed_once(log, ledger):
    assert {each.closes for each in log.readers + ledger.writers} == {1}


@pytest.mark.parametrize("phase", ["write", "pre_commit", "before commit", "after commit"])
def test_rows_pass_once_through_outages_of_the_source_and_the_sink(phase):
    first, second, third = clicks(0, 1, 60)
    log, ledger = Log(first, OSError("reset"), second, third, is_finite=True), Ledger(phase)
    assert host(log, ledger).run() == flowx.Completed("InputEnded")
    assert [row["total"] for row in ledger.rows()] == [3, 3]
    assert len(log.readers) > 1 and len(ledger.writers) > 1
    assert_closed_once(log, ledger)


@pytest.mark.parametrize("way_out", ["shutdown", "cancel"])
def test_a_watermark_closes_a_window_and_a_hung_reader_is_closed_once(way_out):
    log, ledger = Log(*clicks(0), Watermark(at(60)), asyncio.Event()), Ledger()
    job = host(log, ledger, watermark="Source").start()
    eventually(ledger.rows)
    getattr(job, way_out)()
    assert_closed_once(log, ledger)


def test_a_job_resumes_at_its_cursor_and_releases_what_lies_before():
    log, ledger = Log(*clicks(0, 60, 61)), Ledger()
    for wanted in (1, 2):
        with host(log, ledger).start() as job:
            eventually(lambda wanted=wanted: len(ledger.rows()) == wanted)
            job.checkpoint()
            eventually(lambda: log.released)
        log.streams["clicks"] += clicks(120)
    assert [row["total"] for row in ledger.rows()] == [1, 5]


@pytest.mark.parametrize(
    ("error", "code", "kind"),
    [
        (flowx.RecordsLost("gone"), "stream.rewound", flowx.RecoveryRequired),
        (flowx.TerminalError("no such topic"), "stream.unusable", flowx.JobFailed),
    ],
)
def test_a_source_can_stop_its_subscription(error, code, kind):
    log, ledger = Log(*clicks(0), error), Ledger()
    with raises(code, str(error)) as caught:
        host(log, ledger).run()
    assert type(caught.value) is kind and caught.value.subscription == "test/clicks"
    assert_closed_once(log, ledger)


def test_what_a_connector_declares_decides_the_delivery():
    log = Log()
    with raises("host.cannot_start", "the Python sink Lines) gives AtLeastOnce"):
        host(log, Lines()).start()
    log.replays = False
    with raises("host.cannot_start", "the Python source Log) gives BestEffort"):
        host(log, Ledger()).start()
    assert log.readers == []


def test_a_refused_row_is_set_aside():
    records = clicks(0, 1, 2)
    records[1].n = -1
    ledger = Ledger()
    flow = declare(lambda flow: flow.send("rows"))
    flowx.Host(
        flow, side_output="table", sources={"clicks": Log(*records, is_finite=True)}, sinks={"rows": ledger}
    ).run()
    assert [row["n"] for row in ledger.rows()] == [1, 3]
    assert "it is negative" in python("-m", "flowx", "refused")


def test_a_job_that_its_loop_leaves_behind_is_shut_down_and_closed():
    log, ledger = Log(*clicks(0, 60)), Ledger()

    async def main():
        job = await host(log, ledger).start_async()
        await asyncio.to_thread(eventually, ledger.rows)
        return job

    assert asyncio.run(main()).wait() == flowx.Completed("Shutdown")
    assert_closed_once(log, ledger)


def test_leaving_a_block_raises_a_failure_that_nobody_has_seen():
    class Blocking(Log):
        def open(self, stream, after): ...

    with raises("stream.unusable", "must be `async`"), host(Blocking(), Ledger()).start() as job:
        eventually(job._ended.done)
