from dataclasses import dataclass, make_dataclass, replace
from datetime import datetime
from typing import Annotated

import flowx
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from flowx import Batch, Static, Window
from flowx.testkit import Harness

from support import Click, Tally, at, capability, clicks, declare, finished, raises


def sending(*stages, delivery=None):
    return declare(lambda flow: flow.send("rows", delivery=delivery), stages=stages)


def column(harness, name):
    return [row[name] for row in harness.sent("rows")]


@dataclass
class Inverse:
    at: datetime
    value: float


def test_a_stage_gets_a_batch_and_its_failure_diverts_only_the_guilty_record(caplog):
    sizes = []

    @capability()
    def invert(batch: Batch[Click]) -> list[Inverse | None]:
        sizes.append(len(batch))
        return [Inverse(click.at, float(click.page)) if click.n != 4 else None for click in batch]

    records = [
        replace(click, page=page) for click, page in zip(clicks(0, 1, 2, 3), ["1", "private", "3", "4"], strict=True)
    ]
    harness = finished(sending(invert), records, allow_failures=True)
    assert sizes[0] == 4
    assert column(harness, "value") == [1, 3]
    [rejected] = harness.rejected()
    assert rejected.reason == "stage_failed" and "`invert`" in rejected.detail and "private" in rejected.detail
    assert "float(click.page)" in caplog.text and "private" not in caplog.text


def test_stages_run_in_order_before_the_operators():
    @capability()
    def odd(batch: Batch[Click]) -> list[bool]:
        return [click.n % 2 == 1 for click in batch]

    @capability()
    def large(batch: Batch) -> pa.ChunkedArray:
        return pc.greater(batch.table["n"], 1)

    @capability()
    def halve(batch: Batch) -> Annotated[pa.Table, Inverse]:
        return {"value": pc.divide(batch.table["n"], 2.0), "at": batch.table["at"]}

    flow = declare(lambda flow: flow.compute(more="value + 1").send("rows"), stages=[odd, large, halve])
    assert column(finished(flow, clicks(0, 1, 2, 3, 4)), "more") == [2.5, 3.5]
    assert column(finished(flow, clicks(0)), "more") == []


def test_a_stage_may_neither_move_a_record_nor_lose_count():
    @capability()
    def moves(batch: Batch[Click]) -> list[Click]:
        return [replace(click, at=at(999)) for click in batch]

    @capability()
    def loses(batch: Batch[Click]) -> list[Click]:
        return []

    for stage, text in [(moves, "it changed `at`"), (loses, "0 results for 1")]:
        [rejected] = finished(sending(stage), clicks(0), allow_failures=True).rejected()
        assert text in rejected.detail


@pytest.mark.parametrize("library", [np, jnp])
def test_an_array_stage_multiplies_features_by_a_static_matrix(library):
    @flowx.array_stage("score", version="1.0.0", gives={"low": float, "high": float}, deterministic=True)
    def score(n: np.ndarray, weights: Annotated[np.ndarray, Static("weights")]) -> tuple:
        scores = library.stack([n, n * n], axis=1) @ weights
        return scores[:, 0], scores[:, 1]

    harness = finished(sending(score), clicks(0, 1, 2), statics={"weights": [[1, 0.5], [0, 2]]})
    assert (column(harness, "low"), column(harness, "high")) == ([1, 2, 3], [2.5, 9, 19.5])
    assert column(harness, "page") == ["/"] * 3


def test_an_array_stage_gives_one_finite_row_for_each():
    @flowx.array_stage("sums", version="1.0.0", gives={"x": float}, deterministic=True)
    def sums(n: np.ndarray) -> np.ndarray:
        return n.sum()

    @flowx.array_stage("gaps", version="1.0.0", gives={"x": float}, deterministic=True)
    def gaps(n: np.ndarray) -> np.ndarray:
        return np.where(n == 2, np.nan, n)

    assert "one row for each row" in finished(sending(sums), clicks(0), allow_failures=True).rejected()[0].detail
    assert column(finished(sending(gaps), clicks(0, 1, 2), allow_failures=True), "x") == [1, 3]


def centre(n: np.ndarray) -> np.ndarray:
    return n - n.mean()


def test_only_a_deterministic_stage_is_on_an_exactly_once_route():
    stage = flowx.array_stage("centre", version="1.0.0", gives={"x": float})(centre)
    with raises("FLOWX1065", "`centre`, which is not declared to be deterministic"):
        sending(stage)
    with raises("FLOWX1065"):
        declare(lambda flow: flow.emit("x"), flow_keys={"delivery": "EffectivelyOnce"}, stages=[stage])
    with raises("FLOWX1065"):
        Harness(
            declare(lambda flow: flow.emit("x"), stages=[stage]),
            declare(lambda flow: flow.send("rows"), "b", source="x"),
        )
    assert len(column(finished(sending(stage, delivery="AtLeastOnce"), clicks(0, 1)), "x")) == 2


def test_the_kit_catches_a_stage_that_depends_on_its_batch():
    stage = flowx.array_stage("centre", version="1.0.0", gives={"x": float}, deterministic=True)(centre)
    with pytest.raises(AssertionError, match="`centre` is declared to be deterministic"):
        finished(sending(stage), clicks(0, 1, 2))


@capability()
class Collect:
    def __init__(self):
        self.sizes = []

    def init(self) -> list[int]:
        return []

    def add(self, numbers: list[int], batch: Batch[Click]) -> list[int]:
        self.sizes.append(len(batch))
        return numbers + [click.n for click in batch]

    def merge(self, numbers: list[int], later: list[int]) -> list[int]:
        return numbers + later


@capability()
def summed(window: Window, numbers: list[int]) -> Tally:
    assert (window.key, window.table["records"].to_pylist()) == ("/", [len(numbers)])
    return Tally(window.start, sum(numbers))


@pytest.mark.parametrize("restart_at", [1, 256, 300])
def test_a_fold_gets_the_same_batches_wherever_the_job_restarts(restart_at):
    fold, records = Collect(), clicks(*[0] * 600)
    harness = Harness(declare(lambda flow: flow.fold(fold).step(summed), key="page"))
    harness.push(*records[:restart_at])
    harness.run()
    harness.push(*records[restart_at:])
    harness.end_input()
    harness.run()
    assert harness.outputs(summed) == [Tally(at(0), sum(range(601)))]
    assert fold.sizes == [256, 256, 88]


def test_sessions_that_meet_merge_their_folds():
    flow = declare(lambda flow: flow.fold(Collect()).step(summed), key="page", window="session:10s", lateness="1m")
    harness = finished(flow, clicks(*[0] * 300, *[15] * 300, 8))
    assert harness.outputs(summed) == [Tally(at(0), sum(range(602)))]


def test_a_failing_fold_stops_its_subscription_with_its_traceback(caplog):
    @capability()
    class Broken(Collect):
        def add(self, numbers: list[int], batch: Batch[Click]) -> list[int]:
            return [1 // 0]

    with raises("stream.fold_failed", "ZeroDivisionError in `add`"):
        finished(declare(lambda flow: flow.fold(Broken()).step(summed), key="page"), clicks(*[0] * 300))
    assert "1 // 0" in caplog.text


def test_a_fold_that_forgets_to_return_is_told_so():
    @capability()
    class Forgetful(Collect):
        def add(self, numbers: list[int], batch: Batch[Click]) -> list[int]:
            numbers.append(len(batch))

    with raises("stream.fold_failed", "return the accumulator"):
        finished(declare(lambda flow: flow.fold(Forgetful()).step(summed), key="page"), clicks(*[0] * 300))


def test_accumulators_that_lack_a_field_are_refused():
    def run(*fields):
        counts = make_dataclass("Counts", [(name, int, 0) for name in fields])

        @capability()
        class Count:
            def init(self) -> counts:
                return counts()

            def add(self, so_far: counts, batch: Batch) -> counts:
                return so_far

            def merge(self, so_far: counts, later: counts) -> counts:
                return so_far

        flowx.Host(declare(lambda flow: flow.fold(Count())), side_output="table", until_caught_up=True).run()

    flowx.publish("clicks", clicks(0))
    run("old")
    run("old")
    with raises("stream.fold_changed"):
        run("old", "new")
