"""The work queue of one planner: the slices and groups that may need a write."""

from collections import OrderedDict

from slicekit.controller.planning.slices import Job


class Jobs:
    """A job is pending from its first change until it is found to need no write.

    A pending job is in one of three states. It is *queued*, to be looked at in its turn. It is
    *postponed*, so that more changes can join its write. Or it is *stalled*, because the write that
    it needs is not allowed. Any further change to a job queues it again.

    A job is *changed* if a change to the desired items is among its causes. Any other is a repair.
    """

    __slots__ = ("_pending", "_queued", "_stalled", "postponed")

    def __init__(self) -> None:
        self._pending: dict[Job, bool] = {}  # Whether each is changed.
        self._queued: OrderedDict[Job, None] = OrderedDict()
        self._stalled: dict[Job, None] = {}
        self.postponed: dict[Job, None] = {}

    def __contains__(self, job: Job) -> bool:
        return job in self._pending

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def current(self) -> Job | None:
        return next(iter(self._queued), None)

    def add(self, job: Job) -> None:
        if job not in self._queued:
            self._queued[job] = None
            self._pending.setdefault(job, False)
            self.postponed.pop(job, None)
            self._stalled.pop(job, None)

    def is_changed(self, job: Job) -> bool:
        return self._pending[job]

    def mark(self, job: Job, *, is_changed: bool) -> None:
        if job in self._pending:
            self._pending[job] = is_changed

    def finish(self, job: Job) -> None:
        if job in self._pending:
            del self._pending[job]
            self._queued.pop(job, None)
            self.postponed.pop(job, None)
            self._stalled.pop(job, None)
            if not self._pending:
                self._pending.clear()  # This frees the tables, which every owner would keep.
                self._queued.clear()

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

    def postpone(self, job: Job) -> None:
        del self._queued[job]
        self.postponed[job] = None

    def resume(self, job: Job) -> None:
        """Makes a postponed job the current one."""
        self.add(job)
        self._queued.move_to_end(job, last=False)
