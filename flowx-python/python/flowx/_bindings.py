"""What one job gives to the code of its flows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ._home import Home
from ._json import name_of
from ._statics import Latched
from .capabilities import Parameter
from .errors import DeclarationError, FlowXError


@dataclass(repr=False)
class Bindings:
    home: Home = field(default_factory=Home)
    statics: dict[str, Latched] = field(default_factory=dict)
    provided: Sequence[object] = ()
    #: False while a flow is only checked, and nothing has been given yet.
    is_complete: bool = False
    #: The functions that a test runs in place of steps, by id.
    replacements: dict[str, Callable[..., Any]] = field(default_factory=dict)
    #: A test's record of each step's outputs, by its id and then its idempotency key.
    outputs: dict[str, dict[str, bytes]] | None = None
    #: Whether to try each deterministic stage under other divisions of its batch, and what that has shown.
    checks_stages: bool = False
    findings: list[str] = field(default_factory=list)
    #: The exception with which a step last failed, if a test or a batch wants that as its own error's cause.
    causes: list[BaseException] | None = None

    def value_of(self, owner: str, parameter: Parameter) -> object:
        """A static input, or a provided object."""
        if not self.is_complete:
            return None
        what = name_of(parameter.annotation)
        if parameter.kind == "static":
            value = self.statics[parameter.static].value
            if not isinstance(value, parameter.annotation):
                given = type(value).__name__
                raise DeclarationError(
                    "FLOWX1066", f"`{owner}` takes the static input `{parameter.static}` as `{what}`, not `{given}`"
                )
            return value
        for each in self.provided:
            if _is_a(each, parameter.annotation):
                return each
        raise FlowXError("host.cannot_start", f"`{owner}` takes a `{what}`; give the host one, in `provide`")


def _is_a(value: object, wanted: type) -> bool:
    if Protocol not in wanted.__bases__:
        return isinstance(value, wanted)
    members = {*dir(wanted), *wanted.__annotations__}
    return all(hasattr(value, name) for name in members if not name.startswith("_"))
