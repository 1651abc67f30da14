"""Since when something that is desired has not been stored."""

import math
from collections.abc import Callable, Hashable


class Unstored:
    """The differences between what one set desires and what it stores, each with its time.

    A difference is a slice that needs a write, or an item that has no slice. It keeps its time
    however often it changes and wherever it moves. Only a stored write ends it, or its ceasing to
    be desired.
    """

    __slots__ = ("_clock", "_refused", "_since")

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._since: dict[Hashable, float] = {}
        self._refused: dict[Hashable, float] = {}

    def __bool__(self) -> bool:
        return bool(self._since)

    @property
    def oldest(self) -> float:
        """Infinite if there is no difference."""
        return min(self._since.values(), default=math.inf)

    def has_any_from(self, time: float) -> bool:
        return any(since <= time for since in self._since.values())

    def since(self, difference: Hashable) -> float:
        return self._since.get(difference, math.inf)

    def add(self, difference: Hashable) -> None:
        if difference not in self._since:
            self._since[difference] = min(self._refused.pop(difference, math.inf), self._clock())

    def extend(self, difference: Hashable, since: float) -> None:
        """Dates a difference back to `since`, unless it is older already."""
        if since < self._since.get(difference, math.inf):
            self._since[difference] = since

    def pop(self, difference: Hashable) -> float:
        """Ends a difference, and returns its time. Infinite if there was none."""
        since = self._since.pop(difference, math.inf)
        if not self._since:
            self._since.clear()  # This frees the table, which is large after a cold start.
        return min(since, self._refused.pop(difference, math.inf)) if self._refused else since

    def record_refused(self, item: Hashable) -> None:
        """Stops counting an item that is reported by itself, until it is tried again."""
        self._refused[item] = self.pop(item)

    def restart(self, now: float) -> None:
        self._since = dict.fromkeys(self._since, now)
