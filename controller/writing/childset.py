"""The children of one owner, shape and published name: their next request, and its outcome.

A set makes one request at a time, except for writes that cannot depend on each other.
"""

import enum
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import attrs
import orjson

from slicekit.controller.kinds import NAMESPACE, field_at, split_key
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.planning.index import SliceIndex
from slicekit.controller.planning.items import NO_DEFAULTS, Defaults, Group
from slicekit.controller.planning.objects import Objects
from slicekit.controller.planning.planner import Planner
from slicekit.controller.planning.writes import Policy, Target, Write
from slicekit.controller.problems import Hold, Problem
from slicekit.controller.writing.batching import Batching
from slicekit.controller.writing.child import Child
from slicekit.controller.writing.child_cache import ChildCache
from slicekit.controller.writing.equivalence import (
    is_shown_equivalent,
    is_stored_already,
    may_be_stored_already,
    possibly_admitted_labels,
)
from slicekit.controller.writing.marks import Ownership, Stamp, controller_reference
from slicekit.controller.writing.messages import describe_changes, quote_refusal
from slicekit.controller.writing.names import Names, UserOf
from slicekit.controller.writing.objects import CLUSTER_IP, Difference, Part
from slicekit.controller.writing.pool import Pool
from slicekit.controller.writing.recreation import Recreation
from slicekit.controller.writing.refusals import RETRY_SECONDS, Refusals
from slicekit.controller.writing.requests import (
    Outcome,
    Request,
    Urgency,
    WriteContext,
    Written,
    delete_request,
    emptying_request,
    object_request,
    read_request,
    write_request,
)
from slicekit.controller.writing.retries import Obstacles, is_refusal

log = logging.getLogger("slicekit")

_NO_KEYS: frozenset[str] = frozenset()
_NO_TARGETS: frozenset[Target] = frozenset()
_SIBLING_WAIT = 0.1
_MOST_AT_ONCE = 4
_PLACEHOLDERS = "placeholders"
"""In `index.unstored`, while the empty slices are not those that are wanted."""


@attrs.frozen
class Blueprint:
    """What an owner's template asks of one shape's children."""

    stamp: Stamp | None
    """None while the children are only being deleted."""
    defaults: Defaults = NO_DEFAULTS
    placeholders: tuple[Group, ...] = ()
    keeps_last: bool = False
    may_create: bool = True
    is_urgent: bool = False


class Action(enum.Enum):
    WRITE = enum.auto()
    READ = enum.auto()
    """Learns what became of a child after a write that failed, or may have."""
    COMPARE = enum.auto()
    """A dry run, to learn whether a child differs only by what the server adds."""
    TRIAL = enum.auto()
    """A dry run of a part of a refused write."""
    VALIDATE = enum.auto()
    """A dry run of a create, to learn whether a whole object could be made again."""


@attrs.define(eq=False)
class Step:
    """A request that a set wants to make."""

    action: Action
    key: str
    write: Write | None = None
    urgency: Urgency = Urgency.URGENT
    stamp: Stamp | None = None
    """What it was sent with. The blueprint may change while it is in flight."""
    sent_at: float = math.inf
    is_repair: bool = False
    """Whether someone else has edited the children since the last write."""

    @property
    def is_create(self) -> bool:
        return self.action is Action.WRITE and bool(self.write and self.write.verb == "create")


class ChildSet:
    __slots__ = (
        "_awaits_sibling",
        "_batching",
        "_compared",
        "_context",
        "_demanded",
        "_failures",
        "_interference",
        "_is_first_sync",
        "_is_trial_next",
        "_obstacles",
        "_recreation",
        "_refusals",
        "_strays",
        "_was_unanswered",
        "blueprint",
        "cache",
        "in_flight",
        "index",
        "is_closed",
        "name",
        "names",
        "owner_key",
        "planner",
        "pool",
        "wake_at",
    )

    def __init__(
        self,
        context: WriteContext,
        cache: ChildCache,
        owner_key: str,
        name: str | None,
        blueprint: Blueprint,
    ) -> None:
        """`name` is None for the template's."""
        self.cache = cache
        self.owner_key = owner_key
        self.name = name
        self.blueprint = blueprint
        self.index = SliceIndex(cache.marks.codec.limits, context.clock)
        self.planner = Planner(self.index)
        self.names = Names(cache, self.index.slices)
        self.pool = Pool(self.planner) if cache.marks.codec.shape.count else None
        self.in_flight: tuple[Step, ...] = ()
        self.is_closed = False
        self.wake_at = math.inf
        """When `next_step` may have a step although nothing has changed."""
        self._context = context
        self._batching = Batching(self.planner, cache)
        self._is_first_sync = True  # Until the children have been right once under our lead.
        self._awaits_sibling = False
        self._compared = ""  # A child that a dry run has just shown to need its write.
        self._demanded = _NO_KEYS  # Children to write although their items are right.
        self._strays: tuple[str, ...] = ()
        shape = cache.marks.codec.shape
        self._recreation = Recreation() if isinstance(shape, Objects) and shape.recreate else None
        # These two are made at the first failure, since most owners never have one.
        self._obstacles: Obstacles | None = None
        self._refusals: Refusals | None = None
        self._failures = 0  # Failed writes since the last success, or change of what is desired.
        self._is_trial_next = False
        self._interference: Hold | None = None  # What to report if the next repair is one of many.
        self._was_unanswered = False  # If so, the next change to the child may be our own write.

    @property
    def shape(self) -> int:
        return self.cache.marks.codec.position

    @property
    def is_converged(self) -> bool:
        """As of the last `next_step`."""
        return not (self.in_flight or self.index.unstored or self.index.jobs)

    @property
    def is_empty(self) -> bool:
        """Whether it desires nothing, and neither has nor may have a child."""
        return not (self.index.groups or self.in_flight or self.cache.uncertain_child(self))

    @property
    def has_published(self) -> bool:
        """Whether it stores items under its own name."""
        return any(each.stored and not each.is_closed for each in self.index.slices.values())

    @property
    def is_waiting(self) -> bool:
        """Whether it has a step that only a short timer keeps back."""
        return bool(self.index.jobs.postponed) or self._awaits_sibling

    @property
    def has_failed(self) -> bool:
        return self._failures > 0

    @property
    def may_hang(self) -> bool:
        """Whether its next request is likely to get no answer, even if it has new items."""
        return self._obstacles is not None and self._obstacles.is_failing

    @property
    def has_room_for_create(self) -> bool:
        """Whether one more create may start beside those in flight.

        Creates overlap only as far as earlier ones have succeeded, and only in a set that has had
        no failure under our lead. So a set that can create nothing makes one request, not four.
        """
        stamp = self.blueprint.stamp
        return (
            0 < len(self.in_flight) < min(_MOST_AT_ONCE, len(self.index.slices))
            and all(step.is_create for step in self.in_flight)
            and not (self._obstacles or self._refusals or self.index.jobs.postponed or self.pool)
            and bool(stamp and not stamp.has_fixed_names)
        )

    @property
    def has_room_for_update(self) -> bool:
        """Whether another slice needs a write, which may start beside those in flight."""
        return (
            0 < len(self.in_flight) < min(_MOST_AT_ONCE, len(self.index.jobs))
            and not (self._obstacles or self._refusals or self._interference)
            and all(map(self._may_overlap, self.in_flight))
        )

    def holds(self) -> Iterator[Hold]:
        return self._obstacles.holds() if self._obstacles else iter(())

    def problems(self) -> Iterator[Problem]:
        if self._refusals:
            yield from self._refusals.problems(is_slowed=self._is_search_a_retry)

    @property
    def _is_search_a_retry(self) -> bool:
        # The search that follows a first refusal is no retry: it frees the good items.
        return self._failures > 1

    def close(self) -> None:
        self.is_closed = True
        for key in self.index.slices:
            self._batching.forget_slice(key)
        self._end_searches()

    # What is desired, and what is stored.

    def record_desired_change(self) -> None:
        """Makes the next write a change, and no retry."""
        self._failures = 0
        if self.pool:
            self.pool.has_news = True
        if self._strays:
            self._record_again(self._strays)

    def retry(self) -> None:
        """Tries again at once what was refused or taken."""
        self._end_searches()
        self.names.forget_taken()
        if self._obstacles:
            self._obstacles.lift_blocks()

    def follow(self, blueprint: Blueprint) -> None:
        """Takes a new blueprint, and compares its children with that."""
        self.blueprint = blueprint
        self._record_again(self.index.slices)

    def record(self, key: str, child: Child | None, *, is_edit: bool = False) -> bool:
        """Tells the planner about a child, or with None that it is no longer in this set.

        `is_edit` says that someone else has just changed it. Returns whether our copy of the owner
        may be old, as when the child has been collected.
        """
        stamp, before = self.blueprint.stamp, self.index.slices.get(key)
        if self._strays or (child and child.is_stray):
            self._strays = tuple(each for each in self._strays if each != key)
            self._strays += (key,) if child and child.is_stray else ()
        ownership = child and self._ownership(key, child)
        if self.pool:
            self.pool.record(key, child.tally if child and ownership else None)
            self.pool.has_news |= is_edit
        if not child or not ownership:
            self.index.record_gone(key)
            self._batching.forget_slice(key)
            if key in self._demanded:
                self._demanded -= {key}
            if is_edit and before and not child:
                self._record_interference("", is_undone=True)
            return bool(child or before)
        is_outdated = ownership is not Ownership.RIGHT or not child.is_tidy or key in self._demanded
        if is_edit and before:
            if (before.group, before.stored) != (child.group, child.entries):
                self._record_interference(child.last_writer, is_undone=True)
            elif is_outdated and not before.is_outdated:
                has_lost_marks = stamp is not None and not stamp.is_on(child.metadata)
                self._record_interference(child.last_writer, is_undone=has_lost_marks)
        is_retired = ownership is Ownership.SUPERSEDED
        self.index.record_stored(
            key, child.group, child.entries, is_outdated=is_outdated, is_retired=is_retired
        )
        return is_retired or ownership is Ownership.ORPHAN

    def holder_of(self, group: Group, key: str) -> str | None:
        """The key of the child that stores an item."""
        state = self.index.groups.get(group)
        return holder.name if state and (holder := state.holders.get(key)) else None

    def demand_write(self, key: str) -> None:
        """Has a child written for the sake of its notes."""
        self._demanded |= {key}
        self.record(key, self.cache.get(key))

    def is_recorded(self, key: str, child: Child) -> bool:
        """Whether the planner's record of a child is what `record` would make of it."""
        ownership, slice_ = self._ownership(key, child), self.index.slices.get(key)
        if ownership is None or slice_ is None:
            return ownership is None and slice_ is None
        is_outdated = ownership is not Ownership.RIGHT or not child.is_tidy or key in self._demanded
        expected = child.group, child.entries, is_outdated
        return (slice_.group, slice_.stored, slice_.is_outdated) == expected

    def copy(self) -> "ChildSet":
        """One with the same desired items and children, on which writes can be tried out."""
        other = ChildSet(self._context, self.cache, self.owner_key, self.name, self.blueprint)
        for key in self.index.slices:
            other.record(key, self.cache.get(key))
        self.index.copy_desired(other.index)
        other.record_desired_change()
        return other

    def _record_again(self, keys: Iterable[str]) -> None:
        for key in list(keys):
            self.record(key, self.cache.get(key))

    def _ownership(self, key: str, child: Child) -> Ownership | None:
        """None for one to leave alone: its owner has let it go, or no item has its name."""
        stamp = self.blueprint.stamp
        if child.is_stray:
            is_named = stamp and child.whole and key == stamp.child_key(0)
            if not (is_named and self.index.desired_count):
                return None
        ownership = child.ownership(stamp)
        if self.pool and ownership is Ownership.RIGHT and child.tally != self.pool.tally:
            return Ownership.OUTDATED
        may_adopt = stamp and self.blueprint.may_create
        if not may_adopt and ownership in (Ownership.ORPHAN, Ownership.SUPERSEDED):
            return ownership if controller_reference(child.metadata) else None
        return ownership

    def _record_interference(self, writer: str, *, is_undone: bool) -> None:
        """Only someone who undoes our items or marks is a rival. Others only cost repairs."""
        if self._is_first_sync and not self._batching.has_written:
            return
        writer = writer or "another client"
        if is_undone:
            message = (
                f"{writer} keeps undoing our writes, so they are slowed; "
                f"do two installs use the identity {self.cache.marks.identity}?"
            )
            self._interference = Hold("Contested", message, is_fault=True)
        elif not self._interference:
            message = f"{writer} keeps adding labels, which are removed slowly"
            self._interference = Hold("ForeignLabels", message)

    # Choosing the next step.

    def next_step(self, now: float, *, is_leading: bool, may_publish: bool) -> Step | None:
        self.wake_at = math.inf
        if self.in_flight:
            if self.has_room_for_update:
                return self._further_update(now, may_publish)
            return self._further_create(may_publish) if self.has_room_for_create else None
        if not is_leading:  # Whatever changes now is the leader's doing.
            self._is_first_sync, self._interference, self._obstacles = True, None, None
            self._batching.forget_writes()
            self._failures = 0
        if now >= self.names.expire_at:
            self.names.forget_taken()
        is_paused = self._obstacles and self._obstacles.is_paused(now)
        step = None if is_paused else self._choose(now, may_publish)
        # Another set may have a request for the same child. That is rare and brief, so it polls.
        self._awaits_sibling = step is not None and self.cache.is_in_flight(step.key)
        if self._awaits_sibling:
            step, self.wake_at = None, now + _SIBLING_WAIT
        if not self.index.jobs and self.planner.placeholder_writes():
            self.index.unstored.add(_PLACEHOLDERS)
        else:
            self.index.unstored.pop(_PLACEHOLDERS)
        if step is None:
            if is_leading and not self.index.jobs.postponed:
                self._is_first_sync = False
            if self._strays and is_leading:
                self._report_strays()
            self._set_timer(now)
        return step

    def update_policy(
        self,
        blocked: Sequence[Target] = (),
        *,
        may_publish: bool = True,
        may_repair: bool = True,
        user_of: UserOf | None = None,
    ) -> None:
        """Tells the planner what it may write. Other owners may have taken or freed a name.

        Without `may_publish`, it may only delete.
        """
        blueprint, stamp, anchor = self.blueprint, self.blueprint.stamp, None
        if stamp and (blueprint.placeholders or blueprint.keeps_last) and stamp.is_ordinal:
            first = stamp.child_key(0)
            if first in self.index.slices or self.names.is_free(first, user_of):
                anchor = first
        policy = Policy(
            blueprint.placeholders,
            blueprint.keeps_last,
            anchor,
            may_publish and blueprint.may_create and stamp is not None,
            frozenset(blocked) if blocked else _NO_TARGETS,
            self.cache.marks.codec.is_harmless_when_empty,
            may_repair,
            may_publish,
        )
        self.planner.set_policy(policy)

    def resume_pool(self) -> None:
        if self.pool and self.pool.resume():
            self._record_again(self.index.slices)

    def _choose(self, now: float, may_publish: bool) -> Step | None:
        if key := self.cache.uncertain_child(self):
            return Step(Action.READ, key, None, Urgency.RETRY if self._failures else Urgency.URGENT)
        trial = None
        if self._refusals:
            if self._refusals.is_retry_due(now) and not self.index.jobs:
                self._failures += 1
            trial = self._refusals.next_trial(now)
        step = self._write_step(now, may_publish)
        if step and self._interference:
            self._get_obstacles().record_interference(self._interference, now)
            self._interference = None
            step = self._write_step(now, may_publish)  # Repairs may have to wait now.
            if step:
                step.is_repair = True
        elif not self.index.jobs.postponed:
            self._interference = None
        if self._obstacles:
            self._obstacles.drop_obsolete(now, has_write=bool(step or trial))
        # Dry runs and writes take turns, or a backlog would keep good items withheld for ever.
        if trial and (self._is_trial_next or not step):
            return self._trial_step(trial, step) or step
        return step

    def _write_step(self, now: float, may_publish: bool) -> Step | None:
        context, obstacles, codec = self._context, self._obstacles, self.cache.marks.codec
        may_wait = context.is_batching and context.outbox.is_busy(now)
        may_repair = not (obstacles and obstacles.is_repair_paused(now))
        if pool := self.pool:
            self.resume_pool()
        while True:
            blocked = [*self._obstacles.blocked(now)] if self._obstacles else []
            blocked += self._refusals.blocked if self._refusals else ()
            self.update_policy(blocked, may_publish=may_publish, may_repair=may_repair)
            due = self._batching.due_write(now, self._is_urgent, may_wait=may_wait)
            if due is None:
                if pool and pool.review(None):
                    continue
                return None
            write, is_urgent = due
            child, action = self.cache.get(write.name), Action.WRITE
            if child and write.verb == "delete" and self._must_empty_first(child, write):
                write = attrs.evolve(write, verb="update")
                if child.whole:
                    return Step(action, write.name, write)
            if child and not child.is_verified and write.name not in self._demanded:
                if is_stored_already(codec, child, self.blueprint.stamp, write):
                    self._record_equivalent(child, write)
                    continue
                action = Action.COMPARE if self._should_compare(child, write) else Action.WRITE
                # An earlier leader's order of items is kept, or the server would see a difference.
                known = {key: write.entries[key] for key in child.entries if key in write.entries}
                write = attrs.evolve(write, entries=known | write.entries)
            # A retry is likely to fail again, so the count follows only when it has succeeded.
            if pool and action is Action.WRITE and not self._failures and pool.review(write):
                continue
            if obstacles and obstacles.has_failed(write.target):
                is_urgent = False
            instead = self._recreation.instead_of(write) if self._recreation else None
            if instead and self.planner.policy.may_create:
                action, write = Action.VALIDATE if instead.entries else Action.WRITE, instead
            if key := write.name or self._name_new_child(write, now):
                urgency = Urgency.URGENT if is_urgent else Urgency.QUIET
                return Step(action, key, write, Urgency.RETRY if self._failures else urgency)

    def _must_empty_first(self, child: Child, delete: Write) -> bool:
        """A child that a finalizer holds would go on getting traffic, or showing revoked keys.

        A refused update must not keep it from being deleted.
        """
        codec = self.cache.marks.codec
        if not (self.planner.policy.may_update and child.metadata.get("finalizers")):
            return False
        if child.whole:
            update = attrs.evolve(delete, verb="update").target
            is_refused = self._obstacles and self._obstacles.has_failed(update)
            return codec.is_secret and child.whole.has_data and not is_refused
        return (
            (codec.is_harmless_when_empty or codec.is_secret)
            and bool(child.entries)
            and child.ownership(self.blueprint.stamp) is not Ownership.SUPERSEDED
            and not self._failures
        )

    def _is_urgent(self, write: Write) -> bool:
        """The shape judges changes to items. Any other change is urgent."""
        slice_ = self.index.slices.get(write.name)
        if self.blueprint.is_urgent or (
            slice_ and (slice_.is_outdated or slice_.group != write.group)
        ):
            return True
        return self.cache.marks.codec.is_urgent(slice_.stored if slice_ else {}, write.entries)

    def _should_compare(self, child: Child, write: Write) -> bool:
        """After the first sync, a child that we did not write has been edited by someone."""
        codec = self.cache.marks.codec
        is_worthwhile = self._is_first_sync or codec.is_whole_object
        return (
            is_worthwhile
            and write.name != self._compared
            and may_be_stored_already(codec, child, self.blueprint.stamp, write)
        )

    def _trial_step(self, trial: Write, instead_of: Step | None) -> Step | None:
        slice_ = self.index.slices.get(trial.name)
        is_there = slice_ and slice_.group.family == trial.group.family
        key = trial.name if is_there else self._free_name()
        if not key:
            self._end_searches()
            return None
        if self._is_search_a_retry:
            return Step(Action.TRIAL, key, trial, Urgency.RETRY)
        is_urgent = instead_of and instead_of.urgency is Urgency.URGENT
        return Step(Action.TRIAL, key, trial, Urgency.URGENT if is_urgent else Urgency.QUIET)

    def _may_overlap(self, step: Step) -> bool:
        is_write = step.action is Action.WRITE
        return is_write and step.write is not None and self.planner.may_overlap(step.write)

    def _further_update(self, now: float, may_publish: bool) -> Step | None:
        step = None if self.cache.uncertain_child(self) else self._write_step(now, may_publish)
        is_free = step and self._may_overlap(step) and not self.cache.is_in_flight(step.key)
        return step if is_free else None

    def _further_create(self, may_publish: bool) -> Step | None:
        if self.cache.uncertain_child(self):
            return None
        self.update_policy(may_publish=may_publish)
        write = self.planner.create_beside([step.write for step in self.in_flight if step.write])
        key = write and self._free_name()
        return Step(Action.WRITE, key, write, self.in_flight[0].urgency) if key else None

    def _free_name(self) -> str | None:
        return self.names.choose(self.blueprint.stamp)[0] if self.blueprint.stamp else None

    def _name_new_child(self, write: Write, now: float) -> str | None:
        """Also reports the names that others have taken."""
        assert self.blueprint.stamp
        key, problems = self.names.choose(self.blueprint.stamp)
        if key is None:
            self._get_obstacles().block(write.target, problems[0].reason, problems[0].message, now)
            self._failures += 1
            self.names.forget_taken()  # The retry finds out whether it is still there.
        for problem in problems if key else ():
            self._context.warn(self.owner_key, problem)
        return key

    def _report_strays(self) -> None:
        for key in self._strays:
            if key not in self.index.slices:
                words = (
                    f"{self.cache.kind.name} {key} has our labels, but we neither made nor adopted "
                    "it, so it is left alone; delete it, or remove those labels"
                )
                self._context.warn(self.owner_key, Problem("NotAdopted", words))

    def _set_timer(self, now: float) -> None:
        for time in (
            self.names.expire_at,
            self._batching.wake_at,
            self._obstacles.wake_at(now) if self._obstacles else math.inf,
            self._refusals.wake_at if self._refusals else math.inf,
        ):
            # What is due already waits for something else, which has its own time or event.
            if now < time < self.wake_at:
                self.wake_at = time

    # Sending it.

    def may_start(self, step: Step) -> bool:
        """False if another owner or set has begun to use the child's name since `next_step`."""
        is_new = step.write is not None and step.key not in self.index.slices
        return not self.cache.is_in_flight(step.key) and not (
            is_new and self.cache.user_of(step.key)
        )

    def start(
        self, step: Step, now: float, trigger_time: str | None, notes: Mapping[str, str | None]
    ) -> Request:
        cache, write, stamp = self.cache, step.write, self.blueprint.stamp
        child, slice_ = cache.get(step.key), self.index.slices.get(step.key)
        is_closed = slice_ and slice_.is_closed and step.action is Action.WRITE
        if write is None:
            request = read_request(cache.marks, step.key)
        elif child and write.verb == "delete":
            request = delete_request(cache.marks, step.key, child)
        elif child and (is_closed or (child.whole and not write.entries)):
            request, stamp = emptying_request(cache.marks, step.key, child), None
        elif stamp and cache.marks.codec.is_whole_object:
            request = object_request(
                stamp,
                step.key,
                child,
                write,
                is_dry_run=step.action is not Action.WRITE,
                has_status_subresource=cache.has_status_subresource,
                notes=notes,
                has_failed=self.has_failed,
            )
        else:
            assert stamp
            request = write_request(
                stamp,
                step.key,
                child,
                write,
                tally=self.pool.tally if self.pool else None,
                trigger_time=trigger_time,
                notes=notes,
                is_dry_run=step.action is not Action.WRITE,
                is_contested=bool(self._obstacles and self._obstacles.has_recent_repairs(now)),
            )
        if step.action is Action.WRITE:
            self._batching.record_write(step.key, now)
            self._context.outbox.record_child_write(now)
            if step.write and log.isEnabledFor(logging.DEBUG):
                self._log_write(step, step.write)
        step.stamp, step.sent_at = stamp, now
        self._is_trial_next = step.action is not Action.TRIAL
        self.in_flight += (step,)
        cache.begin_request(self, step.key)
        return request

    def _log_write(self, step: Step, write: Write) -> None:
        slice_ = self.index.slices.get(step.key)
        before = slice_.stored if slice_ else {}
        after = {} if write.verb == "delete" else write.entries
        changes = describe_changes(before, after)
        if self.blueprint.stamp is None:
            cause = "its owner no longer publishes it"
        elif step.is_repair:
            cause = "someone else edited or deleted a child"
        elif self._failures:
            cause = "an earlier attempt failed"
        elif self._is_first_sync:
            cause = "the first sync"
        elif changes:
            cause = "the desired items changed"
        elif slice_ and slice_.group != write.group:
            cause = "its header changed"
        else:
            cause = "its labels, annotations or owner changed"
        words = "; ".join([*changes, f"cause: {cause}"])
        log.debug("%s %s %s: %s", write.verb, self.cache.kind.name, step.key, words)

    # Recording its outcome.

    def finish(self, step: Step, request: Request, outcome: Outcome, now: float) -> None:
        if self._recreation:
            self._recreation.record(outcome, is_dry_run=step.action is Action.VALIDATE)
        if request.part is Part.STATUS and isinstance(outcome, ApiError) and outcome.status == 404:
            # If it was the object that has gone, the next main write corrects this.
            self.cache.has_status_subresource = False
        try:
            if step.write is None:
                self._finish_read(step.key, outcome, now)
            elif step.action is Action.VALIDATE:
                pass  # If it has failed, the update is tried again, and its refusal reported.
            elif step.action is Action.WRITE and not isinstance(outcome, ApiError):
                self._record_written(step, step.write, request, outcome, now)
            elif isinstance(outcome, ApiError) and not is_refusal(outcome):
                self._record_failure(step, step.write, outcome, now)
            elif step.action is Action.COMPARE:
                self._finish_comparison(step.write, outcome)
            elif step.action is Action.TRIAL:
                self._finish_trial(step, outcome, now)
            elif isinstance(outcome, ApiError):
                self._record_refusal(step, step.write, request, outcome, now)
        finally:
            self.cache.end_request(step.key)
            if step.key not in self.index.slices:
                self._batching.forget_slice(step.key)
            # Last, since a set with no request in flight may be dropped as soon as it is empty.
            self.in_flight = tuple(each for each in self.in_flight if each is not step)

    def _record_written(
        self, step: Step, write: Write, request: Request, reply: bytes, now: float
    ) -> None:
        cache, index, key = self.cache, self.index, step.key
        self._compared = ""
        since, entries = min(step.sent_at, index.unstored.since(index.slices.get(key))), {}
        is_complete = True
        if key in self._demanded and request.part is not Part.STATUS:
            self._demanded -= {key}
        if write.verb == "delete":
            cache.record_deleted(key)
        elif cache.marks.codec.is_whole_object and not write.entries:
            emptied = cache.record_emptied(key, reply)
            if emptied and emptied.whole and emptied.whole.has_data:
                self._block(write.target, "admission puts its data back", now)
                is_complete = False
        else:
            child = cache.record_written(key, step.stamp, write, request, reply)
            entries, is_complete = child.entries, child.is_verified
            if len(entries) < len(write.entries):
                for dropped in write.entries.keys() - entries.keys():
                    self._get_refusals().record_dropped(write, dropped, now)
            if step.stamp and child.whole and not is_complete:
                self._record_unmet(key, write, Difference.of(step.stamp, child.whole, write), now)
            elif slice_ := index.slices.get(key):
                since = min(since, index.record_covered(slice_, step.sent_at))
        if is_complete:
            self._failures = 0
            if self._obstacles:
                self._obstacles.record_success(write.target, now)
        if self._refusals:
            self._refusals.record_success(write.group, entries)
        self._context.count_write(write.verb, now - since)
        if self._context.on_written:
            stored = {} if write.verb == "delete" else orjson.loads(reply)
            self._context.on_written(Written(write.verb, cache.kind.name, *split_key(key), stored))

    def _record_unmet(self, key: str, write: Write, difference: Difference, now: float) -> None:
        """A whole object that has been written still lacks its status, or is not what was sent."""
        if fields := difference.rejected:
            self._failures += 1
            if CLUSTER_IP not in fields or not self._start_recreation(write):
                words = f"the server does not store the manifest's {', '.join(fields[:5])}"
                self._block(Target("update", key, write.group), words, now)
        elif difference.unmet and difference.written is Part.MAIN:
            self.cache.has_status_subresource = True

    def _start_recreation(self, write: Write) -> bool:
        """True if it starts at once. After a failure it waits, like any retry."""
        if not self._recreation or write.verb != "update":
            return False
        self._recreation.start(write)
        return self._failures == 1

    def _finish_read(self, key: str, outcome: Outcome, now: float) -> None:
        if not isinstance(outcome, ApiError):
            self.cache.record_read(key, outcome)
            if self.cache.get(key) is None:
                is_going = "deletionTimestamp" in orjson.loads(outcome)["metadata"]
                self.names.record_taken(key, until=now + RETRY_SECONDS, is_going=is_going)
                self._get_obstacles().record_name_conflict()
        elif outcome.status == 404 and not outcome.kind_is_missing:
            self.cache.record_read(key, None)
        else:
            self._failures += 1
            self._context.count_error("write")
            self._get_obstacles().record_failure(outcome, None, now)
        if self._was_unanswered:
            self._interference = None

    def _finish_comparison(self, write: Write, outcome: Outcome) -> None:
        child = self.cache.get(write.name)
        stamp = self.blueprint.stamp
        if child and stamp and is_shown_equivalent(child, stamp, write, outcome):
            self._record_equivalent(child, write)
        else:
            self._compared = write.name

    def _record_equivalent(self, child: Child, write: Write) -> None:
        """Notes that the server would turn this write into the very child that it stores."""
        admitted = possibly_admitted_labels(child, self.blueprint.stamp)
        self.cache.record_equivalent(write.name, write, admitted)

    def _finish_trial(self, step: Step, outcome: Outcome, now: float) -> None:
        if not self._refusals:  # The search was given up while its trial was in flight.
            return
        objection = self._quote(step, outcome) if isinstance(outcome, ApiError) else None
        rejected = self._refusals.record_trial(objection, now)
        for target, message in rejected:
            self._get_obstacles().record_verdict(target, message, now)
            self._block(target, message, now)
        if objection is None and not rejected and self.index.jobs.current:
            self.record_desired_change()  # The items that it has released are good.

    def _record_refusal(
        self, step: Step, write: Write, request: Request, refusal: ApiError, now: float
    ) -> None:
        self._failures += 1
        # Validation names the field that it objects to. A policy does not, and is not evaded.
        is_invalid = refusal.status == 422 and any(path for path, _ in refusal.fields)
        if is_invalid and request.part is Part.MAIN and self._start_recreation(write):
            return
        message = self._quote(step, refusal)
        is_known = self._get_obstacles().is_known_refusal(write.target, message, now)
        # Without a stamp, it was a superseded child that was to be deleted or emptied.
        has_parts = step.stamp and write.verb != "delete"
        may_search = has_parts and not self.cache.marks.codec.is_whole_object and not is_known
        if not (may_search and self._get_refusals().start_search(write, message, now)):
            self._block(write.target, message, now)

    def _record_failure(self, step: Step, write: Write, error: ApiError, now: float) -> None:
        cache, obstacles = self.cache, self._get_obstacles()
        if "NamespaceTerminating" in error.causes:
            # An owner in that namespace is about to go too, and then there is nothing to report.
            obstacles.block(
                write.target,
                "NamespaceTerminating",
                f"namespace {split_key(step.key)[0]} is being deleted, so no child can be created",
                now,
                is_fault=not cache.marks.owner_kind.namespaced,
            )
            self._failures += 1
            self._end_searches()
            return
        if (
            error.status == 404
            and cache.kind.namespaced
            and field_at(error.body, "details.kind") == NAMESPACE.plural
        ):
            words = (
                f"there is no namespace {split_key(step.key)[0]}; it gets its children once made"
            )
            obstacles.block(write.target, "NamespaceMissing", words, now)
            self._failures += 1
            return
        if error.status in (0, 404, 409) or error.status >= 500:
            cache.record_uncertain(step.key)
            self._was_unanswered = error.status not in (404, 409)
        if cache.marks.codec.is_secret and error.status and not error.lacks_right:
            # The server answers 500 to a value of the wrong type, and quotes it.
            action, body = f"write Secret {step.key}", {"message": self._quote(step, error)}
            body["kind"] = "Status"
            error = ApiError(action, error.status, body, retry_after=error.retry_after)
        target = write.target if step.action is Action.WRITE else None
        is_race = obstacles.record_failure(error, target, now)
        self._failures += not is_race
        self._context.count_error("conflict" if is_race else "write")

    def _block(self, target: Target, message: str, now: float) -> None:
        self._context.count_error("write")
        stamp, key = self.blueprint.stamp, target.name
        if not key and stamp and self.cache.marks.codec.is_whole_object:
            key = stamp.child_key(0)  # A planned create has no name, but this one's is fixed.
        what = " ".join(filter(None, (self.cache.kind.name, key)))
        words = f"cannot {target.verb} {what}: {message}"
        self._get_obstacles().block(target, "WriteFailed", words, now)

    def _quote(self, step: Step, refusal: ApiError) -> str:
        message = quote_refusal(refusal, is_secret=self.cache.marks.codec.is_secret)
        # Refusals are told apart by their words, and a new child's name varies between tries.
        stamp = step.stamp
        if step.write and step.write.verb == "create" and stamp and not stamp.has_fixed_names:
            return message.replace(split_key(step.key)[1], f"{stamp.name}-*")
        return message

    def _end_searches(self) -> None:
        if self._refusals:
            self._refusals.close()
            self._refusals = None

    def _get_obstacles(self) -> Obstacles:
        self._obstacles = self._obstacles or Obstacles()
        return self._obstacles

    def _get_refusals(self) -> Refusals:
        count_error = partial(self._context.count_error, "item")
        self._refusals = self._refusals or Refusals(self.index, count_error)
        return self._refusals
