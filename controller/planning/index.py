"""Which desired item belongs in which slice.

A desired item is in one of three states:

- *assigned* to one slice that is known to store its key, perhaps with an older value;
- *unassigned*, until a write has stored it somewhere;
- *withheld*, because the server may refuse it.

Only a stored slice can be assigned an item, so planning a write changes nothing here.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from slicekit.controller.planning.items import Entries, Group
from slicekit.controller.planning.jobs import Jobs
from slicekit.controller.planning.limits import Limits, weight
from slicekit.controller.planning.slices import GroupState, Job, Slice
from slicekit.controller.planning.unstored import Unstored


class SliceIndex:
    """What is desired and what is stored under one name. Every change costs its own size."""

    __slots__ = (
        "_keepers",
        "_open_by_family",
        "_unplaced",
        "groups",
        "groups_with_unassigned",
        "jobs",
        "limits",
        "slices",
        "unstored",
        "vacant",
    )

    def __init__(self, limits: Limits, clock: Callable[[], float] = float) -> None:
        """`clock` dates the differences in `unstored`. No plan depends on it."""
        self.limits = limits
        self.slices: dict[str, Slice] = {}
        self.groups: dict[Group, GroupState] = {}
        self.groups_with_unassigned: dict[GroupState, None] = {}
        self.vacant: dict[Slice, None] = {}
        """The open slices that are assigned nothing."""
        self.jobs = Jobs()
        self.unstored = Unstored(clock)
        """Slices, and the items that are unassigned or withheld."""
        # The keys that no slice may give up, with the groups in which they have no slice yet.
        # At a cold start that is every key, so a single group gets no tuple.
        self._unplaced: dict[str, GroupState | tuple[GroupState, ...]] = {}
        # The slices whose job ended while they had to keep such a key.
        self._keepers: dict[str, dict[Slice, None]] = {}
        self._open_by_family: Counter[bytes] = Counter()

    # Queries.

    def desired_value(self, group: Group, key: str) -> bytes | None:
        state = self.groups.get(group)
        return state.desired(key) if state else None

    def desired(self) -> Iterator[tuple[Group, Entries]]:
        """All desired items, in parts. A group may come several times."""
        for state in list(self.groups.values()):
            yield state.group, state.withheld | state.unassigned.entries
        for slice_ in list(self.slices.values()):
            yield slice_.group, slice_.assigned

    def copy_desired(self, other: "SliceIndex") -> None:
        for group, entries in self.desired():
            state = self.groups[group]
            for key, data in entries.items():
                holder = state.holders.get(key)
                cohort = holder.cohort if holder else state.unassigned.cohort_of(key)
                other.desire(group, key, data, cohort)

    @property
    def desired_count(self) -> int:
        return sum(state.count for state in self.groups.values())

    def is_filled_in_part(self, group: Group) -> bool:
        state = self.groups.get(group)
        return state is not None and self.limits.fill_for(state.count) < self.limits.items

    def unstored_since(self, job: Job) -> float:
        """For a group, the time of the item that is next in line."""
        if isinstance(job, Slice):
            return self.unstored.since(job)
        return self.unstored.since(job, next(iter(job.unassigned.entries), None))

    def kept_keys(self, slice_: Slice) -> list[str]:
        """The keys that it is not assigned, but must keep until they are stored elsewhere."""
        if not self._unplaced:
            return []
        return [k for k in slice_.stored if k in self._unplaced and k not in slice_.assigned]

    def groups_awaiting(self, key: str) -> tuple[GroupState, ...]:
        states = self._unplaced.get(key, ())
        return states if isinstance(states, tuple) else (states,)

    def open_slices(self, family: bytes | None = None) -> int:
        """Of one family, or of all."""
        return self._open_by_family.total() if family is None else self._open_by_family[family]

    # Changes to what is desired.

    def desire(self, group: Group, key: str, data: bytes, cohort: str = "") -> bytes | None:
        """Returns the value that was desired before."""
        state = self._state(group)
        old = state.desired(key)
        if old == data:
            return old
        state.count += old is None
        state.size += weight(data) - (weight(old) if old else 0)
        if old is not None:
            self._detach(state, key)
        self._attach(state, key, data, cohort)
        job = state if key in state.unassigned.entries else state.holders[key]
        self.jobs.mark(job, is_changed=True)
        return old

    def undesire(self, group: Group, key: str) -> bool:
        """False if it was not desired."""
        state = self.groups.get(group)
        if not state or not state.desired(key):
            return False
        state.count -= 1
        state.size -= weight(self._detach(state, key))
        self.unstored.pop(state, key)
        if holder := state.holders.get(key):
            self.jobs.mark(holder, is_changed=True)
        self._drop_if_unused(state)
        return True

    def withhold(self, group: Group, key: str, *, keep_stored: bool = True) -> None:
        """Leaves a desired item out of every write, until it changes or is released.

        With `keep_stored`, whatever is stored under its key stays, in any group.
        """
        state = self.groups[group]
        state.withheld[key] = self._detach(state, key)
        if keep_stored:
            self._mark_unplaced(state, key)

    def record_refused(self, group: Group, key: str) -> None:
        """Notes that a withheld item is known to be refused, so that nothing waits for it."""
        state = self.groups.get(group)
        if state and key in state.withheld:
            self.unstored.record_refused(state, key)

    def release(self, group: Group, key: str) -> None:
        state = self.groups.get(group)
        if state and key in state.withheld:
            self._attach(state, key, self._detach(state, key), "")

    # Changes to what is stored.

    def record_stored(
        self,
        name: str,
        group: Group,
        entries: Entries,
        *,
        is_outdated: bool = False,
        is_retired: bool = False,
    ) -> None:
        """The server stores this slice. A retired one is replaced, and gets no more items."""
        slice_ = self.slices.get(name)
        if slice_ and (slice_.group != group or slice_.is_closed):
            self.record_gone(name)
            slice_ = None
        state = self._state(group)
        if slice_ is None:
            slice_ = self.slices[name] = Slice(name, group)
            state.by_count.setdefault(0, {})[slice_] = self.vacant[slice_] = None
            self._open_by_family[group.family] += 1
        if is_retired:
            self.close(slice_)
        self._replace_stored(state, slice_, entries)
        slice_.is_outdated = is_outdated
        self.claim(slice_)
        self._touch(state, slice_)
        self.jobs.queue_stalled()

    def record_covered(self, slice_: Slice, sent_at: float) -> float:
        """Notes that our write of a slice is stored. Returns the time of its oldest change.

        What still differs has changed since the write was sent.
        """
        since = self.unstored.pop(slice_)
        is_right = slice_.assigned == slice_.stored
        if not is_right or slice_.is_outdated:
            self.unstored.extend(slice_, since=sent_at)
        self.jobs.mark(slice_, is_changed=not is_right and not self.kept_keys(slice_))
        return since

    def record_gone(self, name: str) -> None:
        if slice_ := self.slices.pop(name, None):
            state = self.groups[slice_.group]
            self.close(slice_)
            self._replace_stored(state, slice_, {})
            _remove_from_bucket(state, slice_)
            self.finish(slice_)
            self._drop_if_unused(state)

    # Changes that the planner makes.

    def claim(self, slice_: Slice) -> None:
        """Assigns to a slice the unassigned items whose keys it stores already."""
        if len(slice_.assigned) == len(slice_.stored):
            return
        state = self.groups[slice_.group]
        for key in [key for key in slice_.stored if key not in slice_.assigned]:
            data = state.unassigned.entries.get(key)
            if data and self._has_room(slice_, data):
                slice_.cohort = state.unassigned.cohort_of(key) or slice_.cohort
                self._assign(state, slice_, key, self._detach(state, key))
            else:
                state.holders.setdefault(key, slice_)

    def close(self, slice_: Slice) -> None:
        if not slice_.is_closed:
            state = self.groups[slice_.group]
            for key in list(slice_.assigned):
                self._leave_unassigned(state, key, self._detach(state, key), slice_.cohort)
            slice_.is_closed = True
            del self.vacant[slice_]
            self._open_by_family[slice_.group.family] -= 1

    def finish(self, job: Job) -> None:
        """The job needs no write, for now."""
        self.jobs.finish(job)
        if isinstance(job, Slice):
            self.unstored.pop(job)
            _discard(self.groups[job.group].dirty, job)
            if job.assigned == job.stored:
                job.assigned = job.stored
            self._await_kept_keys(job)

    def stall(self, job: Job) -> None:
        """The job needs a write that is not allowed."""
        self.jobs.stall(job)
        if isinstance(job, Slice):
            self._await_kept_keys(job)

    def _await_kept_keys(self, slice_: Slice) -> None:
        for key in self.kept_keys(slice_):
            self._keepers.setdefault(key, {})[slice_] = None

    def _state(self, group: Group) -> GroupState:
        return self.groups.get(group) or self.groups.setdefault(group, GroupState(group))

    def _drop_if_unused(self, state: GroupState) -> None:
        if not state.count and not state.by_count:
            del self.groups[state.group]

    def _replace_stored(self, state: GroupState, slice_: Slice, entries: Entries) -> None:
        for key in [key for key in slice_.stored if key not in entries]:
            if key in slice_.assigned:
                self._leave_unassigned(state, key, self._detach(state, key), slice_.cohort)
            if state.holders.get(key) is slice_:
                del state.holders[key]
        _remove_from_bucket(state, slice_)
        _unshare_assigned(slice_)  # Afterwards it could not be told that the dict is shared.
        slice_.stored = entries
        state.by_count.setdefault(len(entries), {})[slice_] = None

    def _has_room(self, slice_: Slice, data: bytes) -> bool:
        fits = self.limits.allow(len(slice_.assigned) + 1, slice_.size + weight(data))
        return fits and not slice_.is_closed

    def _attach(self, state: GroupState, key: str, data: bytes, cohort: str) -> None:
        holder = state.holders.get(key)
        if holder and self._has_room(holder, data):
            holder.cohort = holder.cohort or cohort
            self._assign(state, holder, key, data)
        else:
            self._leave_unassigned(state, key, data, cohort)

    def _assign(self, state: GroupState, slice_: Slice, key: str, data: bytes) -> None:
        if not slice_.assigned:
            state.occupied += 1
            _discard(self.vacant, slice_)
        if slice_.stored[key] == data:
            data = slice_.stored[key]  # One copy in memory instead of two.
        _unshare_assigned(slice_)[key] = data
        slice_.size += weight(data)
        state.holders[key] = slice_
        self.unstored.extend(slice_, since=self.unstored.pop(state, key))
        self._touch(state, slice_)

    def _leave_unassigned(self, state: GroupState, key: str, data: bytes, cohort: str) -> None:
        state.unassigned.add(key, data, cohort)
        self._mark_unplaced(state, key)
        self.unstored.add(state, key)
        self.groups_with_unassigned[state] = None
        self.jobs.add(state)

    def _detach(self, state: GroupState, key: str) -> bytes:
        """Takes a desired item out of whichever of the three states it is in."""
        if key in state.unassigned.entries:
            data = state.unassigned.pop(key)
            if not state.unassigned:
                _discard(self.groups_with_unassigned, state)
                self.jobs.finish(state)
        elif key in state.withheld:
            data = state.withheld.pop(key)
        else:
            slice_ = state.holders[key]
            data = _unshare_assigned(slice_).pop(key)
            slice_.size -= weight(data)
            if not slice_.assigned:
                state.occupied -= 1
                self.vacant[slice_] = None
            self._touch(state, slice_)
            self.unstored.extend(state, key, since=self.unstored.since(slice_))
            return data
        self._unmark_unplaced(state, key)
        return data

    def _mark_unplaced(self, state: GroupState, key: str) -> None:
        others = self.groups_awaiting(key)
        self._unplaced[key] = (*others, state) if others else state

    def _unmark_unplaced(self, state: GroupState, key: str) -> None:
        if others := tuple(each for each in self.groups_awaiting(key) if each is not state):
            self._unplaced[key] = others
        else:
            self._unplaced.pop(key, None)
        if not self._unplaced:
            self._unplaced.clear()  # This frees the table.
        for slice_ in self._keepers.pop(key, ()) if self._keepers else ():
            if self.slices.get(slice_.name) is slice_:
                self._touch(self.groups[slice_.group], slice_)

    def _touch(self, state: GroupState, slice_: Slice) -> None:
        state.dirty[slice_] = None
        self.unstored.add(slice_)
        self.jobs.add(slice_)


def _unshare_assigned(slice_: Slice) -> Entries:
    """Its assigned items, in a dict that is not shared with what is stored."""
    if slice_.assigned is slice_.stored:
        slice_.assigned = dict(slice_.stored)
    return slice_.assigned


def _discard(jobs: dict[Any, None], job: Job) -> None:
    jobs.pop(job, None)
    if not jobs:
        jobs.clear()  # This frees the table, which every owner at rest would otherwise keep.


def _remove_from_bucket(state: GroupState, slice_: Slice) -> None:
    bucket = state.by_count[len(slice_.stored)]
    del bucket[slice_]
    if not bucket:
        del state.by_count[len(slice_.stored)]
