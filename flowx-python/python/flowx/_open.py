"""Reads a flow's open windows."""

import json
from collections.abc import Sequence
from typing import Any

from ._codecs import codec_of
from ._json import to_json
from ._times import from_micros
from .definitions import FlowDefinition
from .windows import OpenWindow


def id_of(flow: FlowDefinition | str) -> str:
    return flow if isinstance(flow, str) else flow.id


def open_windows(flow: FlowDefinition | str, key: object, rows: Sequence[dict[str, Any]]) -> list[OpenWindow]:
    """Makes them of the engine's rows, for one key. `None` stands for every key."""
    wanted = None if key is None else json.loads(to_json(list(key) if isinstance(key, tuple) else [key], "a key"))
    windows = []
    for row in rows:
        parts = [json.loads(part) for part in row["key"]]
        if wanted is not None and parts != wanted:
            continue
        value = json.loads(row["json"])
        if row["folded"] is not None and not isinstance(flow, str):
            value = codec_of(flow.body.outputs[0]).decode(row["folded"])
        own = parts[0] if len(parts) == 1 else tuple(parts) or None
        windows.append(OpenWindow(from_micros(row["start"]), from_micros(row["end"]), own, value))
    return windows
