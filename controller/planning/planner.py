"""Choosing the next write.

Writes are planned one at a time, each against what the server is known to store. So changes that
arrive meanwhile join the next write, and a crash between two writes is only a restart. Only
writes that cannot depend on each other may be in flight together: creates of full slices, or
updates that move no item.

One rule keeps a desired item from ever being absent: a slice gives up no key that is unassigned or
withheld. To move an item, for whatever reason, is to make it unassigned and let that rule work.
"""

import heapq
from collections.abc import Sequence

from slicekit.controller.planning.index import SliceIndex
from slicekit.controller.planning.items import NO_HEADER, Group
from slicekit.controller.planning.placement import Placement
from slicekit.controller.planning.slices import GroupState, Job, Slice
from slicekit.controller.planning.writes import Policy, Write


class Planner:
    __slots__ = ("_placement", "index", "policy")

    def __init__(self, index: SliceIndex, policy: Policy = Policy()) -> None:  # noqa: B008
        self.index = index
        self.policy = policy
        self._placement = Placement(index, policy)

    def set_policy(self, policy: Policy) -> None:
        if policy != self.policy:
            self.policy = policy
            self._placement = Placement(self.index, policy)
            self.index.jobs.queue_stalled()

    def next_write(self) -> Write | None:
        """The allowed write to make now, if any. It stays the answer until it is recorded.

        It is for `index.jobs.current`, or for a placeholder if there is no current job.
        """
        index = self.index
        while job := index.jobs.current:
            self._merge_if_sparse(job if isinstance(job, GroupState) else index.groups[job.group])
            write = self._placement.place(job) if isinstance(job, GroupState) else self._mend(job)
            is_wanted = self.policy.may_repair or index.jobs.is_changed(job)
            if write and is_wanted and self.policy.allows(write.verb, write.name, write.group):
                if job is index.jobs.current:
                    return write
            elif write or self._awaits_placement(job):
                index.stall(job)
            else:
                index.finish(job)
        # A postponed write may yet fill an empty slice, or make a placeholder needless.
        if index.jobs.postponed or not self.policy.may_repair:
            return None
        for write in self.placeholder_writes():
            if self.policy.allows(write.verb, write.name, write.group):
                return write
        return None

    def create_beside(self, in_flight: Sequence[Write]) -> Write | None:
        """If the next write is a create, one whose items are in none of these creates."""
        write = self.next_write()
        if not write or write.verb != "create" or not write.entries:
            return None
        taken = {key for each in in_flight for key in each.entries}
        return self._placement.fill_another(self.index.groups[write.group], taken)

    def may_overlap(self, write: Write) -> bool:
        """Whether it is an update that moves no item, in a group whose slices are filled in part.

        Such a group has more slices, and a failure that touches them all must not take longer.
        """
        index, slice_ = self.index, self.index.slices.get(write.name)
        if write.verb != "update" or not slice_ or not index.is_filled_in_part(write.group):
            return False
        dropped = slice_.stored.keys() - write.entries.keys()
        return (
            slice_.group == write.group
            and write.entries.keys() <= slice_.stored.keys()
            and not any(index.desired_value(write.group, key) for key in dropped)
        )

    def placeholder_writes(self) -> list[Write]:
        """The writes, allowed or not, that would leave exactly the empty slices that are wanted."""
        index, anchor = self.index, self.policy.anchor
        lacks_anchor = anchor is not None and anchor not in index.slices
        writes = []
        for slice_ in index.vacant:
            if not index.kept_keys(slice_) and (write := self._retire(slice_)):
                writes.append(write)
        for group in self.policy.placeholders:
            if lacks_anchor or not index.open_slices(group.family):
                writes.append(Write("create", "", group, {}))
        return writes

    def _mend(self, slice_: Slice) -> Write | None:
        """The next write on the way to making a slice right."""
        index = self.index
        if slice_.assigned and slice_.assigned == slice_.stored:
            return self._placement.fill(slice_) if slice_.is_outdated else None
        index.claim(slice_)
        # What it has to keep is stored elsewhere first. Then one write can finish this slice.
        for state in self._groups_that_it_waits_for(slice_):
            if write := self._placement.place(state):
                return write
        if slice_.assigned or index.kept_keys(slice_):
            return None if slice_.is_closed else self._placement.fill(slice_)
        # New slices come before old ones go, and placing may well find a use for this one.
        for state in list(index.groups_with_unassigned):
            if write := self._placement.place(state):
                return write
        return self._retire(slice_)

    def _groups_that_it_waits_for(self, slice_: Slice) -> dict[GroupState, None]:
        return {
            state: None
            for key in self.index.kept_keys(slice_)
            for state in self.index.groups_awaiting(key)
            if key in state.unassigned.entries
        }

    def _awaits_placement(self, job: Job) -> bool:
        if isinstance(job, GroupState):
            return bool(job.unassigned)
        return bool(self._groups_that_it_waits_for(job))

    def _retire(self, slice_: Slice) -> Write | None:
        """Deletes a slice with nothing left in it, unless it is needed as a placeholder."""
        group = self._placeholder_for(slice_)
        if group is None:
            may_empty = self.policy.may_empty and slice_.stored
            if may_empty and not self.policy.allows("delete", slice_.name, slice_.group):
                return Write("update", slice_.name, slice_.group, {})
            return Write("delete", slice_.name, slice_.group, {})
        is_right = group == slice_.group and not slice_.stored and not slice_.is_outdated
        return None if is_right else Write("update", slice_.name, group, {})

    def _placeholder_for(self, slice_: Slice) -> Group | None:
        if slice_.is_closed:
            return None
        family, is_anchor = slice_.group.family, slice_.name == self.policy.anchor
        # An empty child without its header can mean something else entirely. A NetworkPolicy
        # without `podSelector` and without rules cuts off its whole namespace.
        if self.policy.keeps_last and slice_.group.header != NO_HEADER:
            return slice_.group if is_anchor or self.index.open_slices() == 1 else None
        if is_anchor or self.index.open_slices(family) == 1:
            return next((each for each in self.policy.placeholders if each.family == family), None)
        return None

    def _merge_if_sparse(self, state: GroupState) -> None:
        """Closes the emptiest slices of a group that has more than its bound."""
        limits = self.index.limits
        excess = state.occupied - limits.most_slices(state.count, state.size)
        if excess <= 0 or not self.policy.allows("create", "", state.group):
            return

        def fullness(slice_: Slice) -> float:
            return max(len(slice_.assigned) / limits.items, slice_.size / limits.bytes)

        occupied = (s for s in state.slices() if s.assigned and s.name != self.policy.anchor)
        for slice_ in heapq.nsmallest(excess, occupied, key=fullness):
            self.index.close(slice_)
