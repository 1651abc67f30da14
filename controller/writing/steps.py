"""What a sender can do next, and what all senders share."""

import enum
from collections.abc import Callable

import attrs

from slicekit.controller.planning.writes import Write
from slicekit.controller.problems import Problem
from slicekit.controller.writing.requests import (
    Outbox,
    Written,
)


@attrs.frozen
class WriteContext:
    """What all the senders of one controller share."""

    outbox: Outbox
    is_batching: bool
    count_write: Callable[[str, float], None]
    """Takes the verb, and the seconds for which the write's oldest change has waited."""
    count_error: Callable[[str], None]
    warn: Callable[[str, Problem], None]
    """Records a Warning event on the owner with that key."""
    on_written: Callable[[Written], None] | None = None


class Action(enum.Enum):
    WRITE = enum.auto()
    READ = enum.auto()
    """Learns what became of a child after a write that failed, or may have."""
    COMPARE = enum.auto()
    """A dry run, to learn whether a child differs only by what the server adds."""
    TRIAL = enum.auto()
    """A dry run of a part of a refused write."""


@attrs.frozen
class Step:
    action: Action
    key: str
    write: Write | None = None
    is_urgent: bool = True
    empties_backlog: bool = False
    """Whether the write takes every item of its group that no slice stores yet."""

    @property
    def is_create(self) -> bool:
        return self.action is Action.WRITE and bool(self.write and self.write.verb == "create")
