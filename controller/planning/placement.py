"""Where unassigned items go.

A new item goes to the first of these that has room: a slice that is being written anyway; one that
would be deleted, or a placeholder; the fullest that takes all the new items; a new one.

A group is large from twice `max_items` items on, so the surge of a rollout splits no group that
fits one slice. There, a slice that holds `fill_items` has no room, unless no slice can be created.

In a group of several slices, a new item goes only to a slice of its own cohort, while the bound
below allows. So a rollout drains the old slices without refilling them. No item moves for its
cohort.

After a scale-down, the emptiest slices are merged until a group of `n` items and `b` bytes has at
most `2 * ceil(n / max_items + b / max_bytes) + 1`. In a large group, `fill_items` stands for
`max_items`.
"""

from collections.abc import Container

import attrs

from slicekit.controller.planning.index import SliceIndex
from slicekit.controller.planning.items import Entries
from slicekit.controller.planning.limits import weight
from slicekit.controller.planning.slices import GroupState, Slice
from slicekit.controller.planning.writes import Policy, Write

# A rollout has two cohorts, or a few more if it is changed halfway. Many at once are no rollout.
_MOST_COHORTS = 4


@attrs.frozen
class Placement:
    index: SliceIndex
    policy: Policy

    def place(self, state: GroupState) -> Write | None:
        """An allowed write that stores unassigned items of a group, in the first of these:

        1. a slice that needs a write anyway;
        2. a slice that would otherwise be deleted, or is a placeholder;
        3. the fullest slice that can take them all;
        4. a new slice;
        5. if that is not allowed, any slice that has room.
        """
        if not state.unassigned:
            return None
        if write := self._join_pending_write(state):
            return write
        if not state.unassigned:  # The slices stored them all already.
            return None
        cohort = state.unassigned.first_cohort if self._separates_cohorts(state) else None
        if write := self._recycle(state, cohort) or self._squeeze_in(state, cohort):
            return write
        if self.policy.allows("create", "", state.group):
            return Write("create", "", state.group, self._top_up({}, 0, state, cohort))
        return self._use_any_room(state)

    def fill_another(self, state: GroupState, taken: Container[str]) -> Write | None:
        """A create beside those that are storing the `taken` keys, if it would be a full slice.

        The rest waits for those, since it may fit into a slice that is written anyway.
        """
        cohort = state.unassigned.first_cohort if self._separates_cohorts(state) else None
        entries = self._top_up({}, 0, state, cohort, taken)
        is_full = len(entries) == self._fill(state)
        return Write("create", "", state.group, entries) if is_full else None

    def fill(self, slice_: Slice, *, is_last_resort: bool = False) -> Write | None:
        """A slice with its own items right, and as many unassigned ones as it has room for.

        None if that is what it stores. The write may be one that the policy does not allow.
        As a last resort, it mixes cohorts and fills the slice to its limit.
        """
        state = self.index.groups[slice_.group]
        kept = {key: slice_.stored[key] for key in self.index.kept_keys(slice_)}
        entries = slice_.assigned | kept
        size = slice_.size + sum(map(weight, kept.values()))
        if not self.index.limits.allow(len(entries), size):
            return None
        if is_last_resort:
            self._top_up(entries, size, state, None, most=self.index.limits.items)
        elif state.unassigned:
            cohort = slice_.cohort if self._separates_cohorts(state) else None
            self._top_up(entries, size, state, cohort)
        if entries == slice_.stored and not slice_.is_outdated:
            return None
        return Write("update", slice_.name, slice_.group, entries)

    def _fill(self, state: GroupState) -> int:
        return self.index.limits.fill_for(state.count)

    def _separates_cohorts(self, state: GroupState) -> bool:
        """Cohorts are kept apart only in a group that needs several slices and can afford more."""
        limits = self.index.limits
        return (
            0 < state.unassigned.cohort_count <= _MOST_COHORTS
            and state.count > limits.items
            and state.occupied + 1 < limits.most_slices(state.count, state.size)
        )

    def _may_update(self, slice_: Slice, state: GroupState) -> bool:
        return not slice_.is_closed and self.policy.allows("update", slice_.name, state.group)

    def _add_items(self, slice_: Slice, *, is_last_resort: bool = False) -> Write | None:
        write = self.fill(slice_, is_last_resort=is_last_resort)
        return write if write and not write.entries.keys() <= slice_.stored.keys() else None

    def _join_pending_write(self, state: GroupState) -> Write | None:
        for slice_ in list(state.dirty):
            if len(slice_.assigned) < self._fill(state) and self._may_update(slice_, state):
                self.index.claim(slice_)
                needs_write = slice_.assigned != slice_.stored or slice_.is_outdated
                if needs_write and (write := self._add_items(slice_)):
                    return write
        return None

    def _recycle(self, state: GroupState, cohort: str | None) -> Write | None:
        unassigned = state.unassigned.entries
        for slice_ in self.index.vacant:
            if slice_.group.family != state.group.family or not self._may_update(slice_, state):
                continue
            kept = self.index.kept_keys(slice_)
            if not kept:
                return Write("update", slice_.name, state.group, self._top_up({}, 0, state, cohort))
            # All its items change group together, as after a change of port, so they stay in it.
            if all(key in unassigned for key in kept):
                entries = {key: unassigned[key] for key in kept}
                if self.index.limits.allow(len(entries), sum(map(weight, entries.values()))):
                    return Write("update", slice_.name, state.group, entries)
        return None

    def _squeeze_in(self, state: GroupState, cohort: str | None) -> Write | None:
        limits = self.index.limits
        room = self._fill(state) - state.unassigned.count(cohort)
        for count in sorted((count for count in state.by_count if count <= room), reverse=True):
            for slice_ in state.by_count[count]:
                fits = slice_.size + state.unassigned.size <= limits.bytes
                suits = fits and cohort in (None, slice_.cohort) and self._may_update(slice_, state)
                if suits and (write := self._add_items(slice_)):
                    return write
        return None

    def _use_any_room(self, state: GroupState) -> Write | None:
        for slice_ in state.slices():
            has_room = len(slice_.assigned) < self.index.limits.items
            suits = has_room and self._may_update(slice_, state)
            if suits and (write := self._add_items(slice_, is_last_resort=True)):
                return write
        return None

    def _top_up(
        self,
        entries: Entries,
        size: int,
        state: GroupState,
        cohort: str | None,
        taken: Container[str] = (),
        most: int | None = None,
    ) -> Entries:
        most = most or self._fill(state)
        for key, data in state.unassigned.items(cohort):
            if key not in entries and key not in taken:
                size += weight(data)
                if len(entries) >= most or size > self.index.limits.bytes:
                    break
                entries[key] = data
        return entries
