"""Bytewax's job on FlowX, whose results also go to a table: `telemetry.py aggregates` or `telemetry.py step`."""

import sys
from dataclasses import dataclass
from datetime import datetime

import flowx
import pyarrow.compute as pc
from flowx import Flow, Window, capability, connectors, flow, stream_trigger


@dataclass
class Reading:
    device_id: str
    temperature_c: float
    event_time: datetime


@dataclass
class Stats:
    window_start: datetime
    readings: int
    devices: int
    mean_c: float
    min_c: float
    max_c: float


@capability("telemetry.summarise", version="1.0.0", effects="none")
def summarise(minute: Window[Reading]) -> Stats:
    celsius = minute.table["temperature_c"]
    devices = pc.count_distinct(minute.table["device_id"]).as_py()
    least, most = pc.min_max(celsius).as_py().values()
    return Stats(minute.start, len(minute), devices, pc.mean(celsius).as_py(), least, most)


@flow("telemetry", version="1.0.0")
@stream_trigger("device.telemetry", record=Reading, window="tumbling:1m", lateness="10s", parallelism=8)
def telemetry(flow: Flow) -> Flow:
    if sys.argv[1] == "step":
        return flow.step(summarise).send("stats")
    stats = flow.aggregate(
        readings="count(*)",
        devices="approx_distinct(device_id)",
        mean_c="avg(temperature_c)",
        min_c="min(temperature_c)",
        max_c="max(temperature_c)",
    )
    return stats.send("stats")


sinks = {"stats": connectors.postgres_sink("telemetry_aggregate", create=True)}
flowx.Host(telemetry, side_output="table", sinks=sinks, until_caught_up=True).run()
