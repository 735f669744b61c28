import enum
import json
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import flowx
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest
from flowx import Column, Window

from support import Click, at, capability, clicks, declare, finished


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Place:
    city: str
    since: date


@dataclass
class Order:
    at: Annotated[datetime, Column(unit="ms")]
    id: UUID
    price: Annotated[Decimal, Column(places=2)]
    size: Size
    place: Place
    country: Annotated[str, Column(source=("buyer", "country"))]
    kind: Literal["new", "old"] = "new"
    quantity: int = 1
    tags: list[str] = field(default_factory=list)
    note: str | None = None


RAW = {
    "at": 1767268800000,
    "id": str(UUID(int=7)),
    "price": "12345678901234567.89",
    "size": "large",
    "place": {"city": "Bonn", "since": "2020-02-29"},
    "buyer": {"country": "DE"},
}
ORDER = Order(at(0), UUID(int=7), Decimal("12345678901234567.89"), Size.LARGE, Place("Bonn", date(2020, 2, 29)), "DE")


@capability()
def orders(window: Window[Order]) -> list[Order]:
    return window.records


def test_every_kind_of_field_arrives_is_journaled_and_is_sent_whole():
    full = Order(**vars(ORDER) | {"kind": "old", "quantity": 3, "tags": ["a\nb"], "note": "ü"})
    harness = finished(declare(lambda flow: flow.step(orders).send("rows"), record=Order), [RAW, full])
    assert harness.outputs(orders) == [[ORDER, full]]
    assert harness.sent("rows", Order) == [ORDER, full]
    assert harness.sent("rows")[1]["tags"] == ["a\nb"]


def test_a_record_that_its_class_refuses_is_diverted_alone():
    bad = [RAW | {"size": "huge"}, RAW | {"tags": [1]}, RAW | {"price": "0.001"}]
    harness = finished(declare(lambda flow: flow.step(orders), record=Order), [RAW, *bad, RAW], allow_failures=True)
    assert harness.outputs(orders) == [[ORDER, ORDER]]
    assert [json.loads(each.raw) for each in harness.rejected()] == bad
    assert "`size`" in harness.rejected()[0].detail


class Payment(pydantic.BaseModel):
    at: pydantic.AwareDatetime
    cents: int = pydantic.Field(gt=0, alias="amountCents")
    fee: Decimal = pydantic.Field(decimal_places=2, default=Decimal("0.30"))

    @pydantic.field_validator("cents")
    @classmethod
    def doubled(cls, cents):
        return cents * 2


def test_a_model_has_its_aliases_limits_and_validators_applied_once():
    @capability()
    def cents(window: Window[Payment]) -> list[tuple[int, Decimal]]:
        return [(payment.cents, payment.fee) for payment in window]

    rows = [{"at": at(0), "amountCents": 5}, {"at": at(1), "amountCents": -5}]
    harness = finished(declare(lambda flow: flow.step(cents), record=Payment), rows, allow_failures=True)
    assert harness.outputs(cents) == [[(10, Decimal("0.30"))]]
    assert len(harness.rejected()) == 1


def test_a_plain_record_of_each_kind_needs_no_python():
    class Model(pydantic.BaseModel):
        page: str
        n: int
        at: datetime

    schema = pa.schema([("page", pa.string()), ("n", pa.int32()), ("at", pa.timestamp("ms", "UTC"))])
    for record in (Click, Model, schema):
        flow = declare(lambda flow: flow.aggregate(total="sum(n)").emit("totals"), record=record)
        flowx.Host(flow, side_output="table").project_file()
        assert [each["total"] for each in finished(flow, clicks(0, 1)).emitted("totals")] == [3]


def test_polars_and_pandas_share_the_memory_of_a_window():
    @capability()
    def addresses(window: Window) -> list[int]:
        own = window.table["n"].chunk(0).buffers()[1].address
        of_polars = pl.DataFrame(window)["n"].to_numpy(allow_copy=False)
        of_pandas = window.table.to_pandas(types_mapper=pd.ArrowDtype)["n"].array.__arrow_array__()
        return [own, of_polars.ctypes.data, of_pandas.chunk(0).buffers()[1].address]

    [found] = finished(declare(lambda flow: flow.step(addresses)), clicks(0, 1, 2)).outputs(addresses)
    assert len(set(found)) == 1


def test_a_decoder_reads_another_format_and_diverts_what_it_cannot():
    def decode(payload):
        page, n, second = payload.decode().split("|")
        return Click(page, int(n), at(int(second)))

    flow = declare(lambda flow: flow.aggregate(total="sum(n)").send("rows"), decoder=decode)
    harness = finished(flow, [b"/|1|0", b"junk", b"/|2|1"], allow_failures=True)
    assert [row["total"] for row in harness.sent("rows")] == [3]
    assert [(each.reason, each.raw) for each in harness.rejected()] == [("malformed", b"junk")]


def test_a_test_fails_on_records_that_it_did_not_expect_to_be_malformed():
    with pytest.raises(AssertionError, match="malformed"):
        finished(declare(lambda flow: flow.send("rows")), [{"page": "/"}])


@dataclass
class Figure:
    at: datetime
    whole: int
    real: float
    exact: Annotated[Decimal, Column(places=2)]


@pytest.mark.parametrize(
    "change", [{"at": datetime(2026, 1, 1)}, {"whole": 77.5}, {"real": float("nan")}, {"exact": Decimal("77.125")}]
)
@pytest.mark.parametrize("as_table", [False, True])
def test_a_row_that_would_change_on_its_way_out_parks_its_window(change, as_table):
    row = {"at": at(0), "whole": 1, "real": 1.0, "exact": Decimal(1)} | change

    @capability()
    def objects() -> Figure:
        return Figure(**row)

    @capability()
    def table() -> Annotated[pa.Table, Figure]:
        return pa.Table.from_pylist([row])

    harness = finished(declare(lambda flow: flow.step(table if as_table else objects).send("rows")), clicks(0), True)
    [parked] = harness.parked()
    assert harness.sent("rows") == []
    assert "77" not in parked.error
