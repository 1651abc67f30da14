"""A queue in which no namespace can crowd out another."""

from collections import Counter, OrderedDict
from collections.abc import Collection
from typing import Generic, TypeVar

Job = TypeVar("Job")

_URGENT_IN_A_ROW = 4


class FairQueue(Generic[Job]):
    """Namespaces take turns. Urgent jobs go first, but every fifth turn is for the others.

    Jobs that hang can take up all `shared` places. A namespace with fewer than `reserved` running
    jobs may still start one then, until `total` are running.
    """

    def __init__(self, *, shared: int, reserved: int, total: int) -> None:
        self._shared, self._reserved, self._total = shared, reserved, total
        self._lines: dict[bool, OrderedDict[str, OrderedDict[Job, None]]] = {
            True: OrderedDict(),
            False: OrderedDict(),
        }
        self._places: dict[Job, tuple[bool, str]] = {}
        self._running: Counter[str] = Counter()
        self._urgent_turns = 0
        self.running = 0

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, job: Job) -> bool:
        return job in self._places

    def add(self, job: Job, namespace: str, *, is_urgent: bool) -> None:
        """A job that is waiting already keeps its place, unless its urgency has changed."""
        if self._places.get(job) != (is_urgent, namespace):
            self.discard(job)
            self._places[job] = is_urgent, namespace
            self._lines[is_urgent].setdefault(namespace, OrderedDict())[job] = None

    def discard(self, job: Job) -> None:
        if place := self._places.pop(job, None):
            lines, namespace = self._lines[place[0]], place[1]
            del lines[namespace][job]
            if not lines[namespace]:
                del lines[namespace]

    def start_next(self, paused: Collection[str] = ()) -> tuple[Job, str] | None:
        """The job whose turn it is, and its namespace. Call `finish` when it has ended."""
        if self.running >= self._total:
            return None
        urgent_first = self._urgent_turns < _URGENT_IN_A_ROW
        for is_urgent in (urgent_first, not urgent_first):
            for namespace, line in self._lines[is_urgent].items():
                has_place = self.running < self._shared or self._running[namespace] < self._reserved
                if has_place and namespace not in paused:
                    job = next(iter(line))
                    self._lines[is_urgent].move_to_end(namespace)
                    self.discard(job)
                    self._urgent_turns = (
                        self._urgent_turns + 1 if is_urgent and self._lines[False] else 0
                    )
                    self._running[namespace] += 1
                    self.running += 1
                    return job, namespace
        return None

    def finish(self, namespace: str) -> None:
        self.running -= 1
        self._running[namespace] -= 1
        if not self._running[namespace]:
            del self._running[namespace]
