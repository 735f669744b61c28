import json
import random
import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID, uuid4

import flowx
import pytest
from flowx import Window, col, connectors
from flowx.testkit import Harness, assert_manifest
from flowx.triggers import TriggerKeys

from support import CHECKOUT, Click, Tally, at, capability, clicks, declare, finished, python, raises, tally


def counting(flow):
    return flow.step(tally)


def test_a_trigger_takes_every_key_of_the_other_languages():
    assert set(flowx._native.trigger_keys()) <= set(TriggerKeys.__annotations__)


@pytest.mark.parametrize(
    ("keys", "code", "text"),
    [
        ({"latenes": "1s"}, "FLOWX1001", "did you mean `lateness`"),
        ({"lease_ttl": "1s"}, "FLOWX1001", "tuning"),
        ({"record": None}, "FLOWX1003", "`record`"),
        ({"lateness": "soon"}, "FLOWX1049", "soon"),
        ({"lateness": 10.5}, "FLOWX1049", "lateness"),
        ({"lateness": object()}, "FLOWX1049", "lateness"),
        ({"start": datetime(2026, 1, 1)}, "FLOWX1004", "no zone"),
        ({"window": "tumbling:"}, "FLOWX1042", ""),
        ({"window": None}, "FLOWX1042", "take a `Batch`"),
        ({"parallelism": 0}, "FLOWX1049", ""),
        ({"key": "pgae"}, "FLOWX1062", "`page`"),
        ({"record": int}, "FLOWX1016", "dataclass"),
        ({"record": Tally}, "FLOWX1035", "`page text`"),
        ({"stages": [len]}, "FLOWX1010", ""),
        ({"stages": [tally]}, "FLOWX1012", "Batch[Record]"),
    ],
)
def test_a_mistake_in_a_trigger_has_the_code_of_rust(keys, code, text):
    with raises(code, text):
        declare(counting, **keys)


@pytest.mark.parametrize(
    ("id", "keys", "code"),
    [
        ("Not An Id", {"version": "1.0.0"}, "FLOWX1005"),
        ("fine", {"version": "1"}, "FLOWX1006"),
        ("fine", {}, "FLOWX1003"),
        ("fine", {"version": "1.0.0", "onwer": "a"}, "FLOWX1001"),
    ],
)
def test_a_mistake_in_an_identity_does_too(id, keys, code):
    with raises(code):
        flowx.flow(id, **keys)
    with raises(code):
        flowx.capability(id, effects="none", **keys)


def test_a_capability_has_the_shape_that_its_effects_say():
    with raises("FLOWX1004", "at_least_once"):
        flowx.capability("a", version="1.0.0", effects="some")
    with raises("FLOWX1012", "annotation"):
        capability()(rename(lambda window: 1))

    def writes(sql: flowx.Sql) -> None: ...
    async def awaits(sql: flowx.Sql) -> None: ...

    with raises("FLOWX1012", "transactional"):
        capability()(writes)
    with raises("FLOWX1012", "AsyncSql"):
        capability("transactional")(awaits)


def rename(function):
    function.__name__ = "nameless"
    return function


def test_code_without_effects_may_not_read_the_clock_or_randomness():
    def stamps() -> datetime:
        return datetime.now()

    def draws() -> list[float]:
        return [random.random() for _ in range(2)]

    def names() -> UUID:
        return uuid4()

    for function in (stamps, draws, names):
        with raises("FLOWX1007"):
            capability()(function)
        capability(allow_impure="it is a test")(function)
        capability("idempotent")(function)
    with raises("FLOWX1011", "time.time"):
        declare(lambda flow: flow.filter(col("n") > time.time()).send("rows"))


def test_a_mistake_in_a_body_is_raised_at_once():
    @capability("at_least_once")
    def notify(tally: Tally) -> None: ...

    @capability()
    def opaque(window: Window) -> random.Random: ...

    bodies = {
        "FLOWX1030": lambda flow: flow.step(notify),
        "FLOWX1031": lambda flow: flow.step(tally).step(notify, retry=flowx.Retry()),
        "FLOWX1035": lambda flow: flow.step(tally).step(notify, fallback=tally),
        "FLOWX1010": lambda flow: flow.step(len),
        "FLOWX1016": lambda flow: flow.step(opaque),
        "FLOWX1040": lambda flow: None,
        "FLOWX1042": lambda flow: flow.step(tally).filter("n > 1"),
        "FLOWX1063": lambda flow: flow.filter(1 < col("n") < 5).send("rows"),
        "FLOWX1064": lambda flow: flow.compute(x="random()").send("rows"),
        "FLOWX1004": lambda flow: flow.step(tally, timeout="soon"),
    }
    for code, body in bodies.items():
        with raises(code):
            declare(body)


def test_the_decorators_go_in_either_order_and_both_are_needed():
    trigger = flowx.stream_trigger("clicks", record=Click, window="tumbling:1m", lateness=timedelta(seconds=5))
    flow = flowx.flow("test", version="1.0.0")
    assert finished(trigger(flow(counting)), clicks(0, 1)).outputs(tally) == [Tally(at(0), 3)]
    with raises("FLOWX1041"):
        Harness(trigger(counting))
    with raises("FLOWX1040"):
        Harness(flow(counting))


def test_a_time_may_be_a_start():
    flow = declare(counting, start=at(60), until=at(120))
    harness = Harness(flow)
    for click in clicks(0, 61, 130):
        harness.push(click, arrival=click.at)
    harness.run()
    assert harness.outputs(tally) == [Tally(at(60), 2)]


def test_a_record_that_would_be_read_wrongly_is_refused():
    @dataclass
    class Timeless:
        n: int

    @dataclass
    class Vague:
        at: datetime
        price: Decimal

    @dataclass
    class Torn:
        at: datetime
        n: int | None = 5

    @dataclass
    class Unsteady:
        at: datetime
        id: UUID = field(default_factory=uuid4)

    for record, code in [(Timeless, "FLOWX1020"), (Vague, "FLOWX1016"), (Torn, "FLOWX1016"), (Unsteady, "FLOWX1007")]:
        with raises(code):
            declare(lambda flow: flow.send("rows"), record=record)


def test_a_host_names_what_it_lacks_or_does_not_use():
    sending = declare(lambda flow: flow.send("rows"))
    printing = {"rows": connectors.print_sink()}
    for options, text in [
        ({"sinks": printing}, "side output"),
        ({"side_output": "table"}, "`rows`"),
        ({"side_output": "table", "sinks": printing, "sources": {"klicks": connectors.file_feed("a")}}, "`klicks`"),
        ({"side_output": "table", "sinks": {"rows": print}}, "`ReadySink`"),
    ]:
        with raises("host.cannot_start", text):
            flowx.Host(sending, **options)
    with raises("FLOWX1065", "AtLeastOnce"):
        flowx.Host(sending, side_output="table", sinks={"rows": connectors.webhook_sink("http://127.0.0.1:1/")}).start()


def test_built_flows_are_those_of_a_project_file():
    Path("clicks.csv").write_text("page,n,at\n/,1,2026-01-01T12:00:00Z\nit's,2,2026-01-01T12:00:01Z\n")
    flow = declare(lambda flow: flow.filter(col("page") != "it's").aggregate(half=(col("n") / 2).sum()).send("rows"))
    options = {"side_output": "table", "sinks": {"rows": connectors.json_lines_sink("out")}}
    host = flowx.Host(flow, sources={"clicks": connectors.file_feed("clicks.csv")}, **options)
    Path("project.json").write_text(host.project_file())

    assert json.loads(python("-m", "flowx", "run", "project.json", "--batch", "--print"))["half"] == 0.5
    loaded = flowx.Host(flowx.Project.load("project.json"))
    assert loaded.manifest() == host.manifest()
    assert loaded.run() == flowx.Completed("InputEnded")
    [file] = Path("out").glob("*.jsonl")
    assert json.loads(file.read_text())["half"] == 0.5
    with raises("host.cannot_start", "`clicks` twice"):
        again = declare(lambda flow: flow.emit("again"), id="again")
        sources = {"clicks": connectors.file_feed("other.csv")}
        flowx.Host(flowx.Project.load("project.json"), again, side_output="table", sources=sources).start()


def test_a_project_file_holds_neither_code_nor_secrets():
    with raises("host.cannot_start", "needs Python"):
        flowx.Host(declare(counting), side_output="table").project_file()
    flow = declare(lambda flow: flow.send("rows", delivery="AtLeastOnce"))
    sink = connectors.webhook_sink("http://127.0.0.1:1/", bearer="hunter2")
    with raises("FLOWX1061") as caught:
        flowx.Host(flow, side_output="table", sinks={"rows": sink}).project_file()
    assert "hunter2" not in f"{caught.value} {sink!r} {flowx.Config(postgres='hunter2')!r}"


def test_a_loaded_project_lists_its_mistakes_with_their_places():
    Path("bad.toml").write_text("format = 1\nflows.a.bogus = 1\n")
    with raises("FLOWX1003", "bad.toml:2:") as caught:
        flowx.Project.load("bad.toml")
    assert "FLOWX1001" in dict(caught.value.mistakes)


def test_every_connector_of_a_project_has_its_function():
    schema = json.loads((CHECKOUT / "docs/project.schema.json").read_text())["properties"]
    sinks = schema["flows"]["additionalProperties"]["properties"]["sinks"]
    for listed, suffix in [(schema["feeds"], "_feed"), (sinks, "_sink"), (schema["connections"], "")]:
        for kind in listed["additionalProperties"]["anyOf"]:
            name = kind["required"][0]
            assert name == "provided_by" or callable(getattr(connectors, name + suffix))


def test_a_stale_manifest_fails_with_its_diff(monkeypatch):
    host = flowx.Host(declare(lambda flow: flow.step(tally, retry=flowx.Retry())), side_output="table")
    with pytest.raises(AssertionError, match="stale"):
        assert_manifest(host, "manifest.json")
    monkeypatch.setenv("FLOWX_UPDATE_MANIFEST", "1")
    assert_manifest(host, "manifest.json")
    assert "tally" in python("-m", "flowx", "graph", "manifest.json")
