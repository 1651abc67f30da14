"""Why an owner is not Ready, and why a write is not being made."""

import math
from typing import NamedTuple

import attrs

ALLOW_DROP_ANNOTATION = "slicekit.dev/allow-drop"
ALLOW_DROP_ADVICE = (
    f"if the loss is right, set the annotation {ALLOW_DROP_ANNOTATION} to a new value"
)


class Problem(NamedTuple):
    """Something that a person should know about an owner."""

    reason: str
    message: str
    """For the status and Events, which a tenant can read."""
    detail: str = ""
    """For the log and `plan`, if the whole message is not for tenants."""

    @classmethod
    def of(cls, reason: object, message: object, detail: object = "") -> "Problem":
        """From a controller's own words, which may be an exception or hold stray bytes."""
        return cls(_clean(reason), _clean(message), _clean(detail))

    @property
    def full_message(self) -> str:
        return self.detail or self.message

    def about(self, subject: str) -> "Problem":
        detail = self.detail and f"{subject}: {self.detail}"
        return Problem.of(self.reason, f"{subject}: {self.message}", detail)


class Wait(NamedTuple):
    """Items that are kept although they are no longer given."""

    problem: Problem
    items: int
    is_endable: bool = True
    """Whether ALLOW_DROP_ANNOTATION ends it."""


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
    detail: str = ""

    @property
    def problem(self) -> Problem:
        return Problem.of(self.reason, self.message, self.detail)
