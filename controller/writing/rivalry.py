"""Noticing that someone keeps undoing our writes, as a second install of one identity would."""

from slicekit.controller.kube.backoff import Backoff

_WINDOW = 30
_TOLERATED = 10


class Rivalry:
    """The repairs of one owner's children. Times are monotonic seconds."""

    def __init__(self) -> None:
        self._repairs: list[float] = []
        self._backoff = Backoff(first=2, longest=60)
        self.over_at = 0.0

    def is_over(self, now: float) -> bool:
        return now >= self.over_at

    def has_recent_repairs(self, now: float) -> bool:
        """Whether there is a fight, or there have been repairs that could add up to one."""
        return not self.is_over(now) or any(each > now - _WINDOW for each in self._repairs)

    def pause_before_repair(self, now: float) -> float:
        """Counts a repair. Once there is a fight, each waits longer than the last."""
        if self.is_over(now):
            self._backoff.reset()
            self._repairs = [*(each for each in self._repairs if each > now - _WINDOW), now]
            if len(self._repairs) <= _TOLERATED:
                return 0
        pause = self._backoff.next()
        # A rival that backs off as we do can be silent for as long as our longest pause.
        self.over_at = now + pause + 2 * self._backoff.longest
        return pause
