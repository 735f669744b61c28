"""What a step gives is what later steps and sinks get, or else an error."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, NewType, Protocol

import flowx
import numpy as np
import pyarrow as pa
import pydantic
import pytest
from flowx import Batch, Provided, Static

from support import Click, Tally, at, capability, clicks, declare, finished, raises


@dataclass
class Good:
    text: str


@dataclass
class Bad:
    text: str


class Better(Good): ...


@dataclass
class Hidden:
    n: int = field(default=0, init=False)

    def counted(self):
        self.n += 1
        return self


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Scaled(pydantic.BaseModel):
    at: datetime
    n: Annotated[int, pydantic.AfterValidator(lambda n: n * 100)]


def giving(annotation, value):
    @capability()
    def give() -> annotation:
        return value

    return give


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Counter, Counter([7])),
        (dict[str, Any], {"private": at(0)}),
        (dict[str, Annotated[int, pydantic.Field(gt=5)]], {"private": 1}),
        (Good | Bad, Bad("private")),
        (Good, Better("private")),
        (Hidden, Hidden().counted()),
        (Login, Login(password="private")),
        (Scaled, Scaled(at=at(0), n=1)),
        (int, "5"),
    ],
)
def test_an_output_that_would_change_in_the_journal_parks_its_window(annotation, value, caplog):
    give = giving(annotation, value)
    with pytest.raises(AssertionError, match="a window is parked.*read back") as caught:
        finished(declare(lambda flow: flow.step(give)), clicks(0))
    assert "private" not in f"{caught.value}{caplog.text}"


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Counter[int], Counter([7])),
        (Tally, Tally(at(0), np.int64(3))),
        (tuple[bool, float], (np.True_, np.float32(0.1))),
        (dict[str, float], {"a": 1}),
    ],
)
def test_an_exact_annotation_and_numpys_scalars_do(annotation, value):
    give = giving(annotation, value)
    assert finished(declare(lambda flow: flow.step(give)), clicks(0)).outputs(give) == [value]


def test_a_stage_cannot_have_a_validator_run_twice():
    @capability()
    def same(batch: Batch[Scaled]) -> list[Scaled]:
        return batch.records

    harness = finished(declare(lambda flow: flow.send("rows"), record=Scaled, stages=[same]), clicks(0), True)
    assert "validator" in harness.rejected()[0].detail


@dataclass
class Twice:
    n: int
    double: int = field(init=False)

    def __post_init__(self):
        self.double = 2 * self.n


class Computed(pydantic.BaseModel):
    n: int

    @pydantic.computed_field
    @property
    def double(self) -> int:
        return 2 * self.n


@pytest.mark.parametrize("record", [Twice, Computed])
def test_a_derived_field_is_sent(record):
    give = giving(list[record], [record(n=2)])
    assert finished(declare(lambda flow: flow.step(give).send("rows")), clicks(0)).sent("rows") == [
        {"n": 2, "double": 4}
    ]


Low, High = NewType("Low", int), NewType("High", int)


def test_each_parameter_gets_the_output_of_its_own_type():
    @capability()
    def low() -> Low:
        return 1

    @capability()
    def high() -> High:
        return 9

    @capability()
    def rows(window: flowx.Window) -> Annotated[pa.Table, Click]:
        return window.table

    @capability()
    def texts() -> Annotated[pa.Table, Good]:
        return {"text": ["a"]}

    @capability()
    def takes(least: Low, most: High, table: Annotated[pa.Table, Click]) -> str:
        return f"{least} {most} {table.column_names[0]}"

    flow = declare(lambda flow: flow.step(low).step(high).step(rows).step(texts).step(takes))
    assert finished(flow, clicks(0)).outputs(takes) == ["1 9 page"]


def test_a_parameter_that_would_get_something_unexpected_is_refused():
    @capability()
    def both(least: int, most: int) -> None: ...

    def limited(limit: int = 3) -> None: ...
    def prices(table: Annotated[dict, Static("prices")]) -> None: ...

    with raises("FLOWX1030", "the same output"):
        declare(lambda flow: flow.step(giving(int, 1)).step(both))
    for function in (limited, prices):
        with raises("FLOWX1012"):
            capability()(function)


def test_a_provided_object_may_fit_a_protocol():
    class Appends(Protocol):
        def append(self, item: int, /) -> None: ...

    @capability("idempotent")
    def note(notes: Provided[Appends]) -> None:
        notes.append(1)

    notes = []
    finished(declare(lambda flow: flow.step(note)), clicks(0), provide=[{}, notes])
    assert notes == [1]
