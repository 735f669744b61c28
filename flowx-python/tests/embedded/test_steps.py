import asyncio
import math
import threading
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import flowx
import numpy as np
import pyarrow as pa
import pydantic
import pytest
from flowx import AsyncSql, Batch, Flow, Input, Provided, Retry, Sql, StepContext, Window
from flowx.testkit import Harness

from support import Click, Tally, at, capability, clicks, declare, finished, raises, tally

SETUP = "create table if not exists kept (total bigint)"
QUICKLY = Retry(attempts=3, first="1ms", longest="1ms")


@capability("transactional")
def keep(tally: Tally, sql: Sql) -> None:
    sql.execute("insert into kept values ($1)", tally.total)


@capability("transactional")
async def keep_twice(tally: Tally, sql: AsyncSql) -> int:
    await sql.execute_many("insert into kept values ($1)", [(-tally.total,), (-tally.total,)])
    [(count,)] = await sql.query("select count(*) from kept")
    return count


@pytest.mark.parametrize("calls", range(7))
def test_transactions_events_and_rows_happen_once_wherever_the_job_is_killed(calls):
    flow = declare(lambda flow: flow.step(tally).step(keep).emit("tallies").send("rows").step(keep_twice))
    harness = Harness(flow, setup=SETUP, run_steps_twice=True)
    harness.push(*clicks(0, 1, 60, 120))
    harness.crash_after_steps(calls)
    harness.run()
    wanted = [Tally(at(0), 3), Tally(at(60), 3)]
    assert harness.query("select total from kept") == [(3,), (-3,), (-3,)] * 2
    assert harness.outputs(keep_twice) == [3, 6]
    assert harness.emitted("tallies", Tally) == harness.sent("rows", Tally) == wanted


def test_a_failed_attempt_is_rolled_back_and_tried_again_with_the_same_context(caplog):
    seen = []

    @capability("transactional")
    def flaky(sql: Sql, context: StepContext) -> None:
        sql.execute("insert into kept values ($1)", context.attempt)
        seen.append((context.idempotency_key, context.now, context.new_id()))
        if context.attempt < 3:
            raise ConnectionError("not yet")

    harness = finished(declare(lambda flow: flow.step(flaky, retry=QUICKLY)), clicks(0), setup=SETUP)
    assert harness.query("select total from kept") == [(3,)]
    assert len(seen) == 3 and len(set(seen)) == 1
    assert 'raise ConnectionError("not yet")' in caplog.text


def test_an_exception_reaches_the_log_and_the_test_but_its_text_is_not_stored(caplog):
    @capability()
    def fails(window: Window[Click]) -> int:
        return {}[window.records[0].page]

    with raises("flow.failed", "KeyError in `fails` at test_steps.py") as caught:
        finished(declare(lambda flow: flow.step(fails)), [Click("/private", 1, at(0))])
    assert "/private" not in str(caught.value)
    assert isinstance(caught.value.__cause__, KeyError)
    assert "Traceback" in caplog.text and "in fails" in caplog.text


def test_a_terminal_error_compensates_parks_and_can_be_redriven():
    log = []

    @capability("idempotent")
    async def reserve(tally: Tally) -> str:
        log.append("reserve")
        return f"seat {tally.total}"

    @capability("idempotent")
    def release(seat: str, tally: Tally) -> None:
        log.append(f"release {seat} of {tally.total}")

    @capability("idempotent")
    def charge(seat: str) -> None:
        if len(log) == 1:
            raise flowx.TerminalError("the card is closed")
        log.append("charge")

    harness = finished(
        declare(lambda flow: flow.step(tally).step(reserve, compensate=release).step(charge)), clicks(0), True
    )
    [parked] = harness.parked()
    assert parked.start == at(0) and "the card is closed" in parked.error
    harness.redrive()
    harness.run()
    assert log == ["reserve", "release seat 1 of 1", "reserve", "charge"]
    assert harness.parked() == []


def test_a_timeout_cancels_a_coroutine_and_its_fallback_runs():
    cancelled = threading.Event()

    @capability("idempotent")
    async def hangs(tally: Tally) -> int:
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    @capability()
    def guesses(tally: Tally) -> int:
        return 42

    flow = declare(lambda flow: flow.step(tally).step(hangs, timeout="1s", fallback=guesses))
    assert finished(flow, clicks(0)).outputs(guesses) == [42]
    assert cancelled.wait(60)


def test_a_plain_step_that_was_cut_off_neither_writes_nor_overlaps_its_retry():
    go_on, ended, attempts = threading.Event(), threading.Event(), []

    @capability("transactional")
    def stuck(sql: Sql, context: StepContext) -> None:
        attempts.append(context.attempt)
        go_on.wait()
        with pytest.raises(flowx.SqlError, match="has ended"):
            sql.execute("insert into kept values (1)")
        ended.set()

    flow = declare(lambda flow: flow.step(stuck, timeout="1s", retry=QUICKLY), flow_keys={"on_exhausted": "Park"})
    harness = finished(flow, clicks(0), allow_failures=True, setup=SETUP)
    assert len(harness.parked()) == 1 and len(attempts) == 1
    go_on.set()
    assert ended.wait(60)
    assert harness.query("select * from kept") == []


class Odd(pydantic.BaseModel):
    real: float
    huge: int
    by_number: dict[int, datetime]


def test_outputs_come_back_from_the_journal_as_their_annotations_say():
    @capability()
    def model() -> Odd:
        return Odd(real=math.inf, huge=2**100, by_number={1: at(0)})

    @capability()
    def table(window: Window) -> pa.Table:
        return window.table.select(["n"])

    @capability()
    def array() -> np.ndarray:
        return np.array([[1.5, np.nan]], np.float32)

    @capability("idempotent")
    def check(odd: Odd, rows: pa.Table, numbers: np.ndarray) -> bool:
        assert (odd, rows.to_pylist()) == (model(), [{"n": 1}])
        np.testing.assert_array_equal(numbers, array(), strict=True)
        return True

    harness = Harness(declare(lambda flow: flow.step(model).step(table).step(array).step(check)))
    harness.push(*clicks(0, 60))
    harness.crash_before(check)
    harness.run()
    assert harness.outputs(check) == [True]


def test_a_step_that_is_not_repeatable_fails_the_test():
    numbers = iter(range(9))

    @capability()
    def counts() -> int:
        return next(numbers)

    with raises("flow.failed", "another result"):
        finished(declare(lambda flow: flow.step(counts)), clicks(0), run_steps_twice=True)


def test_a_step_gets_provided_objects_and_a_test_can_replace_it():
    class Mailer(list): ...

    @capability("at_least_once")
    def mail(tally: Tally, mailer: Provided[Mailer]) -> None:
        mailer.append(tally.total)

    flow = declare(lambda flow: flow.step(tally).step(mail))
    mailer, replaced = Mailer(), []
    finished(flow, clicks(0), provide=[mailer])
    finished(flow, clicks(0), replace={mail: lambda tally, _: replaced.append(tally.total)})
    assert mailer == replaced == [1]
    with raises("host.cannot_start", "`Mailer`"):
        Harness(flow)


@capability()
def describe(window: Window) -> str:
    return f"{window.key} {window.end - window.start} {window.table.column_names} {len(window)}"


@pytest.mark.parametrize(
    ("keys", "body", "wanted"),
    [
        ({}, lambda flow: flow, "None 0:01:00 ['page', 'n', 'at'] 2"),
        ({"key": "page"}, lambda flow: flow.drop("at"), "/ 0:01:00 ['page', 'n'] 2"),
        (
            {"key": ["page", "odd"]},
            lambda flow: flow.compute(odd="n < 9").drop("at", "n"),
            "('/', True) 0:01:00 ['page', 'odd'] 2",
        ),
        (
            {"key": "page"},
            lambda flow: flow.aggregate(n="sum(n)").query("select page, n from input"),
            "None 0:01:00 ['page', 'n'] 1",
        ),
        ({"window": "session:10s", "key": "page"}, lambda flow: flow.select("page"), "/ 0:00:11 ['page'] 2"),
    ],
)
def test_a_window_has_its_bounds_its_key_and_its_rows(keys, body, wanted):
    flow = declare(lambda flow: body(flow).step(describe), **keys)
    assert finished(flow, clicks(0, 1)).outputs(describe) == [wanted]


def test_a_flow_with_no_window_takes_batches():
    @capability()
    def doubled(batch: Batch[Click]) -> list[Click]:
        return [Click(click.page, click.n * 2, click.at) for click in batch]

    flow = declare(lambda flow: flow.step(doubled).send("rows").send("raw", Window), window=None)
    harness = finished(flow, clicks(5, 0))
    assert [[row["n"] for row in harness.sent(sink)] for sink in ("rows", "raw")] == [[2, 4], [1, 2]]


def test_a_join_gives_its_pairs_to_a_step():
    @dataclass
    class Pair:
        views__n: int
        buys__n: int | None

    @capability()
    def pairs(window: Window[Pair]) -> list[Pair]:
        return window.records

    inputs = {"views": Input("views"), "buys": Input("buys", operators=Flow().filter("n > 1"))}
    limits = {"before": "0s", "after": "10s", "max_matches": 9, "max_held": 9, "max_held_bytes": "1MiB"}
    flow = declare(lambda flow: flow.keep_unmatched().step(pairs), source=None, inputs=inputs, on="page", **limits)
    harness = Harness(flow)
    for source, seconds in [("views", (0, 30)), ("buys", (1, 2))]:
        harness.push(*clicks(*seconds), source=source)
        harness.end_input(source)
    harness.run()
    assert harness.outputs(pairs) == [[Pair(1, 2), Pair(2, None)]]


def test_flows_share_a_step_and_feed_each_other_through_partitions():
    @capability()
    def regroup(window: Window[Click]) -> Annotated[pa.Table, Click]:
        return window.table

    @capability()
    def first(tally: Tally) -> int:
        return tally.total

    minutes = declare(
        lambda flow: flow.step(regroup).emit("regrouped", key="page", partitions=2).step(tally).emit("tallies"),
        id="minutes",
    )
    hours = declare(
        lambda flow: flow.step(tally).step(first), "hours", source="regrouped", window="tumbling:1h", partitions=2
    )
    harness = Harness(minutes, hours)
    harness.push(*clicks(0, 60, 120, 3600))
    harness.advance_to(at(3660))
    harness.run()
    assert harness.outputs(first) == [6]
    assert len(harness.emitted("regrouped")) == len(harness.emitted("tallies")) == 4
