"""What the engine and the log are told of an exception in a user's code."""

import asyncio
import concurrent.futures
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ._specs import Failure
from .errors import FlowXError, RecordsLost, RetryableError, RowRefused, TerminalError

log = logging.getLogger("flowx")


class Failed(Exception):
    """A failure that has been logged, on its way to the engine."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def place_of(error: BaseException) -> str:
    """An exception's type and where it was raised. Its message may quote a record, so it is left out."""
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return type(error).__name__
    last = frames[-1]
    return f"{type(error).__name__} in `{last.name}` at {Path(last.filename).name}:{last.lineno}"


def failure_of(error: BaseException) -> Failure:
    match error:
        case TerminalError():
            return Failure("terminal", str(error))
        case RowRefused():
            return Failure("refused", str(error))
        case RecordsLost():
            return Failure("lost", str(error))
        case RetryableError() | FlowXError():
            return Failure("retryable", str(error))
        case asyncio.CancelledError() | concurrent.futures.CancelledError():
            return Failure("retryable", "it was cancelled")
        case _:
            return Failure("retryable", f"{place_of(error)}; the log has its traceback")


@contextmanager
def reported(subject: str) -> Iterator[None]:
    """Logs an exception with its traceback, and classes it for the engine."""
    try:
        yield
    except (Failed, asyncio.CancelledError, GeneratorExit):
        raise
    except BaseException as error:
        # A refusal may quote its row, and the host reports it.
        if not isinstance(error, RowRefused):
            log.warning("%s failed", subject, exc_info=True)
        raise Failed(failure_of(error)) from error
