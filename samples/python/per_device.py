"""The mean temperature of each device in each minute, from a stream to a table in the journal's database.

Set FLOWX_REDIS_CONNECTION and FLOWX_POSTGRES_CONNECTION, and then: python per_device.py
"""

import argparse
import logging
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import flowx
import pyarrow as pa
from flowx import Flow, Window, capability, connectors, flow, stream_trigger


@dataclass
class Reading:
    device_id: str
    temperature_c: float
    event_time: datetime


@dataclass
class DeviceAggregate:
    device_id: str
    window_start: datetime
    readings: int
    mean_c: float


@capability("per-device.summarise", version="1.0.0", effects="none")
def summarise(minute: Window[Reading]) -> Annotated[pa.Table, DeviceAggregate]:
    # On one thread the rows have one order, and each mean has the same last bit, whenever this runs.
    by_device = minute.table.group_by("device_id", use_threads=False)
    devices = by_device.aggregate([("temperature_c", "count"), ("temperature_c", "mean")])
    return pa.table(
        {
            "device_id": devices["device_id"],
            "window_start": pa.repeat(minute.start, devices.num_rows),
            "readings": devices["temperature_c_count"],
            "mean_c": devices["temperature_c_mean"],
        }
    )


@flow("per-device", version="1.0.0")
@stream_trigger("device.telemetry", record=Reading, window="tumbling:1m", lateness="10s", parallelism=8)
def per_device(flow: Flow) -> Flow:
    return flow.step(summarise).send("aggregates")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--until-caught-up", action="store_true", help="end once the stream is read to its tail")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    host = flowx.Host(
        per_device,
        side_output="table",
        sinks={"aggregates": connectors.postgres_sink("device_aggregate", create=True)},
        until_caught_up=arguments.until_caught_up,
    )
    host.run()


if __name__ == "__main__":
    main()
