"""The cache of one shape's children, which is never older than our own writes.

A watch lags behind replies, and can also overtake them. So events for a child wait while a request
for it is in flight, and those no newer than the reply are then dropped. That also skips the echo
of our own write. No request starts while the children are being listed.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Protocol

import attrs

from slicekit.controller.kinds import Object, split_key
from slicekit.controller.kube.fields import Encoded, decoder
from slicekit.controller.planning.writes import Write
from slicekit.controller.writing.activity import Activity
from slicekit.controller.writing.child import Child, observed_child, written_child, written_object
from slicekit.controller.writing.marks import Marks, Stamp
from slicekit.controller.writing.requests import Request

_KEPT_METADATA = ("annotations", "finalizers", "ownerReferences", "generateName")

ChildListener = Callable[[str, str, bool], None]
"""Takes the key of an owner, the key of its child, and whether the change was our own."""


class RequestingSet(Protocol):
    """A set of children."""

    owner_key: str
    is_closed: bool


@attrs.define
class _InFlight:
    children: RequestingSet
    events: list[Callable[[], None]] = attrs.Factory(list)
    overlaps_list: bool = False

    @property
    def owner_key(self) -> str:
        return self.children.owner_key


class ChildCache:
    def __init__(self, marks: Marks, on_change: ChildListener, on_listing: Callable[[], None]):
        """`on_listing` is called when a list starts, and when it ends."""
        self.marks = marks
        self.kind = marks.codec.shape.kind.only(*(("metadata", name) for name in _KEPT_METADATA))
        self.has_status_subresource = True
        """Until a write of a whole object's status has shown otherwise."""
        self.recent_writes: OrderedDict[str, Activity] = OrderedDict()
        """By child, the latest last. All sets share it, so that one at rest keeps none."""
        self._decode_head = decoder(self.kind)
        self._on_change = on_change
        self._on_listing = on_listing
        self._children: dict[str, Child] = {}
        self._by_owner: dict[str, dict[str, None]] = {}
        self._floors: dict[str, int] = {}  # Versions seen in replies, until the watch catches up.
        self._in_flight: dict[str, _InFlight] = {}
        self._uncertain: dict[str, str] = {}  # Children that have to be read, with their owners.
        self._uncertain_by_owner: dict[str, dict[str, RequestingSet | None]] = {}
        self._listing: set[str] = set()

    def __len__(self) -> int:
        return len(self._children)

    def get(self, key: str) -> Child | None:
        return self._children.get(key)

    def of_owner(self, owner_key: str) -> dict[str, Child]:
        return {key: self._children[key] for key in self._by_owner.get(owner_key, ())}

    def has_children(self, owner_key: str) -> bool:
        return owner_key in self._by_owner

    def count_items(self) -> int:
        return sum(child.length for child in self._children.values())

    def is_listing(self, namespace: str) -> bool:
        return bool(self._listing) and (
            not namespace or not self._listing.isdisjoint((namespace, ""))
        )

    def is_in_flight(self, key: str) -> bool:
        return key in self._in_flight

    def user_of(self, key: str) -> str | None:
        """The owner that has a child of this name, or may be about to."""
        if user := self._children.get(key) or self._in_flight.get(key):
            return user.owner_key
        return self._uncertain.get(key)

    def uncertain_child(self, children: RequestingSet) -> str | None:
        """A child that a request may have changed without our knowing, and that it is to read.

        Each set reads its own, and also those that a closed set of the same owner has left.
        """
        for key, other in self._uncertain_by_owner.get(children.owner_key, {}).items():
            if other is children or not other or other.is_closed:
                return key
        return None

    # Our own requests. Each is recorded between `begin_request` and `end_request`.

    def begin_request(self, children: RequestingSet, key: str) -> None:
        self._in_flight[key] = _InFlight(children)

    def end_request(self, key: str) -> None:
        if self._in_flight[key].overlaps_list:  # Either the reply or the list may be the older one.
            self.record_uncertain(key)
        for replay in self._in_flight.pop(key).events:
            replay()

    def record_written(
        self, key: str, stamp: Stamp | None, write: Write, request: Request, reply: bytes
    ) -> Child:
        metadata = self._read_reply(key, reply)
        owner_key = self._in_flight[key].owner_key
        if request.part and stamp:
            child = written_object(owner_key, stamp, write, request.part, metadata, reply)
        else:
            assert request.body
            child = written_child(
                self.marks, owner_key, stamp, write, request.body, metadata, reply
            )
        self._set(key, child, is_ours=True)
        return child

    def record_emptied(self, key: str, reply: bytes) -> Child | None:
        """For a whole object, which then matches no manifest."""
        child = observed_child(self.marks, self._read_reply(key, reply), reply, None)
        self._set(key, child, is_ours=True)
        return child

    def record_deleted(self, key: str) -> None:
        """No floor is needed: the precondition proves that only echoes precede the deletion."""
        self._set(key, None, is_ours=True)

    def record_uncertain(self, key: str) -> None:
        children = self._in_flight[key].children
        self._forget_uncertain(key)
        self._uncertain[key] = children.owner_key
        self._uncertain_by_owner.setdefault(children.owner_key, {})[key] = children

    def record_read(self, key: str, reply: bytes | None) -> None:
        self._forget_uncertain(key)
        if reply is None:
            self._set(key, None)
        else:
            self._observe(key, self._read_reply(key, reply), reply)

    def record_equivalent(self, key: str, write: Write, admitted_labels: tuple[str, ...]) -> None:
        """The server would turn this write into the very child that it stores."""
        child = self._children[key]
        verified = attrs.evolve(
            child,
            metadata=child.metadata,
            group=write.group,
            entries=write.entries,
            is_verified=True,
            admitted_labels=admitted_labels,
        )
        self._set(key, verified, is_ours=True)

    def stand_by(self, owner_key: str) -> None:
        """Keeps only the doubts that a later lead needs. The watch shows a child that we lack."""
        uncertain = self._uncertain_by_owner.get(owner_key, {})
        for key, children in list(uncertain.items()):
            if key not in self._children:
                self._forget_uncertain(key)
            elif children and children.is_closed:
                uncertain[key] = None

    def forget_owner(self, owner_key: str) -> None:
        for key in self._uncertain_by_owner.pop(owner_key, ()):
            del self._uncertain[key]

    # The watch.

    def list_started(self, namespace: str) -> set[str]:
        self._listing.add(namespace)
        self._on_listing()
        for key, request in self._in_flight.items():
            request.overlaps_list |= _is_within(key, namespace)
        # The list is newer than every reply, even if a restore of etcd gave it a lower version.
        self._floors = {k: v for k, v in self._floors.items() if not _is_within(k, namespace)}
        return {key for key in self._children if _is_within(key, namespace)}

    def put(self, key: str, obj: Object, encoded: Encoded) -> None:
        if key in self._in_flight:
            self._in_flight[key].events.append(partial(self.put, key, obj, encoded))
        elif self._is_newer_than_reply(key, obj):
            self._observe(key, obj["metadata"], encoded)

    def remove(self, key: str, obj: Object) -> None:
        if key in self._in_flight:
            self._in_flight[key].events.append(partial(self.remove, key, obj))
        elif self._is_newer_than_reply(key, obj):
            self._set(key, None)

    def list_ended(self, namespace: str, gone: set[str]) -> None:
        for key in gone - self._in_flight.keys():
            self._set(key, None)
        self._listing.discard(namespace)
        self._on_listing()

    def _forget_uncertain(self, key: str) -> None:
        if owner_key := self._uncertain.pop(key, None):
            del self._uncertain_by_owner[owner_key][key]
            if not self._uncertain_by_owner[owner_key]:
                del self._uncertain_by_owner[owner_key]

    def _read_reply(self, key: str, reply: bytes) -> Object:
        metadata: Object = self._decode_head(reply)["metadata"]
        self._floors[key] = int(metadata["resourceVersion"])
        return metadata

    def _is_newer_than_reply(self, key: str, obj: Object) -> bool:
        floor = self._floors.get(key)
        if floor is None:
            return True
        version = int(obj["metadata"]["resourceVersion"])
        if version >= floor:
            del self._floors[key]
        return version > floor

    def _observe(self, key: str, metadata: Object, encoded: Encoded) -> None:
        known = self._children.get(key)
        if not known or known.metadata != metadata:
            self._set(key, observed_child(self.marks, metadata, encoded, known))

    def _set(self, key: str, child: Child | None, *, is_ours: bool = False) -> None:
        if old := self._children.pop(key, None):
            del self._by_owner[old.owner_key][key]
            if not self._by_owner[old.owner_key]:
                del self._by_owner[old.owner_key]
        if child:
            self._children[key] = child
            self._by_owner.setdefault(child.owner_key, {})[key] = None
        for owner_key in dict.fromkeys(each.owner_key for each in (old, child) if each):
            self._on_change(owner_key, key, is_ours)


def _is_within(key: str, namespace: str) -> bool:
    return not namespace or split_key(key)[0] == namespace
