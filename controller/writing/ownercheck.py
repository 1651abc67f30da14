"""Making sure that an owner still exists, before its children are repaired.

The watches of two kinds run apart, so a child can be collected before we see its owner go.
"""

import enum
from collections.abc import Callable

from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.problems import Hold, Scope
from slicekit.controller.writing.requests import Exchange, Outcome, Request

_OUTDATED = "the owner has changed or gone, and the watch has not shown that yet"


class _State(enum.Enum):
    TRUSTED = enum.auto()
    DOUBTED = enum.auto()
    READING = enum.auto()
    READING_AND_DOUBTED = enum.auto()
    """The new doubt may be about something that happened after the read."""


class OwnerCheck:
    def __init__(self, path: str, is_current: Callable[[bytes], bool]) -> None:
        """`is_current` says whether an encoded owner is the one in the cache."""
        self.hold: Hold | None = None
        self._path = path
        self._is_current = is_current
        self._state = _State.DOUBTED
        self._backoff = Backoff(longest=5)

    @property
    def is_trusted(self) -> bool:
        return self._state is _State.TRUSTED

    @property
    def is_reading(self) -> bool:
        return self._state in (_State.READING, _State.READING_AND_DOUBTED)

    def doubt(self) -> None:
        self._state = _State.READING_AND_DOUBTED if self.is_reading else _State.DOUBTED

    def owner_changed(self) -> None:
        self.hold = None

    def start(self) -> Exchange:
        self._state = _State.READING
        return Exchange(Request("GET", self._path), self._finish)

    def _finish(self, outcome: Outcome, now: float) -> None:
        if not isinstance(outcome, ApiError) and self._is_current(outcome):
            self._state = _State.TRUSTED if self._state is _State.READING else _State.DOUBTED
            self.hold = None
            self._backoff.reset()
            return
        self._state = _State.DOUBTED
        if isinstance(outcome, ApiError) and outcome.status != 404:
            until = now + self._backoff.next(outcome.retry_after)
            self.hold = Hold("WriteFailed", str(outcome), Scope.OWNER, until, is_fault=True)
        else:
            self.hold = Hold("CacheBehind", _OUTDATED, Scope.OWNER, now + self._backoff.next())
