"""Removal needs evidence: what becomes of an item that its source no longer gives.

Such an item is *kept*, and stays desired, in one of these states:

| State | It | Until |
| --- | --- | --- |
| inherited | was stored before the source had answered | the first whole answer |
| gone, absent | was removed by name, or left out of a whole answer | `judge` |
| last good | is given with a malformed value | the value is mended or removed |
| garbled | went as an item with a malformed key came | that item goes |
| unexplained | may belong to something unreadable | that is mended, or `unexplained_wait` ends |
| dropped | exceeds the DropLimit | enough items are back |
| emptied | was among the last of its published name | `empty_wait` ends, or the name has an item |
| refilled | was emptied, and its name has an item again | the whole answer has come |
| going | is being removed | the next batch |

An item that is given again stops being kept.

`unexplained_wait` does not end while the unreadable records outnumber the good items, or while one
waits for a lookup or is a watch without an answer. `empty_wait` does not end while unreadable
records and malformed keys outnumber both the good items and half of those that are kept.

A malformed key does not say which item it replaces. So items that vanish in the very change that
brings such keys are garbled if they are no more than those, and otherwise unexplained. Shapes that
do not wait keep nothing on such a guess.
"""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence, Sized
from itertools import chain, islice

from slicekit.controller.api.sources import Source
from slicekit.controller.planning.items import ItemId, Slot, item_id
from slicekit.controller.problems import ALLOW_DROP_ADVICE, Problem, Wait
from slicekit.controller.sources.desired import BATCH, Desired, Flaws, Retained
from slicekit.controller.sources.guard import DropGuard

WHOLE_ANSWER = ""
"""Stands for all records together, where the key of one is expected."""

_State = dict[Slot, Hashable]
"""Each item with the key of the record whose answer left it out. None if it was removed by name."""
_Name = Hashable
"""A shape and a published name."""


def _name_of(slot: Slot) -> _Name:
    return item_id(slot)[:-1]


class Given:
    """How many items a source gives, in all and under each published name."""

    __slots__ = ("by_name", "total")

    def __init__(self) -> None:
        self.total = 0
        self.by_name: dict[_Name, int] = {}

    def add(self, slot: Slot) -> None:
        name = _name_of(slot)
        self.total += 1
        self.by_name[name] = self.by_name.get(name, 0) + 1

    def remove(self, slot: Slot) -> None:
        name = _name_of(slot)
        self.total -= 1
        self.by_name[name] -= 1
        if not self.by_name[name]:
            del self.by_name[name]


class Removals:
    """The kept items of one source. It is told of each item that comes or loses its last record."""

    def __init__(
        self, desired: Desired, given: Given, source: Source, retained: Retained, *, may_wait: bool
    ) -> None:
        self.unknown: set[Hashable] = set()
        """The records that have never been readable. Any stored item may be theirs."""
        self.unreadable: set[Hashable] = set()
        """The records that fail and have no last items, whether or not they are `unknown`."""
        self.flaws: dict[Hashable, Flaws] = {}
        """Of the records that have malformed items."""
        self._desired = desired
        self._retained = retained
        self._empty_wait = source.empty_wait if may_wait else 0
        self._unexplained_wait = source.unexplained_wait if may_wait else 0
        self._guard = DropGuard(source.max_drop) if source.max_drop else None
        self._given = given
        self._malformed: Counter[ItemId | None] = Counter()
        self._kept: dict[ItemId, dict[Slot, _State]] = {}
        self._inherited: _State = {}
        self._gone: _State = {}
        self._absent: _State = {}
        self._last_good: _State = {}
        self._garbled: dict[Hashable, _State] = {}
        self._unexplained: _State = {}
        self._unexplained_since = math.inf
        self._dropped: _State = {}
        self._newcomers: dict[Slot, None] = {}  # Those that have come since the guard tripped.
        self._emptied: dict[_Name, tuple[float, _State]] = {}  # With since when, in that order.
        self._refilled: _State = {}
        self._going: _State = {}
        self._passing = self._inherited, self._gone, self._absent, self._refilled, self._going

    def __contains__(self, slot: Slot) -> bool:
        return slot in self._kept.get(item_id(slot), ())

    def __iter__(self) -> Iterator[Slot]:
        return chain.from_iterable(self._kept.values())

    @property
    def is_in_doubt(self) -> bool:
        """Whether what is desired depends on what was stored, and not on the source alone."""
        return bool(self._kept or self.unknown or self.flaws)

    @property
    def is_empty(self) -> bool:
        """Whether a new one would do as well."""
        return not (self.is_in_doubt or self.unreadable or self._guard)

    # News from the records.

    def record_given(self, slot: Slot) -> None:
        """Notes that an item has got its first record."""
        identity = item_id(slot)
        name = identity[:-1]
        if not self._kept:
            return
        if slot in self._kept.get(identity, ()):
            self._release(slot)
        else:
            # It may have moved to another group. That is no loss, and its old place is wrong.
            self._keep_all(dict.fromkeys(self._kept.get(identity, ())), self._going)
            if self._dropped:
                self._newcomers[slot] = None
        if name in self._emptied:
            self._keep_all(self._emptied.pop(name)[1], self._refilled)

    def record_lost(self, slot: Slot, left_out_by: Hashable) -> None:
        """Notes that an item has lost its last record. `left_out_by` is as in `_State`."""
        self._keep(slot, self._gone if left_out_by is None else self._absent, left_out_by)

    def record_flaws(
        self, key: Hashable, flaws: Flaws, lost: Sequence[Slot], left_out_by: Hashable
    ) -> None:
        """Takes the malformed items that a record has now, and the items that it has just lost."""
        before = self.flaws.pop(key, ())
        if flaws:
            self.flaws[key] = flaws
        self._malformed.update(flaws)
        self._malformed.subtract(before)
        missing = self._gone if left_out_by is None else self._absent
        lost = list(lost)
        for identity in before:
            if self._malformed.get(identity) == 0:
                del self._malformed[identity]
                for slot in list(self._kept.get(identity, ())) if identity else ():
                    if slot in self._last_good:
                        self._keep(slot, missing, left_out_by)
                        lost.append(slot)
        for identity in filter(None, flaws):
            for slot, data in self._retained(identity):
                self._keep(slot, self._last_good, left_out_by)
                self._desired.put(slot, data)
            _, emptied = self._emptied.get(identity[:-1], (0, {}))
            if any(slot in emptied for slot in self._kept.get(identity, ())):
                self._keep_all(self._emptied.pop(identity[:-1])[1], self._refilled)
        # Which item a malformed key stands for can only be guessed: one that went as it came.
        junk, garbled = flaws.count(None), self._garbled.pop(key, {})
        room = min(junk, len(garbled) + max(junk - before.count(None), 0))
        for slot in lost if room > len(garbled) else ():
            is_guess = item_id(slot) not in self._malformed and self._may_guess(slot)
            if slot in missing and is_guess:
                self._keep(slot, garbled, left_out_by)
        if len(garbled) > room:
            state = self._unexplained if junk else missing
            self._keep_all(dict.fromkeys(garbled, left_out_by), state)
        elif garbled:
            self._garbled[key] = garbled

    def inherit(self, items: Iterable[tuple[Slot, bytes]], count: int = 0) -> None:
        """Keeps stored items that no record gives. A loss counts from them, or from `count`."""
        for slot, data in items:
            self._keep(slot, self._inherited, None)
            self._desired.put(slot, data)
        if self._guard:
            self._guard.count = max(self._guard.count, count, len(self._inherited))

    def record_first_answer(self, left_out_by: Hashable) -> None:
        missing = self._gone if left_out_by is None else self._absent
        self._keep_missing(dict.fromkeys(self._inherited, left_out_by), missing)

    def withdraw(self, slots: Iterable[Slot]) -> None:
        """Removes kept items, whatever they wait for."""
        withdrawn = dict.fromkeys(slots)
        self._keep_all(withdrawn, self._going)
        if self._guard:
            self._guard.discount(len(withdrawn))

    def disown(self, slot: Slot) -> None:
        """Takes an inherited item that has turned out to be another source's, and so is no loss."""
        if slot in self:
            self._keep(slot, self._going, None)
        if self._guard:
            self._guard.discount(1)

    # Decisions.

    @property
    def is_idle(self) -> bool:
        """Whether there is nothing to decide."""
        return not (self._kept or self._guard)

    def judge(self, now: float, *, is_complete: bool = True) -> None:
        """Decides on the items that have been lost, and removes a batch of those that may go.

        Without `is_complete`, a whole answer is still arriving, and what it lacks is not judged.
        """
        if self._refilled and is_complete:
            self.unknown |= self.unreadable
            self._keep_missing(self._refilled, self._absent)
        if self._unexplained and not (self.unknown or None in self._malformed):
            self._keep_all(self._unexplained, self._absent)
        self._unexplained_since = (
            min(self._unexplained_since, now) if self._unexplained else math.inf
        )
        lost = self._gone | (self._absent if is_complete else {})
        for slot in [each for each in lost if item_id(each) in self._malformed]:
            self._keep(slot, self._last_good, lost.pop(slot))
        if self._guard:
            lost = self._apply_limit(self._guard, lost, now, is_complete)
        for slot, left_out_by in lost.items():
            state, name = self._going, _name_of(slot)
            is_emptied = left_out_by is not None and name not in self._given.by_name
            if is_emptied and self._empty_wait and self._may_guess(slot):
                state = self._emptied.setdefault(name, (now, {}))[1]
            self._keep(slot, state, left_out_by)
        for slot in list(islice(reversed(self._going), BATCH)):
            self._remove(slot)

    def expire(self, as_of: float, failing: Collection[Hashable]) -> float:
        """Ends the waits that had lasted by `as_of`, when the source last confirmed its answer.

        The records in `failing` confirm nothing. Returns when the next wait ends.
        """
        ends_at, ended = math.inf, []
        for name, (since, state) in () if self._may_be_back else self._emptied.items():
            if as_of < since + self._empty_wait:
                ends_at = since + self._empty_wait
                break
            if _is_confirmed(state, failing):
                ended.append(name)
        for name in ended:
            since, state = self._emptied.pop(name)
            self._end_wait(state, since)
        if self._unexplained and not self._is_mostly_unreadable:
            unexplained_ends_at = self._unexplained_since + self._unexplained_wait
            if as_of < unexplained_ends_at:
                ends_at = min(ends_at, unexplained_ends_at)
            elif not any(key in failing for key in self.unknown):
                self._keep_all(dict.fromkeys(self._unexplained), self._gone)
                ends_at = as_of  # They have yet to be judged.
        return ends_at

    @property
    def is_busy(self) -> bool:
        """Whether `judge` has more to remove at once."""
        return bool(self._going)

    def end_waits(self) -> None:
        """Lets go all that `waits` tells of."""
        for state in self._dropped, self._unexplained, *(s for _, s in self._emptied.values()):
            self._end_wait(state, -math.inf)
        self._emptied.clear()
        if self._guard:
            self._guard.reset()

    def waits(self, failing: Collection[Hashable], *, is_answering: bool) -> Iterator[Wait]:
        """`failing` is as for `expire`. While a record `is_answering`, nothing is unexplained."""
        if self._guard and self._dropped:
            limit, peak = self._guard.limit, self._guard.peak
            yield _wait(
                "TooManyDropped",
                self._dropped,
                f"the source has dropped {peak - self._guard.count} of {peak} items, more than "
                f"{limit.share:.0%} in {limit.seconds:g} s, so {len(self._dropped)} are kept",
            )
        if emptied := [slot for _, state in self._emptied.values() for slot in state]:
            names = sorted({destination.name or "" for destination, _ in emptied})
            which = " for " + (names[0] or "the template's name") if names != [""] else ""
            which += f" and {len(names) - 1} more names" if names[1:] else ""
            is_confirmed = all(_is_confirmed(s, failing) for _, s in self._emptied.values())
            seconds = self._empty_wait if is_confirmed and not self._may_be_back else math.inf
            words = f"the source gives nothing{which}, so {_kept(emptied, seconds)}"
            yield _wait("WaitingToRemove", emptied, words)
        if self._unexplained and not is_answering:
            is_held = self._is_mostly_unreadable or any(key in failing for key in self.unknown)
            seconds = math.inf if is_held else self._unexplained_wait
            words = f"{_kept(self._unexplained, seconds)}, as what is unreadable may own some"
            yield _wait("WaitingToRemove", self._unexplained, words)

    @property
    def _is_mostly_unreadable(self) -> bool:
        """If so the source has failed as a whole, and no time makes that evidence."""
        return len(self.unknown) + self._malformed[None] > self._given.total

    @property
    def _may_be_back(self) -> bool:
        """Whether what cannot be read is enough to be most of the emptied items."""
        junk = len(self.unreadable) + self._malformed[None]
        return junk > self._given.total and 2 * junk > sum(
            len(s) for _, s in self._emptied.values()
        )

    def _may_guess(self, slot: Slot) -> bool:
        """False for an item that may grant something."""
        return self._desired.codec(slot).shape.wait_when_empty

    def _keep_missing(self, items: _State, missing: _State) -> None:
        """For items whose records are not known: whatever is unreadable may be giving them."""
        has_junk = None in self._malformed
        for slot, left_out_by in list(items.items()):
            is_unexplained = self.unknown or (has_junk and self._may_guess(slot))
            is_malformed = item_id(slot) in self._malformed
            state = self._unexplained if is_unexplained and not is_malformed else missing
            self._keep(slot, state, left_out_by)

    def _apply_limit(self, guard: DropGuard, lost: _State, now: float, is_complete: bool) -> _State:
        """Returns the items that the limit lets go."""
        unjudged = self._inherited, self._last_good, self._unexplained, *self._garbled.values()
        count = self._given.total + sum(map(len, unjudged))
        if not is_complete:  # A list brings its new members before it takes the old ones away.
            count = min(count + len(self._absent) + len(self._refilled), guard.count)
        if not guard.is_exceeded(count, now, is_tripped=bool(self._dropped)):
            self._newcomers.clear()
            return lost | self._dropped
        for slot in [each for each in lost if each not in self._newcomers]:
            self._keep(slot, self._dropped, lost.pop(slot))
        return lost

    def _end_wait(self, state: _State, since: float) -> None:
        for slot in list(state):
            if self._desired.codec(slot).is_whole_object:  # Its own wait has run meanwhile.
                self._remove(slot)
                self._desired.record_undesired_since(slot, since)
            else:
                self._keep(slot, self._going, None)

    def _keep(self, slot: Slot, state: _State, left_out_by: Hashable) -> None:
        states = self._kept.setdefault(item_id(slot), {})
        if slot in states:
            del states[slot][slot]
        states[slot], state[slot] = state, left_out_by
        is_lasting = not any(state is each for each in self._passing)
        if is_lasting and (data := self._desired.get(slot)):
            self._desired.put(slot, data)  # Another source's value may now come before this one.

    def _keep_all(self, items: _State, state: _State) -> None:
        for slot, left_out_by in list(items.items()):
            self._keep(slot, state, left_out_by)

    def _release(self, slot: Slot) -> None:
        identity = item_id(slot)
        state = self._kept[identity].pop(slot)
        del state[slot]
        if not self._kept[identity]:
            del self._kept[identity]
        if not self._unexplained:
            self._unexplained_since = math.inf
        for table in state, self._kept:
            if not table:
                table.clear()  # An emptied dict keeps its size.

    def _remove(self, slot: Slot) -> None:
        self._release(slot)
        self._newcomers.pop(slot, None)
        self._desired.remove(slot)


def _is_confirmed(state: _State, failing: Collection[Hashable]) -> bool:
    """Whether the records that left these items out still answer. After a restart, any may have."""
    return not (failing and any(key in failing or key == WHOLE_ANSWER for key in state.values()))


def _kept(items: Sized, seconds: float) -> str:
    subject = "1 item is kept" if len(items) == 1 else f"{len(items)} items are kept"
    return f"{subject} for {seconds:g} s" if seconds < math.inf else subject


def _wait(reason: str, items: Sized, words: str) -> Wait:
    return Wait(Problem(reason, f"{words}; {ALLOW_DROP_ADVICE}"), len(items))
