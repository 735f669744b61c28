import asyncio
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated

import flowx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from flowx import Column, col, count, lit, run_batch

from support import Tally, at, capability, clicks, declare, raises, tally

TOTALS = declare(lambda flow: flow.aggregate(clicks=count(), total=col("n").sum()).send("rows"), key="page")
TABLE = pa.Table.from_pylist([vars(click) for click in clicks(0, 1, 60)])


@pytest.mark.parametrize("table", [TABLE, pl.DataFrame(TABLE), TABLE.to_pandas(), clicks(0, 1, 60), {"clicks": TABLE}])
def test_any_table_gives_the_same_typed_rows(table):
    result = run_batch(TOTALS, table)
    assert result.select(["window_start", "clicks", "total"]).to_pylist() == [
        {"window_start": at(0), "clicks": 2, "total": 3},
        {"window_start": at(60), "clicks": 1, "total": 3},
    ]
    assert run_batch(TOTALS, TABLE.slice(0, 0)).schema == result.schema


def test_it_works_in_a_running_loop_and_through_a_chain():
    @capability()
    async def doubled(tally: Tally) -> Tally:
        return Tally(tally.window_start, tally.total * 2)

    minutes = declare(lambda flow: flow.step(tally).step(doubled).emit("tallies"), partitions=4)
    hours = declare(
        lambda flow: flow.aggregate(total="sum(total)").emit("hours"),
        "hours",
        source="tallies",
        record=Tally,
        window="tumbling:1h",
    )

    async def notebook():
        return run_batch([minutes, hours], TABLE)

    assert asyncio.run(notebook())["total"].to_pylist() == [12]
    assert run_batch(declare(lambda flow: flow.step(tally)), TABLE)["total"].to_pylist() == [3, 3]


def test_a_result_is_whole_or_an_error():
    with raises("flow.invalid_input", "1 late); sort the table"):
        run_batch(TOTALS, clicks(60, 0))
    rejected = []
    assert run_batch(TOTALS, clicks(60, 0), rejected=rejected).num_rows == len(rejected) == 1

    @capability()
    def refuses() -> Tally:
        raise flowx.TerminalError("never")

    with raises("flow.failed", "never"):
        run_batch(declare(lambda flow: flow.step(refuses)), TABLE)
    with raises("host.cannot_start", "`clicks`"):
        run_batch(TOTALS, {"klicks": TABLE})


@dataclass
class Sale:
    at: datetime
    day: date
    price: Annotated[Decimal, Column(digits=20, places=2)]
    note: str | None


def test_expressions_mean_what_they_do_in_python():
    tricky = "'; --\\"
    columns = {
        "half": lit(1) / 2,
        "cost": -(col("price") * 3 - Decimal("0.01")),
        "small": lit(1e-7) * 10 < 0.001,
        "is_noted": col("note") != None,  # noqa: E711
        "is_tricky": col("note").is_in([tricky]),
        "is_new": (col("at") >= at(0)) & ~(col("day") < date(2026, 1, 1)),
        "upper": flowx.call("upper", "a"),
    }
    flow = declare(lambda flow: flow.compute(**columns).send("rows", columns=[*columns, "day"]), record=Sale)
    sales = pd.DataFrame([Sale(at(0), date(2026, 1, 1), Decimal("12345678901234567.89"), tricky)])
    [row] = run_batch(flow, sales).to_pylist()
    assert list(row.values()) == [0.5, Decimal("-37037036703703703.66"), True, True, True, True, "A", date(2026, 1, 1)]


def test_a_float_stays_a_float():
    scaled = declare(
        lambda flow: flow.compute(x=col("n") * 1e-50)
        .aggregate(least=col("x").min(), median=flowx.call("approx_quantile", col("n"), 0.5))
        .send("rows")
    )
    assert run_batch(scaled, clicks(0))["least"].to_pylist() == [1e-50]


def test_a_table_may_have_spare_columns_gaps_and_the_form_of_a_result():
    @dataclass
    class Visit:
        at: datetime
        n: int | None
        tags: list[str]
        user: Annotated[str | None, Column(source=("who", "id"))]

    copy = declare(lambda flow: flow.send("rows"), record=Visit, window=None)
    columns = {
        "at": [at(0), at(1)],
        "n": [1, None],
        "tags": [["a"], []],
        "who": [{"id": "x"}] * 2,
        "spare": [b"\xff"] * 2,
    }
    result = run_batch(copy, pd.DataFrame(columns))
    assert result.drop_columns("at").to_pydict() == {"n": [1, None], "tags": ['["a"]', "[]"], "user": ["x", "x"]}
    assert run_batch(copy, result) == run_batch(copy, columns) == result
    with pytest.raises(flowx.DataError):
        flowx.publish("clicks", {"page": "/"})
