"""Keys that are each due at some time."""

import heapq
import math
from collections.abc import Iterator
from itertools import count
from typing import Generic, TypeVar

Key = TypeVar("Key")

_tie_breakers = count()  # Keys need not be comparable.


class Timers(Generic[Key]):
    """A key whose time is infinite is a member, but is never due."""

    __slots__ = ("_heap", "_times")

    def __init__(self) -> None:
        self._times: dict[Key, float] = {}
        # An entry whose time is no longer its key's is skipped when it comes to the top.
        self._heap: list[tuple[float, int, Key]] = []

    def __iter__(self) -> Iterator[Key]:
        return iter(self._times)

    @property
    def earliest(self) -> float:
        while self._heap:
            time, _, key = self._heap[0]
            if self._times.get(key) == time:
                return time
            heapq.heappop(self._heap)
        return math.inf

    def time_of(self, key: Key) -> float:
        return self._times.get(key, math.inf)

    def set(self, key: Key, time: float) -> None:
        self._times[key] = time
        if time < math.inf:
            heapq.heappush(self._heap, (time, next(_tie_breakers), key))
        if len(self._heap) > 2 * len(self._times):
            current = {each[2]: each for each in self._heap if self.time_of(each[2]) == each[0]}
            self._heap = sorted(current.values())

    def discard(self, key: Key) -> None:
        self._times.pop(key, None)

    def pop_due(self, now: float) -> Iterator[Key]:
        while self._heap and self.earliest <= now:
            key = heapq.heappop(self._heap)[2]
            del self._times[key]
            yield key
