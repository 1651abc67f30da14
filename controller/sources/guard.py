"""The guard against mass removal."""

import math
from collections import deque
from collections.abc import Iterator

from slicekit.controller.api.sources import DropLimit
from slicekit.controller.planning.items import ItemId, Slot, item_id
from slicekit.controller.problems import Problem
from slicekit.controller.sources.feed import BATCH, Batches, Desired

ALLOW_DROP_ANNOTATION = "slicekit.dev/allow-drop"
ADVICE = f"if that is right, annotate the owner with {ALLOW_DROP_ANNOTATION}=true"


class DropGuard:
    """Holds back removals that exceed a DropLimit. Additions and changes always pass.

    Removals wait for `judge`, which lets them all go or keeps them all. So an item that is replaced
    within one change costs nothing, and a truncated answer removes nothing at all.
    """

    def __init__(self, desired: Desired, limit: DropLimit | None) -> None:
        self._desired = desired
        self._limit = limit
        self._removed: dict[Slot, None] = {}
        self._put: set[ItemId] = set()  # Since the last `judge`.
        # The counts from which the owner has shrunk, and when. The first is the highest.
        self._peaks: deque[tuple[int, float]] = deque()
        self._count = 0
        self._is_tripped = False

    @property
    def problem(self) -> Problem | None:
        if not (self._is_tripped and self._limit):
            return None
        peak = self._peaks[0][0]
        loss = peak - len(self._desired) + len(self._removed)
        return Problem(
            "TooManyDropped",
            f"the source has dropped {loss} of {peak} items, more than {self._limit.share:.0%} in "
            f"{self._limit.seconds:g} s, so {len(self._removed)} are kept; {ADVICE}",
        )

    def get(self, slot: Slot) -> bytes | None:
        return None if slot in self._removed else self._desired.get(slot)

    def put(self, slot: Slot, data: bytes, cohort: str = "") -> None:
        if self._limit:
            self._removed.pop(slot, None)
            self._put.add(item_id(slot))
        self._desired.put(slot, data, cohort)

    def remove(self, slot: Slot) -> None:
        if self._limit:
            self._removed[slot] = None
        else:
            self._desired.remove(slot)

    def slots(self) -> Iterator[Slot]:
        """The desired items, less those that only the guard keeps."""
        return (slot for slot in self._desired.slots() if slot not in self._removed)

    def start_from_published(self) -> Batches:
        """Makes what is stored the base of any loss, so that a restart lets none through."""
        if self._limit and not len(self._desired):
            yield from keep_published(self._desired)
        self._count = max(self._count, len(self._desired) - len(self._removed))

    def withdraw_all(self) -> None:
        """Removes every item. The controller has asked for that, so the limit does not apply."""
        for slot in list(self._desired.slots()):
            self._desired.remove(slot)
        self._removed.clear()
        self._peaks.clear()
        self._count, self._is_tripped = 0, False

    def judge(self, now: float, *, is_allowed: bool) -> None:
        """Makes the waiting removals, unless they exceed the limit and that is not allowed."""
        if not self._limit:
            return
        count = len(self._desired) - len(self._removed)
        # A tripped guard keeps its peak, or the loss would go through once the period is over.
        while (
            self._peaks and not self._is_tripped and self._peaks[0][1] < now - self._limit.seconds
        ):
            self._peaks.popleft()
        if count < self._count:
            while self._peaks and self._peaks[-1][0] <= self._count:
                self._peaks.pop()
            self._peaks.append((self._count, now))
        self._count = count
        if is_allowed:
            self._peaks.clear()
        peak = self._peaks[0][0] if self._peaks else count
        allowed_loss = max(self._limit.floor, math.floor(peak * self._limit.share))
        self._is_tripped = bool(self._removed) and peak - count > allowed_loss
        if self._is_tripped and self._put:
            # An item that has moved to another group is no loss, and its old place is wrong.
            for slot in [slot for slot in self._removed if item_id(slot) in self._put]:
                del self._removed[slot]
                self._desired.remove(slot)
        self._put.clear()
        while self._removed and not self._is_tripped:
            self._desired.remove(self._removed.popitem()[0])


def keep_published(desired: Desired) -> Batches:
    """Makes what is stored desired."""
    for count, (slot, data) in enumerate(list(desired.published()), 1):
        desired.put(slot, data)
        if count % BATCH == 0:
            yield
