"""What a step knows about the instance that runs it."""

import itertools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, kw_only=True)
class StepContext:
    """A step's view of its instance. Every field has a default, for tests."""

    instance_id: uuid.UUID = uuid.UUID(int=0)
    #: Which attempt at this step this is, from 1.
    attempt: int = 1
    #: Every attempt at this step shares it, and no other step has it. Give it to a service that ignores repeats.
    idempotency_key: str = ""
    #: When this step was first attempted. A repeated attempt sees the same time.
    now: datetime = _EPOCH
    #: When this attempt will be cut off.
    deadline: datetime = _EPOCH
    _drawn: Iterator[int] = field(default_factory=itertools.count, init=False, repr=False, compare=False)

    def new_id(self) -> uuid.UUID:
        """A new id. A repeated attempt draws the same ids in the same order."""
        return uuid.uuid5(self.instance_id, f"{self.idempotency_key}/{next(self._drawn)}")
