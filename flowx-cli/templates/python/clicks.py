"""Counts each page's clicks by the minute in which they happened."""

from dataclasses import dataclass
from datetime import datetime

from flowx import Flow, Window, capability, flow, stream_trigger


@dataclass
class Click:
    page: str
    at: datetime


@dataclass
class Tally:
    start: datetime
    page: str
    clicks: int


@capability("clicks.count", version="1.0.0", effects="none")
def count_clicks(window: Window[Click]) -> Tally:
    return Tally(window.start, window.key, len(window))


@capability("clicks.print", version="1.0.0", effects="at_least_once")
def print_tally(tally: Tally) -> None:
    print(f"{tally.start:%Y-%m-%d %H:%M}  {tally.page!r}  clicks: {tally.clicks}")


@flow("clicks.per-minute", version="1.0.0")
@stream_trigger("clicks", record=Click, window="tumbling:1m", key="page", lateness="10s")
def clicks_per_minute(flow: Flow) -> Flow:
    return flow.step(count_clicks).step(print_tally)
