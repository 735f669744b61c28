"""The telemetry workload on Bytewax: XRANGE, JSON decode, one-minute windows, incremental fold."""

from __future__ import annotations

import json
import math
import sys
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import bytewax.operators as op
import orjson
import redis
from bytewax.dataflow import Dataflow
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.operators.windowing import EventClock, TumblingWindower, fold_window
from bytewax.testing import TestingSink, run_main

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
Reading = dict[str, Any]


class Pages(StatelessSourcePartition):
    def __init__(self, port: int) -> None:
        self.client = redis.Redis("127.0.0.1", port)
        self.start = b"-"

    def next_batch(self) -> list[tuple[str, Reading]]:
        page: Any = self.client.xrange("device.telemetry", self.start, "+", 1024)
        if not page:
            raise StopIteration
        self.start = b"(" + page[-1][0]
        return [("all", orjson.loads(fields[b"payload"])) for _, fields in page]


class Telemetry(DynamicSource):
    def __init__(self, port: int) -> None:
        self.port = port

    def build(self, *_: object) -> Pages:
        return Pages(self.port)


@dataclass(slots=True)
class Stats:
    count: int = 0
    total: float = 0.0
    least: float = math.inf
    most: float = -math.inf
    devices: set[str] = field(default_factory=set)


def add(stats: Stats, reading: Reading) -> Stats:
    celsius = reading["temperature_c"]
    stats.count += 1
    stats.total += celsius
    stats.least = min(stats.least, celsius)
    stats.most = max(stats.most, celsius)
    stats.devices.add(reading["device_id"])
    return stats


def main(port: int) -> None:
    flow = Dataflow("telemetry")
    clock = EventClock(
        lambda reading: datetime.fromisoformat(reading["event_time"]),
        timedelta(seconds=10),
        now_getter=lambda: EPOCH,
        to_system_utc=lambda _: None,
    )
    minutes = TumblingWindower(timedelta(minutes=1), EPOCH)
    readings = op.input("in", flow, Telemetry(port))
    folded = fold_window("fold", readings, clock, minutes, Stats, add, lambda first, _: first, ordered=False)
    counts: list[int] = []
    op.output("out", op.map("count", folded.down, lambda window: window[1][1].count), TestingSink(counts))

    began = time.perf_counter()
    run_main(flow)
    print(json.dumps({"records": sum(counts), "seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
