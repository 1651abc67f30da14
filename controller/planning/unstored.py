"""Since when something that is desired has not been stored."""

import math
from collections.abc import Callable, Hashable, Iterator

_MOMENT = 0.001


class Unstored:
    """The differences between what one set desires and what it stores, each with its time.

    A difference is a slice that needs a write, or a group's item that has no slice. So it is named
    by a job and, for an item, a key. It keeps its time however often it changes and wherever it
    moves. Only a stored write ends it, or its ceasing to be desired.
    """

    __slots__ = ("_clock", "_now", "_refused", "_since")

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._now = -math.inf
        self._since: dict[Hashable, dict[str | None, float]] = {}
        self._refused: dict[tuple[Hashable, str | None], float] = {}

    def __bool__(self) -> bool:
        return bool(self._since)

    @property
    def oldest(self) -> float:
        """Infinite if there is no difference."""
        return min(self._times(), default=math.inf)

    def has_any_from(self, time: float) -> bool:
        return any(since <= time for since in self._times())

    def since(self, job: Hashable, key: str | None = None) -> float:
        times = self._since.get(job)
        return times.get(key, math.inf) if times else math.inf

    def add(self, job: Hashable, key: str | None = None) -> None:
        times = self._since.setdefault(job, {})
        if key not in times:
            # At a cold start every item is here, so those of one moment share a float.
            if (now := self._clock()) > self._now + _MOMENT:
                self._now = now
            times[key] = min(self._now, self._refused.pop((job, key), math.inf))

    def extend(self, job: Hashable, key: str | None = None, *, since: float) -> None:
        """Dates a difference back to `since`, unless it is older already."""
        if since < self.since(job, key):
            self._since.setdefault(job, {})[key] = since

    def pop(self, job: Hashable, key: str | None = None) -> float:
        """Ends a difference, and returns its time. Infinite if there was none."""
        since = math.inf
        if times := self._since.get(job):
            since = times.pop(key, math.inf)
            if not times:
                del self._since[job]
            if not self._since:
                self._since.clear()  # This frees the table, which every set would keep.
        return min(since, self._refused.pop((job, key), math.inf)) if self._refused else since

    def record_refused(self, job: Hashable, key: str) -> None:
        """Stops counting an item that is reported by itself, until it is tried again."""
        self._refused[job, key] = self.pop(job, key)

    def restart(self, now: float) -> None:
        self._since = {job: dict.fromkeys(times, now) for job, times in self._since.items()}

    def _times(self) -> Iterator[float]:
        return (since for times in self._since.values() for since in times.values())
