"""How often something has happened lately."""

import math


class Activity:
    """Tells whether something has happened `count` times within the last `seconds`."""

    __slots__ = ("_count", "_seconds", "_times")

    def __init__(self, count: int, seconds: float) -> None:
        self._count = count
        self._seconds = seconds
        self._times: tuple[float, ...] = ()

    @property
    def last(self) -> float:
        return self._times[-1] if self._times else -math.inf

    def record(self, now: float) -> None:
        self._times = (*self._times, now)[-self._count :]

    def is_busy(self, now: float, count: int | None = None) -> bool:
        """`count` may set a lower threshold."""
        count = count or self._count
        return len(self._times) >= count and now - self._times[-count] < self._seconds
