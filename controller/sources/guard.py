"""The arithmetic of a DropLimit."""

import math
from collections import deque

from slicekit.controller.api.sources import DropLimit


class DropGuard:
    """Follows the number of a source's items, and says whether it has fallen too fast."""

    def __init__(self, limit: DropLimit) -> None:
        self.limit = limit
        self.count = 0
        """As of the last `is_exceeded`."""
        # The counts from which the source has shrunk, and when. The first is the highest.
        self._peaks: deque[tuple[int, float]] = deque()

    @property
    def peak(self) -> int:
        return self._peaks[0][0] if self._peaks else self.count

    def is_exceeded(self, count: int, now: float, *, is_tripped: bool) -> bool:
        # A tripped guard keeps its peak, or the loss would go through once the period is over.
        while self._peaks and not is_tripped and self._peaks[0][1] < now - self.limit.seconds:
            self._peaks.popleft()
        if count < self.count:
            while self._peaks and self._peaks[-1][0] <= self.count:
                self._peaks.pop()
            self._peaks.append((self.count, now))
        self.count = count
        return self.peak - count > max(self.limit.floor, math.floor(self.peak * self.limit.share))

    def discount(self, items: int) -> None:
        """Takes items away that are no loss."""
        self.count = max(self.count - items, 0)
        self._peaks = deque((peak - items, time) for peak, time in self._peaks)

    def reset(self) -> None:
        """Forgets the loss so far."""
        self._peaks.clear()
        self.count = 0
