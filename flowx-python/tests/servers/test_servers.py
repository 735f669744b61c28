"""`python.rs` starts the servers, and gives their addresses in `TEST_*`."""

import ctypes
import os
import threading
from datetime import date
from decimal import Decimal
from uuid import UUID

import flowx
from flowx import Json, Sql, Window, connectors

from support import CHECKOUT, Click, Tally, at, capability, clicks, declare, python, tally

POSTGRES, REDIS, KAFKA = (os.environ[f"TEST_{name}"] for name in ("POSTGRES", "REDIS", "KAFKA"))
CONFIG = flowx.Config(postgres=POSTGRES, redis=REDIS)


def in_transaction(name, work, setup=None):
    """Runs `work(sql)` as the step of a flow of its own, and returns what it gave."""
    results = []

    @capability("transactional")
    def step(sql: Sql) -> None:
        results.append(work(sql))

    flowx.publish(name, clicks(0, 60), config=CONFIG)
    flow = declare(lambda flow: flow.step(step), name, {"on_exhausted": "Park"}, source=name)
    flowx.Host(flow, side_output="table", config=CONFIG, setup=setup, until_caught_up=True).run()
    [result] = results
    return result


def test_every_kind_of_parameter_and_its_null_comes_back():
    row = (True, 2**62, 0.1, "'; --", b"\0", at(0.000001), date(2020, 2, 29), Decimal("0.10"), UUID(int=7))
    columns = "a boolean, b bigint, c float8, d text, e bytea, f timestamptz, g date, h numeric, i uuid, j jsonb"

    def work(sql):
        rows = [(None,) * 10, (*row, Json({"a": [1]})), (None,) * 10]
        sql.execute_many("insert into kinds values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)", rows)
        return sql.query("select * from kinds")

    assert in_transaction("kinds", work, f"create table kinds ({columns})") == [
        (None,) * 10,
        (*row, {"a": [1]}),
        (None,) * 10,
    ]


def test_one_statement_takes_an_int_and_then_a_float():
    def work(sql):
        sql.execute_many("insert into means values ($1)", [(0,), (0.5,), (2,)])
        return sql.query("select * from means")

    assert in_transaction("means", work, "create table means (mean float8)") == [(0,), (0.5,), (2,)]


def test_a_held_gil_does_not_cost_the_lease():
    attempts = []

    @capability("transactional")
    def holds_the_gil(sql: Sql) -> None:
        # A call through `PyDLL` keeps the GIL, here for three lives of the lease.
        ctypes.PyDLL(None).sleep(6)
        [(is_alive,)] = sql.query(
            "select expires_at > extract(epoch from clock_timestamp()) * 1e6 from flowx.lease "
            "join flowx.subscription on id = subscription where flow = 'gil'"
        )
        attempts.append(is_alive)

    flowx.publish("gil", clicks(0, 60), config=CONFIG)
    config = flowx.Config(postgres=POSTGRES, redis=REDIS, lease_ttl="2s")
    flow = declare(lambda flow: flow.step(holds_the_gil), "gil", {"on_exhausted": "Park"}, source="gil")
    flowx.Host(flow, side_output="table", config=config, until_caught_up=True).run()
    assert attempts == [True]


def test_rows_go_from_a_table_through_kafka_to_a_step():
    seen, has_seen = [], threading.Event()

    @capability("at_least_once")
    def note(window: Window[Tally]) -> None:
        seen.extend(window)
        has_seen.set()

    outward = declare(lambda flow: flow.step(tally).send("topic"), "outward", source="table", record=Click)
    inward = declare(lambda flow: flow.step(note), "inward", source="python.tallies", record=Tally, connection="bus")
    with flowx.Host(
        outward,
        inward,
        side_output="table",
        config=CONFIG,
        setup="create table click (page text, n serial primary key, at timestamptz); insert into click select "
        "'/', n, '2026-01-01T12:00Z'::timestamptz + n * interval '1 minute' from generate_series(1, 3) n",
        connections={"bus": connectors.kafka(KAFKA)},
        sources={"table": connectors.postgres_feed("click", poll="n", every="100ms")},
        sinks={"topic": connectors.kafka_sink("python.tallies", connection="bus")},
    ).start():
        assert has_seen.wait(120)
    assert seen == [Tally(at(60), 1)]


def test_the_sample_appends_each_devices_mean(monkeypatch):
    readings = [("a", 1.0, 0), ("b", 5.0, 1), ("a", 2.0, 2), ("a", 9.0, 90)]
    records = [
        {"device_id": id, "temperature_c": celsius, "event_time": at(second)} for id, celsius, second in readings
    ]
    flowx.publish("device.telemetry", records, config=CONFIG)
    monkeypatch.setenv("FLOWX_POSTGRES_CONNECTION", POSTGRES)
    monkeypatch.setenv("FLOWX_REDIS_CONNECTION", REDIS)
    for _ in range(2):
        python(CHECKOUT / "samples/python/per_device.py", "--until-caught-up")
    query = "select device_id, window_start, readings, mean_c from device_aggregate order by 1"
    assert in_transaction("sample", lambda sql: sql.query(query)) == [("a", at(0), 2, 1.5), ("b", at(0), 1, 5.0)]
