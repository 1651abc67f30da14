"""The work queue of one planner: the slices and groups that may need a write."""

import math
from collections import OrderedDict

from slicekit.controller.planning.slices import Job


class Jobs:
    """A job is pending from its first change until it is found to need no write.

    A pending job is in one of three states. It is *queued*, to be looked at in its turn. It is
    *postponed* until a time, so that more changes can join its write. Or it is *stalled*, because
    the write that it needs is not allowed. Any further change to a job queues it again.

    A job is *changed* if a change to the desired items is among its causes. Any other is a repair.
    """

    __slots__ = ("_changed", "_pending", "_postponed", "_queued", "_stalled")

    def __init__(self) -> None:
        self._pending: OrderedDict[Job, float | None] = OrderedDict()  # Since when, oldest first.
        self._queued: OrderedDict[Job, None] = OrderedDict()
        self._postponed: dict[Job, tuple[float, bool]] = {}  # Until when, and whether urgent.
        self._stalled: dict[Job, None] = {}
        self._changed: dict[Job, None] = {}

    def __contains__(self, job: Job) -> bool:
        return job in self._pending

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def current(self) -> Job | None:
        return next(iter(self._queued), None)

    @property
    def postponed_until(self) -> float:
        """Infinite if nothing is postponed."""
        return min(self._postponed.values())[0] if self._postponed else math.inf

    @property
    def oldest(self) -> float:
        """Since when the oldest job has been pending. Infinite if there is none."""
        since = next(iter(self._pending.values()), None)
        return math.inf if since is None else since

    def since(self, job: Job) -> float | None:
        return self._pending[job]

    def date_new_jobs(self, now: float) -> None:
        """Changes arrive without a time, and get the time at which they are first looked at."""
        undated = []
        for job in reversed(self._pending):
            if self._pending[job] is not None:
                break
            undated.append(job)
        for job in undated:
            self._pending[job] = now

    def add(self, job: Job) -> None:
        if job not in self._queued:
            self._queued[job] = None
            self._pending.setdefault(job)
            self._postponed.pop(job, None)
            self._stalled.pop(job, None)

    def is_changed(self, job: Job) -> bool:
        return job in self._changed

    def mark_changed(self, job: Job) -> None:
        if job in self._pending:
            self._changed[job] = None

    def finish(self, job: Job) -> None:
        if job in self._pending:
            del self._pending[job]
            self._queued.pop(job, None)
            self._postponed.pop(job, None)
            self._stalled.pop(job, None)
            self._changed.pop(job, None)
            if not self._pending:
                self._pending.clear()  # This frees the tables.
                self._queued.clear()
                self._changed.clear()

    def renew(self, job: Job, *, is_changed: bool) -> None:
        """A write has covered the job's changes so far, so its age starts again."""
        if job in self._pending:
            self.finish(job)
            self.add(job)
            if is_changed:
                self.mark_changed(job)

    def rotate(self) -> None:
        """Lets the other jobs go first, so that a busy slice starves no other."""
        if self._queued:
            self._queued.move_to_end(next(iter(self._queued)))

    def stall(self, job: Job) -> None:
        del self._queued[job]
        self._stalled[job] = None

    def queue_stalled(self) -> None:
        for job in list(self._stalled):
            self.add(job)

    def postpone(self, job: Job, until: float, *, is_urgent: bool) -> None:
        del self._queued[job]
        self._postponed[job] = until, is_urgent

    def resume_one(self, now: float, *, is_urgent: bool) -> bool:
        """Makes the longest overdue job of that urgency the current one, if there is any."""
        if not self._postponed:
            return False
        due = [
            (until, job)
            for job, (until, was_urgent) in self._postponed.items()
            if until <= now and was_urgent == is_urgent
        ]
        if due:
            _, job = min(due, key=lambda pair: pair[0])
            self.add(job)
            self._queued.move_to_end(job, last=False)
        return bool(due)
