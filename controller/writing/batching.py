"""When a planned write is due.

Every write of a slice is sent whole to every node that watches it. So while much is being written,
a change that moves no traffic waits for one that does, and the writes of a busy slice are spaced.
A lone change waits for nothing.

Changes wait only while the process has written three children within 1.7 s. A slice is busy after
six writes in 2.5 s, or in a large group with `fill_items` three. Spacing its writes costs little,
since kube-proxy syncs only about once a second. An endpoint has failed if it stops serving, or
goes, without having been terminating. docs/performance.md has the waits.
"""

import math
from collections.abc import Callable

from slicekit.controller.planning.planner import Planner
from slicekit.controller.planning.slices import Job
from slicekit.controller.planning.writes import Write
from slicekit.controller.writing.activity import Activity
from slicekit.controller.writing.child_cache import ChildCache

QUIET_WAIT = 1.8
"""The longest wait of a change that is not urgent. With its write, that stays under 2 s."""
SPACING = 0.42
"""The least time between two writes of a busy slice."""
# A process or a slice is busy after this many writes within this many seconds. Writes that are
# spaced must meet both thresholds, or spacing would turn itself off.
BUSY_PROCESS = 3, 1.7
_BUSY_SLICE = 6, 2.5
ROUTINE_SPACING = 0.53
"""The same for routine changes to slices that are filled in part, as there are more of those."""
_ROUTINE_WRITES = 3  # For those changes, so many writes make a slice busy.
_QUIET_TURN = 5  # One write in so many goes to an overdue quiet change, even if others are urgent.


class Batching:
    """The times of one set's recent writes, and of those that are postponed."""

    __slots__ = ("_codec", "_due_at", "_planner", "_slices", "_writes")

    def __init__(self, planner: Planner, cache: ChildCache) -> None:
        self._codec = cache.marks.codec
        self._planner = planner
        self._slices = cache.recent_writes
        self._due_at: dict[Job, tuple[float, bool]] = {}  # And whether the write is urgent.
        self._writes = 0

    @property
    def has_written(self) -> bool:
        return self._writes > 0

    @property
    def wake_at(self) -> float:
        postponed = self._planner.index.jobs.postponed
        return min(self._due_at[job][0] for job in postponed) if postponed else math.inf

    def forget_writes(self) -> None:
        self._writes = 0

    def forget_slice(self, name: str) -> None:
        self._slices.pop(name, None)

    def record_write(self, name: str, now: float) -> None:
        """Notes that the current job's write has started, and gives the next job its turn."""
        jobs = self._planner.index.jobs
        if self._due_at and jobs.current:
            self._due_at.pop(jobs.current, None)
        jobs.rotate()
        self._writes += 1
        activity = self._slices.pop(name, None) or Activity(*_BUSY_SLICE)
        activity.record(now)
        self._slices[name] = activity
        while self._slices[oldest := next(iter(self._slices))].last < now - _BUSY_SLICE[1]:
            del self._slices[oldest]

    def due_write(
        self, now: float, is_urgent_write: Callable[[Write], bool], *, may_wait: bool
    ) -> tuple[Write, bool] | None:
        """The write to make now, urgent ones first, and whether it is urgent.

        The jobs of other writes are postponed. Without `may_wait`, they are due at once.
        """
        planner, jobs = self._planner, self._planner.index.jobs
        if self._due_at:
            self._due_at = {job: due for job, due in self._due_at.items() if job in jobs}
        while jobs.postponed and self._resume_one(now, is_urgent=True):
            pass
        while write := planner.next_write():
            job = jobs.current
            if job is None:
                return write, True
            is_urgent = is_urgent_write(write)
            due_at = self._time_for(job, write, now, is_urgent=is_urgent) if may_wait else now
            if is_urgent and due_at <= now:
                is_quiet_turn = (self._writes + 1) % _QUIET_TURN == 0
                if is_quiet_turn and self._resume_one(now, is_urgent=False):
                    write = planner.next_write() or write
                return write, True
            jobs.postpone(job)
            self._due_at[job] = due_at, is_urgent
        while jobs.postponed and self._resume_one(now, is_urgent=False):
            if write := planner.next_write():
                return write, False
        return None

    def _time_for(self, job: Job, write: Write, now: float, *, is_urgent: bool) -> float:
        spaced_until = self._spaced_until(write, now)
        if is_urgent:
            return spaced_until
        # Items that replace each other must not put the job's write off for ever.
        earlier = self._due_at[job][0] if job in self._due_at else math.inf
        since = min(self._planner.index.unstored_since(job), now)
        return max(min(since + QUIET_WAIT, earlier), spaced_until)

    def _spaced_until(self, write: Write, now: float) -> float:
        activity = self._slices.get(write.name)
        if not activity or not activity.is_busy(now, _ROUTINE_WRITES):
            return now
        index = self._planner.index
        slice_ = index.slices.get(write.name) if index.is_filled_in_part(write.group) else None
        if slice_ and self._codec.is_routine(slice_.stored, write.entries):
            return activity.last + ROUTINE_SPACING
        return activity.last + SPACING if activity.is_busy(now) else now

    def _resume_one(self, now: float, *, is_urgent: bool) -> bool:
        """Makes the longest overdue job of that urgency the current one, if there is any."""
        jobs, times = self._planner.index.jobs, self._due_at
        due = [job for job in jobs.postponed if times[job][0] <= now and times[job][1] == is_urgent]
        if due:
            jobs.resume(min(due, key=times.__getitem__))
        return bool(due)
