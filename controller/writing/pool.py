"""The count and the generation that all the slices of one name carry. No I/O.

A reader looks only at the slices of the highest generation, and takes them for complete once it
has as many as they say. So a change that needs several writes starts a new generation, with the
count that it will end at, and every slice is written once for that. Until the last one is, readers
see that the pool is incomplete, and never an item twice. A change within one slice is one write, in
the same generation.
"""

from slicekit.controller.planning.index import SliceIndex
from slicekit.controller.planning.items import Entries, Tally
from slicekit.controller.planning.planner import Planner
from slicekit.controller.planning.writes import Write


class Pool:
    """It keeps nothing that is not in the slices, so another leader can finish a generation."""

    def __init__(self, planner: Planner) -> None:
        self.tally = Tally(0, 0)
        """What is to be written. A slice that has another is outdated."""
        self.has_news = True
        """Whether the desired items have changed since the last review, or others have written."""
        self._planner = planner
        self._stored: dict[str, Tally] = {}

    def record(self, key: str, tally: Tally | None) -> None:
        if tally is None:
            self._stored.pop(key, None)
        else:
            self._stored[key] = tally

    def resume(self) -> bool:
        """After news, goes back to the latest tally that is stored. True if that is another."""
        before, self.tally = self.tally, self._latest if self.has_news else self.tally
        return self.tally != before

    def review(self, write: Write | None) -> bool:
        """Starts a generation if the next write needs one, or the count is wrong without a write.

        True if so, and the write has to be planned again.
        """
        index = self._planner.index
        if write is None:
            # The forecast can be wrong, as when the server refuses a write.
            if index.jobs.postponed or _count(self._planner) == self.tally.slices:
                return False
        elif self._fits_generation(write):
            self.has_news = False
            return False
        self.has_news = False
        for slice_ in [each for each in index.slices.values() if not each.is_closed]:
            index.record_stored(slice_.name, slice_.group, slice_.stored, is_outdated=True)
            # A merge would move items into an emptied slice, and then out of it again.
            is_spare = not slice_.assigned and slice_.name != self._planner.policy.anchor
            if is_spare and index.groups[slice_.group].occupied:
                index.close(slice_)
        count = _count(self._planner) if write is None else self._forecast()
        self.tally = Tally(self._latest.generation + 1, count)
        return True

    @property
    def _latest(self) -> Tally:
        return max(self._stored.values(), default=Tally(0, 0))

    def _fits_generation(self, write: Write) -> bool:
        written = [key for key, tally in self._stored.items() if tally == self.tally]
        if self.has_news and len(written) >= self.tally.slices:
            return write.verb == "update" and _is_only_write(self._planner.index, write)
        if self.has_news and self._forecast() != self.tally.slices:
            return False
        if not written or (write.verb == "delete" and write.name not in written):
            return True
        slices = self._planner.index.slices
        after = [slices[key].stored for key in written if key != write.name and key in slices]
        after += [] if write.verb == "delete" else [write.entries]
        return len(after) != self.tally.slices or _has_each_once(self._planner.index, after)

    def _forecast(self) -> int:
        """The count after all the writes that are needed now, from making them on a copy."""
        index = self._planner.index
        trial = Planner(SliceIndex(index.limits), self._planner.policy)
        for each in index.slices.values():
            flags = {"is_outdated": each.is_outdated, "is_retired": each.is_closed}
            trial.index.record_stored(each.name, each.group, each.stored, **flags)
        index.copy_desired(trial.index)
        for state in index.groups.values():
            for key in state.withheld:
                trial.index.withhold(state.group, key)
        created = 0
        while write := trial.next_write():
            trial.index.jobs.rotate()
            if write.verb == "delete":
                trial.index.record_gone(write.name)
                continue
            created += write.verb == "create"
            anchor = trial.policy.anchor
            new_name = anchor if anchor and anchor not in trial.index.slices else f"#{created}"
            trial.index.record_stored(write.name or new_name, write.group, write.entries)
        return _count(trial)


def _count(planner: Planner) -> int:
    """The slices that are to stay."""
    deletes = sum(write.verb == "delete" for write in planner.placeholder_writes())
    return planner.index.open_slices() - deletes


def _is_only_write(index: SliceIndex, write: Write) -> bool:
    for state in index.groups.values():
        if not all(key in write.entries for key in state.unassigned.entries):
            return False
        for slice_ in state.dirty:
            is_right = slice_.assigned == slice_.stored and not slice_.is_outdated
            if slice_.name != write.name and not is_right:
                return False
    return True


def _has_each_once(index: SliceIndex, slices: list[Entries]) -> bool:
    """Whether these slices have no item twice, and every desired one that is published."""
    keys = {key for entries in slices for key in entries}
    desired = {key for _, entries in index.desired() for key in entries}
    published = {key for slice_ in index.slices.values() for key in slice_.stored}
    return len(keys) == sum(map(len, slices)) and desired & published <= keys
