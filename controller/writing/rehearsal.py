"""Trying out the writes that a set of children needs, on a copy."""

from collections.abc import Awaitable, Callable, Sequence

import attrs

from slicekit.controller.kinds import Kind, object_key
from slicekit.controller.planning.items import Entries, Group, Tally
from slicekit.controller.planning.writes import Write
from slicekit.controller.writing.childset import ChildSet
from slicekit.controller.writing.equivalence import is_stored_already


@attrs.frozen
class RehearsedWrite:
    children: ChildSet
    key: str
    write: Write
    tally: Tally | None
    group_before: Group | None
    entries_before: Entries
    is_outdated: bool
    """Whether the child's metadata changes too."""


class Rehearsal:
    """Names that one owner would take, or would free, are so for the owners after it too."""

    def __init__(self, exists: Callable[[Kind, str], Awaitable[bool]]) -> None:
        """`exists` stands in for the conflict by which `run` learns that a name is taken."""
        self._exists = exists
        self._users: dict[tuple[Kind, str], str | None] = {}

    async def owner_writes(
        self, sets: Sequence[ChildSet]
    ) -> tuple[list[RehearsedWrite], list[str]]:
        """Changes `sets`, which are copies. Also says which whole objects' names are taken."""
        writes: list[RehearsedWrite] = []
        taken: dict[tuple[Kind | None, str], str] = {}
        # Whole objects are made first and deleted last, as a Service is around its slices.
        for children in sorted(sets, key=_order):
            codec, stamp = children.cache.marks.codec, children.blueprint.stamp
            name = object_key(stamp.namespace, stamp.name) if stamp else ""
            may_publish = (codec.parent_kind, name) not in taken or children.has_published
            if message := await self._rehearse(children, writes, may_publish):
                taken[codec.shape.kind, name] = message
        return writes, list(taken.values())

    async def _rehearse(
        self, children: ChildSet, writes: list[RehearsedWrite], may_publish: bool
    ) -> str | None:
        index, stamp, kind = children.index, children.blueprint.stamp, children.cache.kind

        def user_of(key: str) -> str | None:
            return self._users.get((kind, key), children.cache.user_of(key))

        pool = children.pool
        children.resume_pool()
        while True:
            children.update_policy(may_publish=may_publish, user_of=user_of)
            write = children.planner.next_write()
            if pool and pool.review(write):
                continue
            if write is None:
                return None
            key: str | None = write.name
            if not key:
                assert stamp
                key, problems = children.names.choose(stamp, user_of)
                if key is None:
                    return problems[0].message
            is_unseen = not write.name and (kind, key) not in self._users
            if is_unseen and stamp and stamp.has_fixed_names and await self._exists(kind, key):
                children.names.record_taken(key)
                continue
            slice_ = index.slices.get(key)
            if not is_stored_already(
                children.cache.marks.codec, children.cache.get(key), stamp, write
            ):
                before = (
                    (slice_.group, slice_.stored, slice_.is_outdated)
                    if slice_
                    else (None, {}, False)
                )
                tally = pool.tally if pool else None
                writes.append(RehearsedWrite(children, key, write, tally, *before))
            index.jobs.rotate()
            if write.verb == "delete":
                index.record_gone(key)
            else:
                index.record_stored(key, write.group, write.entries)
            self._users[kind, key] = None if write.verb == "delete" else children.owner_key


def _order(children: ChildSet) -> int:
    if not children.cache.marks.codec.is_whole_object:
        return 1
    return 0 if children.index.desired_count else 2
