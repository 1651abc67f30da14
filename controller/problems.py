"""Why an owner is not Ready, and why a write is not being made."""

import math
from typing import NamedTuple

import attrs


class Problem(NamedTuple):
    """Something that a person should know about an owner."""

    reason: str
    message: str

    @classmethod
    def of(cls, reason: object, message: object) -> "Problem":
        """From a controller's own words, which may be an exception or hold stray bytes."""
        return cls(_clean(reason), _clean(message))


def _clean(words: object) -> str:
    return str(words).encode(errors="backslashreplace").decode()


class Condition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str


@attrs.frozen
class Hold:
    """A reason not to write."""

    reason: str
    message: str
    until: float = math.inf
    """When to try again, on the monotonic clock. Infinite if an event will end the hold."""
    is_fault: bool = False
    """A fault is reported at once. Any other hold is normal, and reported only if it lasts."""

    @property
    def problem(self) -> Problem:
        return Problem(self.reason, self.message)
