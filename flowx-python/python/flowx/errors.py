"""The errors that FlowX raises, and those that your code raises to tell it what to do."""

from collections.abc import Sequence


class FlowXError(Exception):
    """An error of FlowX. It holds no payload or secret, and `flowx explain CODE` says more of its code."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class DeclarationError(FlowXError):
    """A mistake in a flow, a capability or a project. Its code is the one that Rust gives, such as `FLOWX1001`."""

    def __init__(self, code: str, message: str, others: Sequence[tuple[str, str]] = ()) -> None:
        super().__init__(code, message)
        #: The code and the message of every mistake that was found, this one first.
        self.mistakes = [(code, message), *others]

    def __str__(self) -> str:
        return "\n".join(f"{code}: {message}" for code, message in self.mistakes)


class JobError(FlowXError):
    """A subscription has stopped."""

    def __init__(self, code: str, message: str, subscription: str = "") -> None:
        super().__init__(code, message)
        #: Its name, as `flow/name`.
        self.subscription = subscription


class JobFailed(JobError):
    """The subscription goes on from its checkpoint once the code or a setting is mended."""


class RecoveryRequired(JobError):
    """The subscription stops again at each restart, until an operator decides."""


class SqlError(FlowXError):
    """A statement has failed. It quotes the database's message, without its detail."""


class BatchError(FlowXError):
    """A batch would lack some of its result."""


class RetryableError(Exception):
    """Raise it for a failure that may pass. Other exceptions count as such too, but their text is not stored."""


class TerminalError(Exception):
    """Raise it for a failure that trying again cannot mend. Its text is stored, so keep payloads out of it."""


class DataError(TerminalError):
    """A value does not fit its declared type. The message names the field, and never quotes the value."""


class RowRefused(Exception):
    """A sink raises it if some row of an epoch will never be taken. FlowX finds that row, and sets it aside."""


class RecordsLost(Exception):
    """A source raises it if what followed a cursor is gone, or its stream is no longer the same one."""
