"""Working out afresh what a SliceIndex keeps up to date change by change."""

from collections.abc import Iterator

from slicekit.controller.planning.index import SliceIndex
from slicekit.controller.planning.limits import weight
from slicekit.controller.planning.slices import GroupState, Slice


def audit(index: SliceIndex) -> Iterator[str | None]:
    """One step for each slice and group, which yields what is wrong with it, if anything.

    The index may change between two steps.
    """
    for name in list(index.slices):
        if slice_ := index.slices.get(name):
            yield _slice_mistake(index, slice_)
    for group in list(index.groups):
        if state := index.groups.get(group):
            yield _group_mistake(index, state)


def _slice_mistake(index: SliceIndex, slice_: Slice) -> str | None:
    holders = index.groups[slice_.group].holders
    if slice_.size != sum(map(weight, slice_.assigned.values())):
        return f"the size of {slice_.name} was wrong"
    if any(holders.get(key) is not slice_ or key not in slice_.stored for key in slice_.assigned):
        return f"{slice_.name} was assigned an item that it does not hold"
    right = slice_.assigned | {key: slice_.stored[key] for key in index.kept_keys(slice_)}
    can_be_written = not slice_.is_closed and index.limits.allow(
        len(right), sum(map(weight, right.values()))
    )
    needs_write = slice_.is_outdated or right != slice_.stored
    if needs_write and can_be_written and slice_ not in index.jobs:
        return f"{slice_.name} needed a write, but was not queued"
    return None


def _group_mistake(index: SliceIndex, state: GroupState) -> str | None:
    assigned = [len(slice_.assigned) for slice_ in state.slices()]
    count = sum(assigned) + len(state.unassigned) + len(state.withheld)
    if (state.count, state.occupied) != (count, sum(map(bool, assigned))):
        return "the count of a group was wrong"
    if state.unassigned and state not in index.jobs:
        return "items were unassigned, but not queued"
    return None
