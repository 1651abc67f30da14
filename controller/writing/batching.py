"""When a planned write is due.

Every write of a slice is sent whole to every node that watches it. So while much is being written,
a change that moves no traffic waits for one that does, and the writes of a busy slice are spaced.
A lone change waits for nothing.
"""

import math

from slicekit.controller.planning.writes import Write
from slicekit.controller.writing.childset import ChildSet

QUIET_WAIT = 1.8
"""The longest wait of a change that is not urgent. With its write, that stays under 2 s."""
SPACING = 0.42
"""The least time between two writes of a busy slice."""
# A process or a slice is busy after this many writes within this many seconds. Writes that are
# SPACING apart must meet both thresholds, or spacing would turn itself off.
BUSY_PROCESS = 3, 1.5
_BUSY_SLICE = 6, 2.5
_QUIET_TURN = 5  # One write in so many goes to an overdue quiet change, even if others are urgent.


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

    def is_busy(self, now: float) -> bool:
        return len(self._times) == self._count and now - self._times[0] < self._seconds


class Batching:
    __slots__ = ("_slices", "_writes")

    def __init__(self) -> None:
        self._slices: dict[str, Activity] = {}  # The most recently written last.
        self._writes = 0

    @property
    def has_written(self) -> bool:
        return bool(self._slices)

    def record_write(self, name: str, now: float) -> None:
        self._writes += 1
        activity = self._slices.pop(name, None) or Activity(*_BUSY_SLICE)
        activity.record(now)
        self._slices[name] = activity
        while self._slices[oldest := next(iter(self._slices))].last < now - _BUSY_SLICE[1]:
            del self._slices[oldest]

    def due_write(
        self, children: ChildSet, now: float, *, may_wait: bool
    ) -> tuple[Write, bool] | None:
        """The write to make now, urgent ones first, and whether it is urgent.

        The jobs of other writes are postponed. Without `may_wait`, they are due at once.
        """
        planner, jobs = children.planner, children.index.jobs
        while jobs.resume_one(now, is_urgent=True):
            pass
        while write := planner.next_write():
            jobs.date_new_jobs(now)
            job = jobs.current
            if job is None:
                return write, True
            is_urgent = _is_urgent(children, write)
            due_at = now
            if may_wait:
                quiet_until = now if is_urgent else (jobs.since(job) or 0) + QUIET_WAIT
                due_at = max(quiet_until, self._spaced_until(write.name, now))
            if is_urgent and due_at <= now:
                is_quiet_turn = (self._writes + 1) % _QUIET_TURN == 0
                if is_quiet_turn and jobs.resume_one(now, is_urgent=False):
                    write = planner.next_write() or write
                return write, True
            jobs.postpone(job, due_at, is_urgent=is_urgent)
        while jobs.resume_one(now, is_urgent=False):
            if write := planner.next_write():
                return write, False
        return None

    def _spaced_until(self, name: str, now: float) -> float:
        activity = self._slices.get(name)
        return activity.last + SPACING if activity and activity.is_busy(now) else now


def _is_urgent(children: ChildSet, write: Write) -> bool:
    """The shape judges changes to items. Any other change is urgent."""
    if children.blueprint.is_urgent:
        return True
    slice_ = children.index.slices.get(write.name)
    if slice_ and (slice_.is_outdated or slice_.group != write.group):
        return True
    return children.cache.marks.codec.is_urgent(slice_.stored if slice_ else {}, write.entries)
