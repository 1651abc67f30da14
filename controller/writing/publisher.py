"""Choosing one owner's next request, among all its sets of children."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

from slicekit.controller.planning.codecs import Encoder
from slicekit.controller.problems import Hold, Problem
from slicekit.controller.timers import Timers
from slicekit.controller.writing.children import ChildCache
from slicekit.controller.writing.childset import Blueprint, Finding
from slicekit.controller.writing.childsets import ChildSets, SetKey
from slicekit.controller.writing.ownercheck import OwnerCheck
from slicekit.controller.writing.parents import Parents
from slicekit.controller.writing.requests import Exchange, Outcome
from slicekit.controller.writing.sender import Sender
from slicekit.controller.writing.steps import Action, Step, WriteContext

MOST_IN_FLIGHT = 8
"""For one owner."""


class Publisher:
    """A change costs nothing for the sets that it does not concern. Each set is one of these:

    - *awake*: `prepare` has to look at it;
    - *due*: it has a step that is not urgent, to be taken when no awake set has one;
    - *asleep*, until a time, a reply or a change;
    - none of them, as it has converged.
    """

    __slots__ = (
        "_asleep",
        "_awake",
        "_changed",
        "_context",
        "_due",
        "_in_flight",
        "_new_check",
        "_next",
        "_owner_check",
        "_parents",
        "_senders",
        "sets",
    )

    def __init__(
        self,
        context: WriteContext,
        encoder: Encoder,
        caches: Sequence[ChildCache],
        owner_key: str,
        blueprints: Sequence[Blueprint],
        new_check: Callable[[], OwnerCheck],
    ) -> None:
        self._context = context
        self._new_check = new_check
        self._owner_check: OwnerCheck | None = None
        self._senders: dict[SetKey, Sender] = {}
        self._awake: OrderedDict[SetKey, None] = OrderedDict()
        self._asleep: Timers[SetKey] = Timers()
        self._changed: dict[SetKey, None] = {}  # Since the last `prepare`.
        self._due: dict[SetKey, None] = {}
        self._in_flight = 0
        self._next: tuple[SetKey, Step] | None = None
        self.sets = ChildSets(encoder, caches, owner_key, blueprints, self._set_changed)
        self._parents = Parents(self.sets, encoder.codecs) if len(caches) > 1 else None
        self.sets.set_blueprints(blueprints)

    @property
    def is_working(self) -> bool:
        """Whether a request is in flight or due, or a write is waiting for company."""
        return bool(self._in_flight or self._next) or any(
            self._senders[key].is_waiting for key in self._asleep
        )

    @property
    def has_several_sets(self) -> bool:
        return len(self._senders) > 1

    @property
    def may_start_another(self) -> bool:
        """Whether a request may follow the one that has just started, before its reply."""
        return self.has_several_sets or any(s.has_room_for_create for s in self._senders.values())

    @property
    def is_converged(self) -> bool:
        """Whether the children store all that is desired, as of the last `prepare`."""
        if self._in_flight or self._awake or self._due:
            return False
        return all(self._senders[key].is_converged for key in self._asleep)

    @property
    def oldest_change(self) -> float:
        """When the oldest change that is not written yet was seen. Infinite if there is none."""
        return min(
            (self._senders[key].oldest_change for key in self._unsettled()), default=math.inf
        )

    def has_change_from(self, time: float) -> bool:
        """Whether a change that was seen by then is not written yet."""
        return any(self._senders[key].oldest_change <= time for key in self._unsettled())

    def wake_at(self, now: float) -> float:
        check = self._owner_check
        check_at = check.hold.until if check and check.hold and check.hold.until > now else math.inf
        return min(check_at, self._asleep.earliest)

    def holds(self) -> Iterator[Hold]:
        if self._owner_check and self._owner_check.hold and self._awake:
            yield self._owner_check.hold
        for key in self._unsettled():
            yield from self._senders[key].holds()

    def problems(self) -> Iterator[Problem]:
        for key in self._unsettled():
            yield from self._senders[key].problems()

    def owner_changed(self, blueprints: Sequence[Blueprint], *, retry: bool) -> None:
        """With `retry` or a new template, what was refused is tried again: it may be mended."""
        retry |= blueprints != self.sets.blueprints
        self.sets.set_blueprints(blueprints)
        if self._owner_check:
            self._owner_check.owner_changed()
        for key in list(self._unsettled()) if retry else ():
            self._senders[key].retry()
            self._wake(key)

    def wake_all(self) -> None:
        for key in self._senders:
            self._wake(key)

    def date_changes(self, now: float) -> None:
        """A change's age counts from now, however long its set has to wait for a turn."""
        for key in self._changed:
            self._senders[key].date_changes(now)
        self._changed.clear()

    def prepare(self, now: float, *, is_leading: bool) -> bool | None:
        """Whether the next request is urgent, or None if there is none to make now."""
        self.date_changes(now)
        for key in self._asleep.pop_due(now):
            self._wake(key)
        self._next = None
        while not self._next and (self._awake or self._due):
            is_last_resort = not self._awake
            key = next(iter(self._awake or self._due))
            self._wake(key)
            step = self._step(key, now, is_leading)
            if step is None:
                self._put_to_sleep(key)
            elif step.is_urgent or is_last_resort:
                self._next = key, step
            else:
                del self._awake[key]
                self._due[key] = None
        if not self._awake:
            self._awake.clear()  # This frees the table.
        check = self._owner_check
        is_checking = check and (check.is_reading or (check.hold and now < check.hold.until))
        if is_checking or self._in_flight >= MOST_IN_FLIGHT:
            self._next = None
        return self._next[1].is_urgent if self._next else None

    def start(self, now: float, trigger_time: str | None) -> Exchange | None:
        """Begins the request that `prepare` has just found."""
        if self._next and not self._senders[self._next[0]].may_start(self._next[1]):
            self.prepare(now, is_leading=True)
        if not self._next:
            return None
        (key, step), self._next = self._next, None
        if (
            self._owner_check
            and not self._owner_check.is_trusted
            and step.action is not Action.READ
        ):
            exchange = self._owner_check.start()
        else:
            exchange = self._senders[key].start(step, now, trigger_time)
            self._awake.move_to_end(key)
        self._in_flight += 1
        return Exchange(exchange.request, partial(self._finish, key, exchange))

    def close(self) -> None:
        for sender in self._senders.values():
            sender.close()
        self.sets.close()
        self._owner_check = None
        del self._new_check

    def _unsettled(self) -> Iterator[SetKey]:
        return chain(self._awake, self._due, self._asleep)

    def _finish(self, key: SetKey, exchange: Exchange, outcome: Outcome, now: float) -> None:
        self._in_flight -= 1
        exchange.on_outcome(outcome, now)
        if key in self._senders:
            self._wake(key)

    def _set_changed(self, key: SetKey, finding: Finding, writer: str) -> None:
        if key not in self._senders:
            self._senders[key] = Sender(self._context, self.sets[key])
        if finding is not Finding.NOTHING:
            if Finding.OWNER_IN_DOUBT in finding:
                self._owner_check = self._owner_check or self._new_check()
                self._owner_check.doubt()
            if Finding.NEEDS_REPAIR in finding:
                self._senders[key].record_interference(finding, writer)
        self._changed[key] = None
        self._wake(key)
        for parent in self._parents.take_deletable(key) if self._parents else ():
            if parent in self._senders:
                self._wake(parent)

    def _wake(self, key: SetKey) -> None:
        self._awake[key] = None
        self._asleep.discard(key)
        self._due.pop(key, None)

    def _put_to_sleep(self, key: SetKey) -> None:
        del self._awake[key]
        sender = self._senders[key]
        wake_at = sender.wake_at
        if sender.is_in_flight or wake_at < math.inf or not sender.is_converged:
            self._asleep.set(key, wake_at)
        elif self.sets.drop_if_unused(key):
            del self._senders[key]
            self._changed.pop(key, None)
        for dependent in self._parents.dependents(key) if self._parents else ():
            self._wake(dependent)

    def _step(self, key: SetKey, now: float, is_leading: bool) -> Step | None:
        sender, parents = self._senders[key], self._parents
        may_create = not parents or parents.allow_creation(key, self._is_name_taken)
        step = sender.next_step(now, is_leading=is_leading, may_create=may_create)
        is_delete = step and step.write and step.write.verb == "delete"
        return None if is_delete and parents and not parents.allow_deletion(key) else step

    def _is_name_taken(self, key: SetKey) -> bool:
        return any(hold.reason == "NameTaken" for hold in self._senders[key].holds())
