import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import flowx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from flowx import Static, connectors
from flowx._statics import latch
from flowx.testkit import Harness

from support import capability, clicks, declare, finished, raises
from test_connectors import Log

ODD_NAN = struct.unpack("<d", struct.pack("<Q", 0xFFF8_0000_0000_0123))[0]


def digests(*values):
    return len({latch("a", value).digest for value in values})


def test_the_digest_of_an_array_is_that_of_its_values():
    plain = np.array([[1.0, np.nan], [3.0, 4.0]])
    odd = np.array([[1.0, ODD_NAN], [3.0, 4.0]])
    assert plain.tobytes() != odd.tobytes()
    assert digests(plain, odd, np.asfortranarray(plain), plain.repeat(2, axis=1)[:, ::2], plain.astype(">f8")) == 1
    assert digests(plain, plain.T, plain.reshape(4), plain.astype("f4"), np.nan_to_num(plain)) == 5
    assert digests(np.float64("nan"), ODD_NAN) == digests(plain + 0j, odd + 0j) == 1


def test_the_digest_of_a_table_is_that_of_its_values():
    plain = pa.table({"name": ["a", "b", None], "x": [1.0, np.nan, None]})
    same = [
        pa.concat_tables([plain.slice(0, 1), plain.slice(1)]),
        pa.concat_tables([plain, plain]).combine_chunks().slice(3),
        pa.table({"name": plain["name"].dictionary_encode(), "x": [1.0, ODD_NAN, None]}),
        pl.DataFrame(plain),
    ]
    assert digests(plain, *same) == 1
    other = [plain.take([1, 0, 2]), plain.rename_columns(["id", "x"]), plain.set_column(1, "x", [[1.0, None, None]])]
    assert digests(plain, *other) == 4


@capability()
def total(weights: Annotated[np.ndarray, Static("weights")]) -> float:
    with pytest.raises(ValueError, match="WRITEABLE"):
        weights.flags.writeable = True
    return float(weights.sum())


def test_a_static_input_is_copied_once():
    @capability()
    def first(rows: Annotated[pa.Table, Static("rows")]) -> float:
        return rows["x"][0].as_py()

    weights = np.array([1.0, 2.0])
    statics = {"weights": weights, "rows": pa.table({"x": weights})}
    harness = Harness(declare(lambda flow: flow.step(total).step(first)), statics=statics)
    weights[:] = 100
    harness.push(*clicks(0, 60))
    harness.run()
    assert harness.outputs(total) + harness.outputs(first) == [3, 1]


def test_a_changed_one_is_refused_by_name_before_its_source_opens():
    def run(weights, **options):
        log = Log()
        flow = declare(lambda flow: flow.step(total))
        options |= {"sources": {"clicks": log}, "statics": {"weights": weights}}
        try:
            return flowx.Host(flow, side_output="table", until_caught_up=True, **options).run()
        finally:
            opened.append(len(log.readers) > 0)

    opened = []
    run([1.0])
    with raises("stream.static_input_changed", "`weights`") as caught:
        run([2.0])
    assert isinstance(caught.value, flowx.RecoveryRequired)
    run([2.0], accept={"weights": re.findall("[0-9a-f]{64}", str(caught.value))[-1]})
    assert opened == [True, False, True]


@dataclass
class Page:
    page: str
    team: str


LOOKING_UP = declare(lambda flow: flow.lookup("pages", Page, on="page").send("rows"))


def test_a_lookup_reads_a_table_from_memory_or_a_file():
    Path("pages.csv").write_text("page,team\n/,web\n")
    for pages in (pd.DataFrame({"team": ["web"], "page": ["/"]}), connectors.file_feed("pages.csv")):
        assert finished(LOOKING_UP, clicks(0), statics={"pages": pages}).sent("rows")[0]["team"] == "web"


@pytest.mark.parametrize(
    ("statics", "code", "text"),
    [
        ({}, "host.cannot_start", "`pages` is missing"),
        ({"pages": {"page": ["/"], "team": ["a"]}, "more": [1]}, "host.cannot_start", "`more`"),
        ({"pages": {"page": ["/"]}}, "FLOWX1066", "no column `team`"),
        ({"pages": {"page": ["/", "/"], "team": ["a", "b"]}}, "FLOWX1066", "the same `page`"),
        ({"pages": [1, 2]}, "FLOWX1066", "no table"),
        ({"pages": object()}, "FLOWX1066", "neither"),
    ],
)
def test_one_that_does_not_fit_is_named(statics, code, text):
    with raises(code, text):
        Harness(LOOKING_UP, statics=statics)
