"""The children of one owner, shape and published name, and what is to be written to them."""

import enum
from collections.abc import Callable
from itertools import count

import attrs
import orjson

from slicekit.controller.planning.index import SliceIndex
from slicekit.controller.planning.items import Group
from slicekit.controller.planning.objects import APPLIED_ANNOTATION, applied_hash
from slicekit.controller.planning.planner import Planner
from slicekit.controller.planning.writes import Policy, Target, Write
from slicekit.controller.writing.child import Child, covers
from slicekit.controller.writing.children import ChildCache
from slicekit.controller.writing.marks import Stamp, Standing, controller_reference
from slicekit.controller.writing.tracking import Tracking


@attrs.frozen
class Blueprint:
    """What an owner's template asks of one shape's children."""

    stamp: Stamp | None
    """None while the children are only being deleted."""
    placeholders: tuple[Group, ...] = ()
    keeps_last: bool = False
    may_create: bool = True
    is_urgent: bool = False


class Finding(enum.Flag):
    """What a change to a child means, beyond the write that it may need."""

    NOTHING = 0
    OWNER_IN_DOUBT = enum.auto()
    """It suggests that our copy of the owner is old, as when the child has been collected."""
    NEEDS_REPAIR = enum.auto()
    UNDONE = enum.auto()
    """It has lost items or marks that it had from us."""


class ChildSet:
    __slots__ = (
        "_number",
        "_taken",
        "blueprint",
        "cache",
        "index",
        "is_closed",
        "owner_key",
        "planner",
    )

    def __init__(self, cache: ChildCache, owner_key: str, blueprint: Blueprint) -> None:
        self.cache = cache
        self.owner_key = owner_key
        self.blueprint = blueprint
        self.index = SliceIndex(cache.marks.codec.limits)
        self.planner = Planner(self.index)
        self.is_closed = False
        self._taken: tuple[str, ...] = ()  # Names of objects that are not in the cache.
        self._number = 0

    def close(self) -> None:
        self.is_closed = True

    def set_blueprint(self, blueprint: Blueprint) -> None:
        """The caller records every child again afterwards."""
        self.blueprint = blueprint

    def record(self, key: str, child: Child | None) -> Finding:
        """Tells the planner about a child. None if it is gone, or no longer in this set."""
        stamp, before = self.blueprint.stamp, self.index.slices.get(key)
        if child is None:
            self.index.record_gone(key)
            return ~Finding.NOTHING if before else Finding.NOTHING
        standing = self._standing(child)
        finding = Finding.NOTHING
        if standing in (Standing.ORPHAN, Standing.SUPERSEDED, None):
            finding |= Finding.OWNER_IN_DOUBT
        if standing is None:
            self.index.record_gone(key)
            return finding
        is_outdated = standing is not Standing.RIGHT or not child.is_tidy
        if before and (before.group, before.stored) != (child.group, child.entries):
            finding |= Finding.NEEDS_REPAIR | Finding.UNDONE
        elif before and is_outdated and not before.is_outdated:
            finding |= Finding.NEEDS_REPAIR
            if stamp and not stamp.is_on(child.metadata):
                finding |= Finding.UNDONE
        self.index.record_stored(
            key,
            child.group,
            child.entries,
            is_outdated=is_outdated,
            is_retired=standing is Standing.SUPERSEDED,
        )
        return finding

    def is_recorded(self, key: str, child: Child) -> bool:
        """Whether the planner's record of a child is what `record` would make of it."""
        standing, slice_ = self._standing(child), self.index.slices.get(key)
        if standing is None or slice_ is None:
            return standing is None and slice_ is None
        is_outdated = standing is not Standing.RIGHT or not child.is_tidy
        expected = child.group, child.entries, is_outdated
        return (slice_.group, slice_.stored, slice_.is_outdated) == expected

    def update_policy(
        self,
        blocked: frozenset[Target] = frozenset(),
        *,
        may_create: bool = True,
        may_repair: bool = True,
        user_of: Callable[[str], str | None] | None = None,
    ) -> None:
        """Call it before planning, since other owners may have taken or freed a name."""
        blueprint, stamp, anchor = self.blueprint, self.blueprint.stamp, None
        if stamp and stamp.is_ordinal and (blueprint.placeholders or blueprint.keeps_last):
            first = stamp.child_key(0)
            if first in self.index.slices or self._is_free(first, user_of):
                anchor = first
        may_create = may_create and blueprint.may_create and stamp is not None
        may_empty = stamp is not None and stamp.marks.codec.is_harmless_when_empty
        policy = Policy(
            blueprint.placeholders,
            blueprint.keeps_last,
            anchor,
            may_create,
            blocked,
            may_empty,
            may_repair,
        )
        self.planner.set_policy(policy)

    def names(
        self, user_of: Callable[[str], str | None] | None = None
    ) -> tuple[str | None, list[str]]:
        """The key for a new child, if one is free, and the fixed names that others have."""
        stamp, others = self.blueprint.stamp, []
        assert stamp
        is_fixed = stamp.has_fixed_names
        # Ordinals fill their gaps. Hashes need not, and a search from 0 would be quadratic.
        for number in count(0 if is_fixed else self._number):
            key = stamp.child_key(number)
            if self._is_free(key, user_of):
                break
            # A create in flight may fail, and is then repeated under the same name.
            if number == self._number and not self.cache.is_in_flight(key):
                self._number += 1
            if is_fixed and key not in self.index.slices:
                others.append(key)
            if stamp.marks.codec.is_whole_object:
                return None, others
        return key, others

    def name_taken(self, key: str) -> str:
        """The message for a name that `names` has found to be someone else's."""
        outcome = "" if self.cache.marks.codec.is_whole_object else ", so its name is skipped"
        return f"{self.cache.kind.name} {key} is not ours to write{outcome}"

    def record_name_taken(self, key: str) -> None:
        self._taken += (key,)

    def forget_taken_names(self) -> None:
        self._taken = ()

    def may_be_stored_already(self, write: Write) -> bool:
        """Whether a child differs from a write only by what the server may have added."""
        child, codec = self.cache.get(write.name), self.cache.marks.codec
        if write.verb != "update" or not child or child.is_verified:
            return False
        if self.index.slices[write.name].is_outdated and not self._may_be_right(child):
            return False
        if not write.entries.keys() <= child.entries.keys():
            return False
        if codec.is_whole_object:
            applied = child.metadata["annotations"].get(APPLIED_ANNOTATION)
            return all(applied == applied_hash(data) for data in write.entries.values())
        return self._covers(child, write)

    def is_stored_already(self, write: Write) -> bool:
        """For a whole object that can be told without asking the server."""
        child = self.cache.get(write.name)
        is_whole = self.cache.marks.codec.is_whole_object
        return bool(
            is_whole and child and self.may_be_stored_already(write) and self._covers(child, write)
        )

    def is_stored_as(self, name: str, dry_run: bytes) -> bool:
        """Whether the reply to a dry run shows that its write would change nothing."""
        child = self.cache.get(name)
        return child is not None and child.is_same_as(
            dry_run, self._possibly_admitted_labels(child)
        )

    def record_equivalent(self, write: Write) -> None:
        """The server would turn this write into the very child that it stores."""
        child = self.cache.get(write.name)
        assert child
        self.cache.record_equivalent(write.name, write, self._possibly_admitted_labels(child))

    def in_stored_order(self, write: Write) -> Write:
        """An earlier leader's order of items is kept, or the server would see a difference."""
        child = self.cache.get(write.name)
        if not child or child.is_verified:
            return write
        known = {key: write.entries[key] for key in child.entries if key in write.entries}
        return attrs.evolve(write, entries=known | write.entries)

    def withhold_all(self) -> None:
        """Takes down every item, until `release_all`."""
        for group, entries in list(self.index.desired()):
            for key in list(entries):
                self.index.withhold(group, key, keep_stored=False)

    def release_all(self) -> None:
        for group, state in list(self.index.groups.items()):
            for key in list(state.withheld):
                self.index.release(group, key)

    def copy(self) -> "ChildSet":
        """One with the same desired items and children, on which writes can be tried out."""
        other = ChildSet(self.cache, self.owner_key, self.blueprint)
        for key in self.index.slices:
            other.record(key, self.cache.get(key))
        for group, entries in self.index.desired():
            backlog = self.index.groups[group].unassigned
            for key, data in entries.items():
                holder = self.index.groups[group].holders.get(key)
                other.index.desire(
                    group, key, data, holder.cohort if holder else backlog.cohort_of(key)
                )
        return other

    def _standing(self, child: Child) -> Standing | None:
        """None for a child that its owner has let go, and that it may not take back."""
        standing = child.standing(self.blueprint.stamp)
        may_adopt = self.blueprint.stamp and self.blueprint.may_create
        if standing in (Standing.ORPHAN, Standing.SUPERSEDED) and not may_adopt:
            return standing if controller_reference(child.metadata) else None
        return standing

    def _possibly_admitted_labels(self, child: Child) -> tuple[str, ...]:
        """Without the server's record of who set them, any label but ours may be admission's."""
        stamp = self.blueprint.stamp
        if child.tracking is not Tracking.OFF or not stamp:
            return child.admitted_labels
        ours = stamp.labels.keys() | stamp.marks.codec.header_labels
        return tuple(child.metadata["labels"].keys() - ours)

    def _may_be_right(self, child: Child) -> bool:
        """Whether nothing is wrong with a child but labels that admission may have added."""
        stamp, labels = self.blueprint.stamp, self._possibly_admitted_labels(child)
        standing = stamp and stamp.standing(child.metadata, labels)
        return standing is Standing.RIGHT and child.is_tidy

    def _is_free(self, key: str, user_of: Callable[[str], str | None] | None) -> bool:
        return key not in self._taken and (user_of or self.cache.user_of)(key) is None

    def _covers(self, child: Child, write: Write) -> bool:
        value = self.cache.marks.codec.value
        return covers(orjson.loads(child.group.header), orjson.loads(write.group.header)) and all(
            child.entries[key] == data or covers(value(child.entries[key]), value(data))
            for key, data in write.entries.items()
        )
