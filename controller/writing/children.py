"""All of one owner's desired items and children, and the queue in which their sets take turns.

Each shape has a set for the template's name and namespace, and one for each other pair that items
ask for. A child that is published where no item asks for one falls to the template's set, where it
is superseded. So after a change of name, new children come before the old ones go.

A Service that a controller makes is the *parent* of the slices under its name, its *dependents*.
It is made before them and deleted after them, and they say whether it is headless.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain

import attrs

from slicekit.controller.kinds import object_key, split_key
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.planning.audit import audit
from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.codecs import Encoder
from slicekit.controller.planning.items import Destination, Entries, Item, ItemId, Slot
from slicekit.controller.problems import Hold, Problem, Wait
from slicekit.controller.timers import Timers
from slicekit.controller.writing.child import Child
from slicekit.controller.writing.child_cache import ChildCache
from slicekit.controller.writing.childset import Action, Blueprint, ChildSet, Step
from slicekit.controller.writing.marks import Stamp, controller_reference
from slicekit.controller.writing.requests import Outcome, Request, Urgency, WriteContext
from slicekit.controller.writing.retention import Retention
from slicekit.controller.writing.retries import Retries

MOST_IN_FLIGHT = 8
"""For one owner."""
ORIGINS_ANNOTATION = "slicekit.dev/sources"
"""Which of a child's items come from which source, if its owner has several."""
_HEADLESS_LABEL = "service.kubernetes.io/headless"
"""kube-proxy does not watch the slices that have it."""

_SetKey = tuple[int, str | None]
"""The position of a shape, and the name of a `Destination`."""

_CHANGES_FIRST = Urgency.URGENT, Urgency.QUIET, Urgency.RETRY
_SHARES = (
    _CHANGES_FIRST,
    _CHANGES_FIRST,
    (Urgency.RETRY, Urgency.URGENT, Urgency.QUIET),
    _CHANGES_FIRST,
    (Urgency.QUIET, Urgency.URGENT, Urgency.RETRY),
)
"""The order in which the queue's lines are served, in each of five turns."""


class Children:
    """Implements `Desired`. A change costs nothing for the sets that it does not concern.

    A set is *queued*, in the line for the urgency of its next step; *asleep*, until a time, a reply
    or a change; or neither, as it has converged. A set that has changed is taken to be urgent until
    its next step has been planned.
    """

    __slots__ = (
        "_asleep",
        "_awaiting_deletion",
        "_by_name",
        "_caches",
        "_context",
        "_defaults",
        "_encoder",
        "_has_failed_create",
        "_lines",
        "_names",
        "_next",
        "_origin_changes",
        "_owner_key",
        "_queued",
        "_retention",
        "_retries",
        "_sets",
        "_stalled_since",
        "_template_name",
        "_to_review",
        "_turn",
        "blueprints",
        "describe",
        "in_flight",
        "revision",
    )

    def __init__(
        self,
        context: WriteContext,
        encoder: Encoder,
        caches: Sequence[ChildCache],
        owner_key: str,
        blueprints: Sequence[Blueprint],
        retries: Retries,
    ) -> None:
        stamp = blueprints[0].stamp
        self.blueprints = blueprints
        self.revision = 0
        self.describe: Callable[[Destination, Entries], str | None] | None = None
        """Gives the ORIGINS_ANNOTATION of a child with these entries."""
        self._origin_changes: dict[ChildSet, set[Slot]] | None = None
        self.in_flight: dict[Request, tuple[ChildSet, Step] | None] = {}
        """None for the check that the owner still exists."""
        self._context = context
        self._encoder = encoder
        self._caches = caches
        self._owner_key = owner_key
        self._retries = retries
        self._template_name = stamp.name if stamp else ""
        self._defaults = tuple(each.defaults for each in blueprints)
        self._sets: dict[_SetKey, ChildSet] = {}
        # For children with another name than the template's: that name, and the reverse.
        self._names: dict[tuple[int, str], str] = {}
        self._by_name: dict[_SetKey, dict[str, None]] = {}
        self._queued: dict[ChildSet, Urgency] = {}
        self._lines: dict[Urgency, OrderedDict[ChildSet, None]] = {}
        self._asleep: Timers[ChildSet] = Timers()
        self._next: tuple[ChildSet, Step] | None = None
        self._turn = 0
        self._has_failed_create = False
        # Since when there has been something to write and no write was stored. Items that replace
        # each other would otherwise all be young, although none is ever published.
        self._stalled_since = math.inf
        self._awaiting_deletion: dict[ChildSet, None] = {}
        has_state = any(codec.shape.delete_after for codec in encoder.codecs)
        self._retention = Retention() if has_state else None
        self._to_review: dict[ChildSet, None] = {}
        self._apply_blueprints()

    def sets(self) -> list[ChildSet]:
        return list(self._sets.values())

    def close(self) -> None:
        for children in self._sets.values():
            children.close()

    # The desired items, as a source sees them.

    def codec(self, slot: Slot) -> Codec:
        return self._encoder.codecs[slot[0].shape]

    def encode(self, item: Item) -> tuple[Slot, bytes]:
        return self._encoder.encode(item, self._defaults)

    def get(self, slot: Slot) -> bytes | None:
        (shape, name, group), key = slot
        children = self._sets.get((shape, name))
        return children.index.desired_value(group, key) if children else None

    def put(self, slot: Slot, data: bytes, cohort: str = "") -> None:
        (shape, name, group), key = slot
        children = self._sets.get((shape, name)) or self._add_set(shape, name)
        if children.index.desire(group, key, data, cohort) != data:
            self._desired_changed(children)

    def remove(self, slot: Slot) -> None:
        (shape, name, group), key = slot
        children = self._sets.get((shape, name))
        if children and children.index.undesire(group, key):
            self._desired_changed(children)

    def slots(self) -> Iterator[Slot]:
        for (shape, name), children in list(self._sets.items()):
            for group, entries in children.index.desired():
                destination = Destination(shape, name, group)
                yield from ((destination, key) for key in entries)

    def published(self) -> Iterator[tuple[Slot, bytes]]:
        return (
            ((to, key), data) for to, entries, _ in self.stored() for key, data in entries.items()
        )

    def stored(self) -> Iterator[tuple[Destination, Entries, str]]:
        """Each child's items and origins, without those of an earlier owner of the same name."""
        for shape, cache in enumerate(self._caches):
            for key, child in cache.of_owner(self._owner_key).items():
                if self._is_current(shape, child):
                    name = child.item_name and self._other_name(shape, key, child)
                    origins = (child.metadata.get("annotations") or {}).get(ORIGINS_ANNOTATION, "")
                    yield Destination(shape, name, child.group), child.entries, origins

    def retained(self, identity: ItemId) -> Iterator[tuple[Slot, bytes]]:
        """Implements `Retained`."""
        shape, name, item_key = identity
        children, cache = self._sets.get((shape, name)), self._caches[shape]
        if children and cache.marks.codec.shape.delete_after and not children.index.desired_count:
            for key in list(self._by_name.get((shape, name), ())):
                child = cache.get(key)
                if child and self._is_current(shape, child) and item_key in child.entries:
                    yield (Destination(shape, name, child.group), item_key), child.entries[item_key]

    def _is_current(self, shape: int, child: Child) -> bool:
        stamp, reference = self.blueprints[shape].stamp, controller_reference(child.metadata)
        if not stamp or child.is_stray:
            return False
        return not reference or reference["uid"] == stamp.owner_uid

    def record_origin_change(self, slot: Slot) -> None:
        """An item that is not stored yet needs nothing: its write will say where it comes from."""
        children = self._sets.get(slot[0][:2])
        if children and (children.in_flight or children.holder_of(slot[0].group, slot[1])):
            self._origin_changes = self._origin_changes or {}
            self._origin_changes.setdefault(children, set()).add(slot)

    def _check_origins(self, changes: dict[ChildSet, set[Slot]]) -> None:
        """Has the children written whose annotation is no longer true."""
        for children in [each for each in changes if not each.in_flight]:
            holders = {children.holder_of(to.group, key): to for to, key in changes.pop(children)}
            for key, destination in holders.items():
                if key and self.describe and (child := children.cache.get(key)):
                    stored = (child.metadata.get("annotations") or {}).get(ORIGINS_ANNOTATION)
                    if stored != self.describe(destination, child.entries):
                        children.demand_write(key)
                        self._set_changed(children)

    def record_undesired_since(self, slot: Slot, time: float) -> None:
        children = self._sets.get(slot[0][:2])
        if self._retention and children and not children.index.desired_count:
            for key in children.index.slices:
                self._retention.record_undesired((children.shape, key), time)

    def _desired_changed(self, children: ChildSet) -> None:
        self.revision += 1
        children.record_desired_change()
        self._set_changed(children)

    # The owner and its children, as the caches have them.

    def owner_changed(self, blueprints: Sequence[Blueprint], *, retry: bool) -> None:
        """With `retry` or a new template, what was refused is tried again: it may be mended.

        Their `defaults` must stay the same.
        """
        is_new = blueprints != self.blueprints
        self.blueprints = blueprints
        if is_new:
            self._apply_blueprints()
        self._retries.hold = None
        for children in list(self._unconverged()) if retry or is_new else ():
            children.retry()
            children.record_desired_change()
            self._wake(children)

    def child_changed(self, shape: int, key: str, *, is_ours: bool, is_edit: bool = True) -> None:
        child = self._caches[shape].get(key)
        if child and child.owner_key != self._owner_key:
            child = None
        before = self._set_for(shape, self._names.get((shape, key)))
        self._index_name(shape, key, child)
        after = None
        if self._retention and not child:
            self._retention.forget((shape, key))
        if child:
            name = self._names.get((shape, key))
            after = self._set_for(shape, name) or self._add_set(shape, name)
        for children, found in {before: None, after: child}.items():
            if children:
                if children.record(key, found, is_edit=is_edit and not is_ours) and not is_ours:
                    self._retries.is_in_doubt = True
                self._set_changed(children)
        if after and child and child.whole:
            self._update_dependents(after)

    def audit(self) -> Iterator[str | None]:
        """Compares each set with the cache, in steps. A step yields what is wrong, if anything."""
        for shape, cache in enumerate(self._caches):
            for key in cache.of_owner(self._owner_key):
                child = cache.get(key)
                is_retained = self._retention and (shape, key) in self._retention
                if child and child.owner_key == self._owner_key and not is_retained:
                    children = self._set_for(shape, self._other_name(shape, key, child))
                    is_right = children and children.is_recorded(key, child)
                    yield None if is_right else f"the record of {key} differed from the cache"
        for children in self.sets():
            cached = children.cache.of_owner(self._owner_key)
            for key in children.index.slices.keys() - cached.keys():
                yield f"{key} was on record, but not in the cache"
            for mistake in audit(children.index):
                if children.is_closed:
                    break
                yield mistake

    def _apply_blueprints(self) -> None:
        for children in self._sets.values():
            children.blueprint = self._blueprint(children.shape, children.name)
            self._wake(children)
        for shape, cache in enumerate(self._caches):
            if not cache.marks.codec.is_whole_object and (shape, None) not in self._sets:
                self._add_set(shape, None)
            for key in cache.of_owner(self._owner_key):
                self.child_changed(shape, key, is_ours=False, is_edit=False)

    def _blueprint(self, shape: int, name: str | None) -> Blueprint:
        blueprint = self.blueprints[shape]
        if (stamp := blueprint.stamp) is None:
            return blueprint
        if name is not None:
            stamp = stamp.for_name(name)
            blueprint = attrs.evolve(blueprint, stamp=stamp, placeholders=(), keeps_last=False)
        if blueprint.defaults.namespace is None and not stamp.namespace:
            return attrs.evolve(blueprint, may_create=False)
        if self._is_parent_headless(shape, stamp):
            return attrs.evolve(blueprint, stamp=stamp.with_label(_HEADLESS_LABEL, ""))
        return blueprint

    def _add_set(self, shape: int, name: str | None) -> ChildSet:
        cache, fallback = self._caches[shape], self._sets.get((shape, None))
        blueprint = self._blueprint(shape, name)
        children = ChildSet(self._context, cache, self._owner_key, name, blueprint)
        self._sets[shape, name] = children
        if fallback:
            for key in self._by_name.get((shape, name), ()):
                fallback.record(key, None)
                self._wake(fallback)
                self._retries.is_in_doubt |= children.record(key, cache.get(key))
        self._wake(children)
        return children

    def _set_changed(self, children: ChildSet) -> None:
        self._wake(children)
        if self._retention and children.cache.marks.codec.shape.delete_after:
            self._to_review[children] = None
        if self._awaiting_deletion:
            self._wake_deletable_parents(children)
        if children.name is not None:
            self._drop_if_empty(children)

    def _drop_if_empty(self, children: ChildSet) -> None:
        key = children.shape, children.name
        if children.name is not None and children.is_empty and key not in self._by_name:
            self._sets.pop(key).close()
            self._unqueue(children)
            self._asleep.discard(children)
            self._to_review.pop(children, None)
            if self._origin_changes:
                self._origin_changes.pop(children, None)
            self._awaiting_deletion.pop(children, None)
            for dependent in self._dependents(children):
                self._wake(dependent)

    def _set_for(self, shape: int, name: str | None) -> ChildSet | None:
        """The set that has the children which are published under a name."""
        return self._sets.get((shape, name)) or self._sets.get((shape, None))

    def _other_name(self, shape: int, key: str, child: Child) -> str | None:
        """Where a child is published, as a `Destination` names it."""
        stamp, name = self.blueprints[shape].stamp, child.published_name
        if stamp is None:
            return name
        is_default = name == stamp.name_label_value and not child.whole
        if (namespace := key.rpartition("/")[0]) != stamp.namespace:
            return object_key(namespace, "" if is_default else name)
        return None if is_default else name

    def _index_name(self, shape: int, key: str, child: Child | None) -> None:
        if (old := self._names.pop((shape, key), None)) is not None:
            del self._by_name[shape, old][key]
            if not self._by_name[shape, old]:
                del self._by_name[shape, old]
        if child and (name := self._other_name(shape, key, child)) is not None:
            self._names[shape, key] = name
            self._by_name.setdefault((shape, name), {})[key] = None

    # Whole objects that outlast their items. Their sets' planners are told that they are gone.

    def waits(self) -> Iterator[Wait]:
        return self._retention.waits() if self._retention else iter(())

    def end_waits(self, now: float) -> None:
        if self._retention:
            self._retention.end_waits(now)

    def _review(self, retention: Retention, now: float) -> None:
        for position, key in retention.pop_due(now):
            self.child_changed(position, key, is_ours=False, is_edit=False)
        while self._to_review:
            children = self._to_review.popitem()[0]
            index, stamp = children.index, children.blueprint.stamp
            wanted = stamp.child_key(0) if stamp and index.desired_count else None
            if wanted:
                if (children.shape, wanted) in retention:
                    children.record(wanted, children.cache.get(wanted))
                retention.forget((children.shape, wanted))
            shape = children.cache.marks.codec.shape
            may_wait = self._context.may_wait or shape.delete_after == math.inf
            for key in [each for each in index.slices if each != wanted and may_wait]:
                if retention.retain((children.shape, key), shape, now):
                    children.record(key, None)

    # What is not stored, and why.

    @property
    def is_converged(self) -> bool:
        """Whether the children store all that is desired, apart from items that are refused."""
        if self.in_flight or self._queued:
            return False
        return all(children.is_converged for children in self._asleep)

    @property
    def is_working(self) -> bool:
        """Whether a request is in flight or due, or postponed so that later changes can join it."""
        is_due = bool(self.in_flight or self._next)
        return is_due or any(children.is_waiting for children in self._asleep)

    @property
    def has_several_sets(self) -> bool:
        return len(self._sets) > 1

    @property
    def unstored_since(self) -> float:
        """Since when something desired has not been stored. Infinite if all of it is."""
        times = (children.index.unstored.oldest for children in self._unconverged())
        return min(self._stalled_since, min(times, default=math.inf))

    def has_unstored_from(self, time: float) -> bool:
        return self._stalled_since <= time or any(
            children.index.unstored.has_any_from(time) for children in self._unconverged()
        )

    def restart_ages(self, now: float, stalled_since: float) -> None:
        """Dates all that is not stored from now, since it was not ours to write until now.

        `stalled_since` is from the children that these replace, and stands until a write is stored.
        """
        self._stalled_since = stalled_since
        for children in self._unconverged():
            children.index.unstored.restart(now)

    def holds(self) -> Iterator[Hold]:
        if self._retries.hold and self._queued:
            yield self._retries.hold
        for children in self._unconverged():
            yield from children.holds()

    def problems(self) -> Iterator[Problem]:
        for children in self._unconverged():
            yield from children.problems()

    def _unconverged(self) -> Iterator[ChildSet]:
        return chain(self._queued, self._asleep)

    # The queue.

    def wake_all(self) -> None:
        for children in self._sets.values():
            self._wake(children)

    def prepare(self, now: float, *, is_leading: bool) -> tuple[Urgency | None, float]:
        """Plans the next request. Returns its urgency if there is one, and when to call again."""
        retries, wake_at = self._retries, self._asleep.earliest
        if self._origin_changes:
            self._check_origins(self._origin_changes)
        if self._retention:
            self._review(self._retention, now)
        if wake_at <= now:
            for children in list(self._asleep.pop_due(now)):
                self._wake(children)
        self._next = self._plan(now, is_leading)
        if self._next:
            self._stalled_since = min(self._stalled_since, now)
        elif not any(children.index.unstored for children in self._unconverged()):
            self._stalled_since = math.inf
        wake_at = self._asleep.earliest
        if self._retention:
            wake_at = min(wake_at, self._retention.ends_at)
        if self._lines and Urgency.RETRY in self._lines and retries.next_retry_at > now:
            wake_at = min(wake_at, retries.next_retry_at)
        if retries.hold and retries.hold.until > now:
            self._next, wake_at = None, min(wake_at, retries.hold.until)
        if len(self.in_flight) >= MOST_IN_FLIGHT or None in self.in_flight.values():
            self._next = None
        if not self._next:
            return None, wake_at
        # In the writer's line of retries, it takes no connection from its healthy neighbours.
        if self._next[0].may_hang and len(self._queued) == 1:
            return Urgency.RETRY, wake_at
        # An owner has one place in the writer's queue, and an urgent change may be next but one.
        is_ahead = self._queued[self._next[0]] is not Urgency.URGENT
        has_urgent = is_ahead and Urgency.URGENT in self._lines
        return Urgency.URGENT if has_urgent else self._next[1].urgency, wake_at

    @property
    def may_start_another(self) -> bool:
        """Whether a request may follow the one that has just started, before its reply."""
        return len(self._sets) > 1 or any(
            s.has_room_for_create or s.has_room_for_update for s in self._sets.values()
        )

    def start(
        self, now: float, trigger_time: str | None, notes: Mapping[str, str | None]
    ) -> Request | None:
        """Begins the request that `prepare` has just found. `notes` are as for `write_request`."""
        if self._next and (self._next[0].is_closed or not self._next[0].may_start(self._next[1])):
            self.prepare(now, is_leading=True)
        if not self._next:
            return None
        (children, step), self._next = self._next, None
        if self._retries.is_in_doubt and step.action is not Action.READ:
            request = self._retries.start_check()
            self.in_flight[request] = None
            return request
        if self.describe and step.write:
            destination = Destination(children.shape, children.name, step.write.group)
            notes = {**notes, ORIGINS_ANNOTATION: self.describe(destination, step.write.entries)}
        request = children.start(step, now, trigger_time, notes)
        self.in_flight[request] = children, step
        self._turn += 1
        self._lines[self._queued[children]].move_to_end(children)
        if step.urgency is Urgency.RETRY:
            self._retries.record_retry(now)
        return request

    def finish(self, request: Request, outcome: Outcome, now: float) -> None:
        started = self.in_flight.pop(request)
        if not self.in_flight:
            self.in_flight.clear()  # This frees the table, which every owner at rest would keep.
        if started is None:
            self._retries.finish_check(outcome, now)
            return
        children, step = started
        children.finish(step, request, outcome, now)
        is_success = not isinstance(outcome, ApiError)
        if is_success and step.action in (Action.WRITE, Action.COMPARE):
            self._stalled_since = math.inf
        # A read that finds no child has succeeded too. The write that follows pays for the retry.
        is_free = is_success or not (step.write or children.cache.uncertain_child(children))
        if step.urgency is Urgency.RETRY and is_free:
            self._retries.refund_retry()
        if step.is_create:
            self._has_failed_create = children.has_failed
        if not children.is_closed:
            self._set_changed(children)

    def _plan(self, now: float, is_leading: bool) -> tuple[ChildSet, Step] | None:
        while self._lines:
            may_retry = Urgency.RETRY in self._lines and self._retries.next_retry_at <= now
            for urgency in _SHARES[self._turn % len(_SHARES)]:
                if urgency in self._lines and (may_retry or urgency is not Urgency.RETRY):
                    break
            else:
                return None
            children = next(iter(self._lines[urgency]))
            step = self._step(children, now, is_leading)
            if step is None:
                self._put_to_sleep(children)
                self._drop_if_empty(children)
                continue
            if step.urgency is not urgency:
                self._queue(children, step.urgency)
            is_only_one = len(self._queued) == 1 and step.urgency is not Urgency.RETRY
            if step.urgency is urgency or is_only_one:
                return children, step
        return None

    def _step(self, children: ChildSet, now: float, is_leading: bool) -> Step | None:
        has_parents = self._encoder.parents
        may_publish = not has_parents or self._may_publish(children)
        step = children.next_step(now, is_leading=is_leading, may_publish=may_publish)
        if step is None:
            return None
        is_delete = step.write and step.write.verb == "delete"
        if is_delete and has_parents and self._has_departing_dependents(children):
            self._awaiting_deletion[children] = None
            return None
        # Hundreds of new names may each have to be refused once. Published ones go on meanwhile.
        is_doubtful = self._has_failed_create and step.is_create and not children.index.slices
        if is_doubtful and step.urgency is Urgency.URGENT and self.has_several_sets:
            step.urgency = Urgency.QUIET
        return step

    def _wake(self, children: ChildSet) -> None:
        if self._queued.get(children) is not Urgency.URGENT:
            self._asleep.discard(children)
            self._queue(children, Urgency.URGENT)

    def _queue(self, children: ChildSet, urgency: Urgency) -> None:
        self._unqueue(children)
        self._queued[children] = urgency
        self._lines.setdefault(urgency, OrderedDict())[children] = None

    def _unqueue(self, children: ChildSet) -> None:
        if urgency := self._queued.pop(children, None):
            del self._lines[urgency][children]
            if not self._lines[urgency]:
                del self._lines[urgency]
            if not self._queued:  # As with `in_flight`.
                self._queued.clear()
                self._lines.clear()

    def _put_to_sleep(self, children: ChildSet) -> None:
        self._unqueue(children)
        if children.wake_at < math.inf or not children.is_converged:
            self._asleep.set(children, children.wake_at)
        if self._encoder.parents:
            for dependent in self._dependents(children):
                self._wake(dependent)

    # Parents and their dependents.

    def _dependents(self, parent: ChildSet) -> list[ChildSet]:
        found = (self._sets.get(key) for key in self._dependent_keys(parent))
        return [children for children in found if children]

    def _dependent_keys(self, parent: ChildSet) -> list[_SetKey]:
        namespace, own = split_key(parent.name or "")
        name = object_key(namespace, "" if own == self._template_name else own) or None
        return [(shape, name) for shape, of in self._encoder.parents.items() if of == parent.shape]

    def _parent(self, children: ChildSet) -> ChildSet | None:
        shape = self._encoder.parents.get(children.shape, -1)
        namespace, name = split_key(children.name or "")
        return self._sets.get((shape, object_key(namespace, name or self._template_name)))

    def _may_publish(self, children: ChildSet) -> bool:
        """False while its parent is to be made or is someone else's, unless it has slices."""
        parent = self._parent(children)
        is_missing = parent and parent.index.desired_count and not parent.index.slices
        return not is_missing or children.has_published

    def _is_parent_headless(self, shape: int, stamp: Stamp) -> bool:
        if shape not in self._encoder.parents:
            return False
        cache = self._caches[self._encoder.parents[shape]]
        parent = cache.get(object_key(stamp.namespace, stamp.name))
        if not parent or parent.is_stray or parent.owner_key != self._owner_key:
            return False
        return bool(parent.whole and parent.whole.is_headless)

    def _update_dependents(self, parent: ChildSet) -> None:
        for children in self._dependents(parent):
            blueprint = self._blueprint(children.shape, children.name)
            if blueprint != children.blueprint:
                children.follow(blueprint)
                self._wake(children)

    def _has_departing_dependents(self, parent: ChildSet) -> bool:
        if any(children.index.desired_count for children in self._dependents(parent)):
            return False
        return any(map(self._has_slices_to_delete, self._dependent_keys(parent)))

    def _has_slices_to_delete(self, key: _SetKey) -> bool:
        """A placeholder stays, and so does a slice that the owner has let go."""
        children = self._set_for(*key)
        slices = children.index.slices if children else {}
        if key[1] is None:
            return any(slice_.stored for slice_ in slices.values())
        return any(name in slices for name in self._by_name.get(key, ()))

    def _wake_deletable_parents(self, changed: ChildSet) -> None:
        # The template's set holds the slices of every name that has no set of its own.
        parents = [self._parent(changed)] if changed.name else [*self._awaiting_deletion]
        for parent in parents:
            if parent in self._awaiting_deletion and not self._has_departing_dependents(parent):
                del self._awaiting_deletion[parent]
                self._wake(parent)
