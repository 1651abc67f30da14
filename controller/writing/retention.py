"""Whole objects that hold state, and so outlast their items for a while or for good."""

import math
from collections.abc import Iterator

from slicekit.controller.planning.shapes import Shape
from slicekit.controller.problems import ALLOW_DROP_ADVICE, Problem, Wait
from slicekit.controller.timers import Timers

ChildId = tuple[int, str]
"""The position of a shape, and the key of a child."""


class Retention:
    """The children of one owner that are no longer desired, and are not to be deleted yet."""

    __slots__ = ("_ends", "_retained", "_since")

    def __init__(self) -> None:
        self._since: dict[ChildId, float] = {}
        self._retained: dict[ChildId, Shape] = {}
        self._ends: Timers[ChildId] = Timers()

    def __contains__(self, child: ChildId) -> bool:
        return child in self._retained

    @property
    def ends_at(self) -> float:
        return self._ends.earliest

    def record_undesired(self, child: ChildId, time: float) -> None:
        self._since[child] = min(time, self._since.get(child, math.inf))

    def retain(self, child: ChildId, shape: Shape, now: float) -> bool:
        """Takes a child that is not desired. False if its wait is over."""
        self.record_undesired(child, now)
        is_for_good = shape.delete_after == math.inf
        until = math.inf if is_for_good else self._since[child] + shape.delete_after
        if until <= now:
            return False
        self._retained[child] = shape
        self._ends.set(child, until)
        return True

    def forget(self, child: ChildId) -> None:
        """Takes a child that is desired again, or gone."""
        self._since.pop(child, None)
        self._retained.pop(child, None)
        self._ends.discard(child)

    def end_waits(self, now: float) -> None:
        """What is kept for good stays: only the controller's author may have that deleted."""
        for child, shape in self._retained.items():
            if shape.delete_after < math.inf:
                self._since[child] = -math.inf
                self._ends.set(child, now)

    def pop_due(self, now: float) -> list[ChildId]:
        due = list(self._ends.pop_due(now))
        for child in due:
            del self._retained[child]
        return due

    def waits(self) -> Iterator[Wait]:
        keys: dict[int, list[str]] = {}
        for position, key in self._retained:
            keys.setdefault(position, []).append(key)
        for position, found in keys.items():
            shape = self._retained[position, found[0]]
            more = f" and {len(found) - 1} more are" if found[1:] else " is"
            words = f"{shape.kind.name} {min(found)}{more} no longer desired, and kept"
            if shape.delete_after < math.inf:
                words += f" for {shape.delete_after:g} s; {ALLOW_DROP_ADVICE}"
            else:
                words += " until deleted by hand"
            is_endable = shape.delete_after < math.inf
            yield Wait(Problem("WaitingToRemove", words), len(found), is_endable)
