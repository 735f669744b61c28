"""Records and helpers that several tests use."""

import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import flowx
import pytest
from flowx.testkit import Harness

CHECKOUT = Path(__file__).parents[2]
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


@dataclass
class Click:
    page: str
    n: int
    at: datetime


@dataclass
class Tally:
    window_start: datetime
    total: int


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def clicks(*seconds):
    return [Click("/", number, at(second)) for number, second in enumerate(seconds, 1)]


def declare(body, id="test", flow_keys=None, source="clicks", **keys):
    """A flow on `clicks`, by the minute. A key that is `None` is left out."""
    keys = {"record": Click, "window": "tumbling:1m"} | keys
    trigger = flowx.stream_trigger(source, **{key: value for key, value in keys.items() if value is not None})
    return flowx.flow(id, version="1.0.0", **flow_keys or {})(trigger(body))


def capability(effects="none", **keys):
    def decorate(target):
        id = target.__name__.lower().replace("_", "-")
        return flowx.capability(id, version="1.0.0", effects=effects, **keys)(target)

    return decorate


@capability()
def tally(window: flowx.Window[Click]) -> Tally:
    return Tally(window.start, sum(click.n for click in window))


def finished(flow, records, allow_failures=False, **options):
    harness = Harness(flow, **options)
    harness.push(*records)
    harness.end_input()
    harness.run(allow_failures=allow_failures)
    return harness


@contextmanager
def raises(code, text=""):
    with pytest.raises(flowx.FlowXError) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    assert text in str(caught.value)


def eventually(check):
    deadline = time.monotonic() + 120
    while not (result := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return result


def python(*arguments):
    run = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout
