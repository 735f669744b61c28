"""Event-time stream processing inside your own program, on the engine that Rust flows use."""

from . import _native, connectors
from .batch import run_batch
from .capabilities import Capability, Fold, Provided, Static, array_stage, capability
from .config import Config, publish
from .context import StepContext
from .definitions import FlowDefinition, flow, stream_trigger
from .errors import (
    BatchError,
    DataError,
    DeclarationError,
    FlowXError,
    JobError,
    JobFailed,
    RecordsLost,
    RecoveryRequired,
    RetryableError,
    RowRefused,
    SqlError,
    TerminalError,
)
from .expressions import Expression, call, col, count, lit
from .flows import CircuitBreaker, Flow, Retry
from .host import Host, Project
from .job import Cancelled, Completed, Job, Outcome
from .records import Column
from .sql import AsyncSql, Json, Sql
from .triggers import Input
from .windows import Batch, OpenWindow, Window

__version__ = _native.VERSION

__all__ = [
    "AsyncSql",
    "Batch",
    "BatchError",
    "Cancelled",
    "Capability",
    "CircuitBreaker",
    "Column",
    "Completed",
    "Config",
    "DataError",
    "DeclarationError",
    "Expression",
    "Flow",
    "FlowDefinition",
    "FlowXError",
    "Fold",
    "Host",
    "Input",
    "Job",
    "JobError",
    "JobFailed",
    "Json",
    "OpenWindow",
    "Outcome",
    "Project",
    "Provided",
    "RecordsLost",
    "RecoveryRequired",
    "Retry",
    "RetryableError",
    "RowRefused",
    "Sql",
    "SqlError",
    "Static",
    "StepContext",
    "TerminalError",
    "Window",
    "array_stage",
    "call",
    "capability",
    "col",
    "connectors",
    "count",
    "flow",
    "lit",
    "publish",
    "run_batch",
    "stream_trigger",
]
