"""The middle of a chain whose ends are in Rust. `python.rs` runs it."""

from dataclasses import dataclass
from datetime import datetime

import flowx


@dataclass
class Total:
    at: datetime
    cents: int


@flowx.capability("sales.add-minutes", version="1.0.0", effects="none")
def add_minutes(minutes: flowx.Window[Total]) -> Total:
    return Total(minutes.start, sum(minute.cents for minute in minutes))


@flowx.flow("sales.per-hour", version="1.0.0")
@flowx.stream_trigger("sales.minute", record=Total, window="tumbling:1h", parallelism=8)
def per_hour(flow):
    return flow.step(add_minutes).emit("sales.hour")


flowx.Host(per_hour, side_output="table").run()
