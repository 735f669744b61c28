"""Early results, corrections and repairs."""

from dataclasses import dataclass
from datetime import datetime

import flowx
from flowx import Batch, Window
from flowx.testkit import Harness

from support import Click, at, capability, clicks, declare, eventually, raises


@dataclass
class Run:
    run: str
    revision: int
    total: int


@capability()
class Total:
    def init(self) -> int:
        return 0

    def add(self, total: int, batch: Batch[Click]) -> int:
        return total + sum(click.n for click in batch)

    def merge(self, total: int, later: int) -> int:
        return total + later


@capability()
def of_fold(window: Window[object], total: int) -> Run:
    return Run(window.run, window.revision, total)


@capability()
def of_records(window: Window[Click]) -> Run:
    return Run(window.run, window.revision, sum(click.n for click in window))


def after(harness, *records):
    before = len(harness.sent("out"))
    harness.push(*(Click("/", n, at(second)) for n, second in records))
    harness.run()
    return [tuple(row.values()) for row in harness.sent("out")[before:]]


def test_a_python_fold_runs_early_on_time_and_corrected():
    keys = {"early": "1h", "corrections": "5m", "revisions": "Append", "key": "page"}
    flow = declare(lambda flow: flow.fold(Total()).step(of_fold).send("out"), **keys)
    harness = Harness(flow)
    assert after(harness, (1, 10), (2, 20)) == [("early", 0, 3)]
    assert harness.open_windows(flow, "/") == [flowx.OpenWindow(at(0), at(60), "/", 3)]
    assert harness.open_windows(flow, "/other") == []
    harness.advance_to(at(60))
    assert after(harness) == [("on_time", 1, 3)]
    assert after(harness, (4, 30), (8, 31)) == [("correction", 2, 15)]
    assert harness.rejected() == []


def test_a_correction_runs_down_a_chain():
    keys = {"corrections": "1d", "revisions": "Append"}

    @dataclass
    class Minute:
        window_start: datetime
        total: int

    minutes = declare(lambda flow: flow.aggregate(total="sum(n)").emit("minutes"), **keys)
    hours = declare(
        lambda flow: flow.aggregate(hour="sum(total)").send("out"),
        id="hours",
        source="minutes",
        record=Minute,
        window="tumbling:1h",
        **keys,
    )
    harness = Harness(minutes, hours)
    after(harness, (1, 10), (2, 70), (4, 3700))
    after(harness, (8, 20))
    assert [(row["window_revision"], row["hour"]) for row in harness.sent("out")] == [(0, 3), (1, 11)]


def test_windows_are_recomputed_and_late_records_resubmitted():
    flow = declare(lambda flow: flow.step(of_records).send("out"), revisions="Append")
    harness = Harness(flow)
    assert after(harness, (1, 10), (2, 70), (4, 20)) == [("on_time", 0, 1)]
    harness.resubmit(flow)
    assert after(harness) == [("recomputed", 1, 5)]
    harness.recompute(flow, at(0), at(60))
    assert after(harness) == [("recomputed", 2, 5)]


def test_a_running_job_answers_for_an_open_window():
    flow = declare(lambda flow: flow.aggregate(total="sum(n)").emit("totals"), key="page")
    flowx.publish("clicks", clicks(0, 1))
    with flowx.Host(flow, side_output="table").start() as job:
        [window] = eventually(lambda: job.checkpoint() or job.open_windows(flow, "/"))
    assert (window.start, window.key, window.value["total"]) == (at(0), "/", 3)


def test_a_flow_must_say_how_it_takes_revisions():
    with raises("FLOWX1048", "revisions"):
        declare(lambda flow: flow.aggregate(total="sum(n)").send("out"), corrections="1h")
