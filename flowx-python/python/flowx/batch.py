"""Runs flows over tables in memory, on the engine that runs streams, so that the two cannot differ."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from ._assembly import Assembly, Wiring
from ._bindings import Bindings
from ._payloads import records_of
from ._specs import Fields
from .definitions import FlowDefinition, definition_of
from .errors import BatchError, FlowXError
from .flows import Flow, Output
from .host import check_names
from .records import arrow_type, record_type
from .testkit import Harness, Rejected
from .triggers import Input, Trigger

_RESULT = "batch_result"
# These say where and when a stream is read, which a table in memory has no use for.
_OF_STREAMS = ("partitions", "start", "until", "idle", "decoder", "payload")


class _BatchHarness(Harness):
    def _new_bindings(self) -> Bindings:
        return Bindings(causes=[])


def run_batch(
    flows: FlowDefinition | Sequence[FlowDefinition],
    tables: Any,
    *,
    output: str | None = None,
    statics: Mapping[str, object] | None = None,
    provide: Sequence[object] = (),
    setup: str | None = None,
    rejected: list[Rejected] | None = None,
) -> pa.Table:
    """Runs a flow over a table, closes every window, and returns the flow's rows. It also works in a notebook.

    `tables` is a table of pyarrow, Polars or pandas, a list of records, or a dictionary of those by source. Rows
    arrive in their order. Several flows may feed each other; the last gives the result. That is the rows of its sink
    or event `output`, which by default is its first. No sink is written, but steps do run.

    A record that cannot be placed raises a `BatchError`, unless you give a list to take the `rejected` ones.
    """
    listed = [_for_tables(definition_of(each)) for each in (flows if isinstance(flows, Sequence) else [flows])]
    last = _with_result(listed.pop(), output)
    harness = _BatchHarness(*listed, last, statics=statics, provide=provide, setup=setup)
    inputs = [each for flow in (*listed, last) if flow.trigger for each in flow.trigger.inputs().values()]
    emitted = {emit.name for flow in (*listed, last) for emit in flow.body.emits}
    for source, rows in _by_source({each.source for each in inputs} - emitted, tables).items():
        # A table that several types of record are read from keeps all its columns.
        first, *others = [record_type(each.keys["record"]) for each in inputs if each.source == source]
        harness.push(*records_of(rows, first if all(map(first.is_like, others)) else None), source=source)
        harness.end_input(source)
    try:
        harness.run(allow_failures=True)
    except FlowXError as error:
        raise BatchError(error.code, error.message) from error.__cause__
    if parked := harness.parked():
        message = f"{len(parked)} of the windows failed for good; the first: {parked[0].error}"
        raise BatchError("flow.failed", message) from harness._cause()
    if rejected is not None:
        rejected.extend(harness.rejected())
    elif reasons := Counter(each.reason for each in harness.rejected()):
        counted = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
        advice = "sort the table by time, or " if "late" in reasons else ""
        raise BatchError(
            "flow.invalid_input", f"records were diverted ({counted}); {advice}see them with `rejected=[]`"
        )
    return _table(harness.sent(_RESULT), _result_columns(last))


def _for_tables(flow: FlowDefinition) -> FlowDefinition:
    def kept(keys: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in keys.items() if key not in _OF_STREAMS}

    trigger = flow.trigger or Trigger(None, {})
    keys = kept(trigger.keys)
    if "inputs" in keys:
        inputs = keys["inputs"].items()
        keys["inputs"] = {
            name: Input(each.source, operators=each.operators, **kept(each.keys)) for name, each in inputs
        }
    emits = tuple(
        replace(emit, options={key: value for key, value in emit.options.items() if key not in ("key", "partitions")})
        for emit in flow.body.emits
    )
    return replace(flow, trigger=Trigger(trigger.source, keys), body=replace(flow.body, emits=emits))


def _with_result(flow: FlowDefinition, name: str | None) -> FlowDefinition:
    outputs = [each for each in (*flow.body.sends, *flow.body.emits) if name in (None, each.name)]
    if name is not None and not outputs:
        raise FlowXError("host.cannot_start", f"`{flow.id}` has no sink or event `{name}`")
    chosen = outputs[0] if outputs else Flow(flow.body).send(_RESULT)._body.sends[0]
    columns = {key: value for key, value in chosen.options.items() if key == "columns"}
    result = Output(_RESULT, columns | {"delivery": "BestEffort"}, chosen.rows)
    return replace(flow, body=replace(flow.body, sends=(result,)))


def _by_source(needed: set[str], tables: Any) -> Mapping[str, Any]:
    is_of_columns = isinstance(tables, Mapping) and len(tables) > 1 and len(needed) == 1 and needed.isdisjoint(tables)
    if is_of_columns or not isinstance(tables, Mapping):
        tables = dict.fromkeys(sorted(needed)[:1], tables)
    check_names("a flow reads `{}`; give its table under that name", needed - set(tables))
    check_names("no flow takes a table for `{}`; remove it", set(tables) - needed)
    return dict(tables)


def _result_columns(flow: FlowDefinition) -> Fields:
    return Assembly([flow], Wiring(), Bindings()).project().sink_fields(_RESULT)


def _table(rows: list[dict[str, Any]], columns: Fields) -> pa.Table:
    """Times, dates and decimals are text in a row's JSON, which Arrow reads exactly."""
    arrays = {}
    for name, spelt in columns:
        cells = [row[name] for row in rows]
        if spelt.startswith("json"):
            cells = [None if cell is None else json.dumps(cell) for cell in cells]
        is_text = spelt.startswith(("time", "date", "decimal"))
        arrays[name] = pa.array(cells, pa.string() if is_text else arrow_type(spelt)).cast(arrow_type(spelt))
    return pa.table(arrays)
