"""One owner's way from its object, source and children to its next write."""

import time
from collections.abc import Callable
from typing import Any

from slicekit.controller.api.owner import NotReady, Owner, Template
from slicekit.controller.api.reading import Problem, Problems, Reader
from slicekit.controller.api.sources import Members, Polled, Selection
from slicekit.controller.cache.store import Store
from slicekit.controller.crd.resources import parse_spec
from slicekit.controller.engine import metrics
from slicekit.controller.engine.context import Context
from slicekit.controller.engine.members import MemberFeed
from slicekit.controller.engine.ownership import Stamp, Standing, controller_reference
from slicekit.controller.engine.polling import PollFeed
from slicekit.controller.engine.sender import Sender
from slicekit.controller.engine.wants import Wants, failure
from slicekit.controller.kinds import Kind, Object, split_key
from slicekit.controller.planning.items import Item
from slicekit.controller.planning.planner import Planner
from slicekit.labels import Selector

PAUSED_ANNOTATION = "slicekit.dev/paused"
PAUSED = Problem("Paused", f"{PAUSED_ANNOTATION} is set: no child is written")


class Publication(Reader):
    """Exists for every key that an owner has or a child names. It is in one of three states:

    - publishing: it has a feed and a sender;
    - withdrawing, for an owner that is not served: it has a sender alone, which only deletes;
    - idle, with no owner or one that cannot be read: it has neither, and writes nothing.

    As a Reader it stands for the calls of `when`, `template` and `select`.
    """

    def __init__(self, context: Context, key: str, enqueue: Callable[["Publication"], None]):
        self.problems: Problems = {}
        super().__init__(self.problems)
        self.key = key
        self.owner: Object | None = None
        self.is_served = False
        self.has_settled = False
        """Whether the children have been right at some moment since the owner last changed."""
        self.is_behind = False
        """Whether its last step left writes to make."""
        self.feed: MemberFeed | PollFeed | None = None
        self.sender: Sender | None = None
        self.reported: Object | None = None
        """The status that this process last wrote."""
        self._context = context
        self._enqueue = enqueue
        self._state: dict[str, Any] = {}
        self._is_stale = True
        self._is_withdrawing = False
        self._stale_children: set[str] = set()
        self._woken_at: float | None = None

    @property
    def is_paused(self) -> bool:
        annotations = (self.owner and self.owner["metadata"].get("annotations")) or {}
        return annotations.get(PAUSED_ANNOTATION) == "true"

    @property
    def is_troubled(self) -> bool:
        return bool(self.problems) or (self.is_served and self.is_paused)

    @property
    def is_pending(self) -> bool:
        """Whether it is too early to say how the owner, as it is now, fares."""
        if self._is_stale:
            return True
        if self.has_settled:
            return False
        return bool(self.feed and self.feed.is_busy) or self._is_writing or not self.problems

    @property
    def is_at_work(self) -> bool:
        """Whether it awaits a poll or has writes to make, other than ones that keep failing."""
        return self._is_writing or (isinstance(self.feed, PollFeed) and self.feed.is_polling)

    @property
    def _is_writing(self) -> bool:
        return self.is_behind and not (self.sender and self.sender.is_blocked)

    def wake(self) -> None:
        self._woken_at = self._woken_at or time.monotonic()
        self._enqueue(self)

    def stale(self) -> None:
        self._is_stale = True
        self.wake()

    def child_changed(self, key: str) -> None:
        self._stale_children.add(key)
        self.wake()

    def stop(self) -> None:
        """Forgets everything but the caches, as a restart would."""
        for part in (self.feed, self.sender):
            if part:
                part.stop()
        self.feed = self.sender = None
        self._is_withdrawing = False
        for cause in self.problems.keys() - {self}:
            del self.problems[cause]

    async def step(self) -> None:
        """Catches up with all that has changed, then makes at most one write."""
        if self._is_stale:
            self._describe()
        if not await self._refresh() or not self.sender:
            self._woken_at, self.is_behind = None, False
            return
        trigger = self.feed.trigger_time if self.feed else None
        if not await self.sender.advance(self._refresh, trigger):
            self.is_behind = True
            return
        if self.is_behind and self._woken_at:
            lag = time.monotonic() - self._woken_at
            metrics.LAG.labels(self._context.controller.name).observe(lag)
        if self.feed:
            self.feed.trigger_time = None
        self.has_settled, self._woken_at, self.is_behind = True, None, False

    async def _refresh(self) -> bool:
        """Brings the planner up to date. True if it then knows enough for a write."""
        self._sync_children()
        if self.feed:
            may_poll = self._context.writer.is_allowed() or self._context.settings.preview
            if not may_poll and isinstance(self.feed, PollFeed):
                self._state.clear()  # The next leader's polls will make it out of date.
            await self.feed.advance(may_poll)
            self._sync_children()
        is_unsure = self.feed is not None and (self.feed.is_busy or not self.feed.is_known)
        return not (is_unsure or self._is_stale or self.is_paused)

    def _describe(self) -> None:
        """Reads the owner, and moves to the state that it calls for."""
        context = self._context
        before, self.owner = self.owner, context.essence(context.owners.get(self.key))
        self._is_stale = self.has_settled = self.is_served = False
        if (
            not before
            or not self.owner
            or before["metadata"]["uid"] != self.owner["metadata"]["uid"]
        ):
            self.stop()
            self._state, self.reported = {}, None
        if self.owner is None:
            self.forget()
            return
        with self:
            try:
                self.is_served = True
                owner = Owner(self.owner, self._spec(self.owner), self._state, self)
                self.is_served = not context.controller.when or bool(context.controller.when(owner))
                if self.is_served:
                    self._publish(owner)
                else:
                    self._withdraw(self.owner)
            except Exception as error:
                self.warn(*failure(context.controller.name, error))
                if isinstance(error, NotReady) and error.withdraw:
                    self._withdraw(self.owner)
                else:
                    self.stop()

    def _spec(self, obj: Object) -> Any:
        declared = self._context.controller.owner
        if isinstance(declared, Kind):
            return obj.get("spec") or {}
        try:
            return parse_spec(declared, obj)
        except ValueError as error:
            raise NotReady("InvalidSpec", str(error)) from error

    def _publish(self, owner: Owner[Any]) -> None:
        context, controller = self._context, self._context.controller
        template = controller.template(owner) if controller.template else Template()
        stamp = context.marks.stamp(owner, template)
        context.check_watched(controller.children.kind, stamp.namespace)
        codec = context.marks.codec
        groups = template.placeholders
        if groups is None:
            groups = [codec.empty_group] if codec.shape.keep_empty else []
        placeholders = [codec.group(group) for group in groups]

        if not self.feed or not self.sender:
            self.stop()
            self.sender = self._new_sender(owner.object)
            self.feed = self._new_feed(self.sender.wants)
        if isinstance(self.feed, PollFeed):
            self.feed.start(owner)
        elif isinstance(controller.source, Members):
            self.feed.start(owner, *self._select(controller.source, owner))
        self.sender.wants.planner.placeholders = placeholders
        self._restamp(self.sender, owner.object, stamp)

    def _withdraw(self, obj: Object) -> None:
        self.stop()
        self._is_withdrawing = True
        if self._context.children.keys_of(self.key):  # Most unserved owners have none.
            self.sender = self._new_sender(obj)
            self._restamp(self.sender, obj, None)

    def _select(self, source: Members, owner: Owner[Any]) -> tuple[str, Selection]:
        selection = source.select(owner)
        if isinstance(selection, Selector):
            selection = Selection(selection)
        if not isinstance(selection, Selection):
            raise TypeError("select must return a Selector or a Selection")
        namespace = owner.namespace if selection.namespace is None else selection.namespace
        self._context.check_watched(source.kind, namespace)
        return namespace if source.kind.namespaced else "", selection

    def _new_sender(self, obj: Object) -> Sender:
        codec = self._context.marks.codec
        wants = Wants(self._context.controller.name, codec, Planner(codec.limits), self.problems)
        return Sender(self._context, obj, wants, self.wake)

    def _new_feed(self, wants: Wants) -> MemberFeed | PollFeed:
        source = self._context.controller.source
        if isinstance(source, Polled):
            return PollFeed(source, wants, self.wake, self._context.spawn)
        assert self._context.membership
        return MemberFeed(self._context.membership, wants, self.wake)

    def _restamp(self, sender: Sender, obj: Object, stamp: Stamp | None) -> None:
        may_create = "deletionTimestamp" not in obj["metadata"]
        is_same = stamp and (sender.stamp, sender.wants.planner.may_create) == (stamp, may_create)
        sender.owner, sender.stamp, sender.wants.planner.may_create = obj, stamp, may_create
        sender.forgive()
        for key in () if is_same else self._context.children.keys_of(self.key):
            self._tell_planner(sender, key)

    def _sync_children(self) -> None:
        if self._stale_children and self.owner and not self.sender and self._is_withdrawing:
            self._withdraw(self.owner)
        while self._stale_children:
            key = self._stale_children.pop()
            if self.sender:
                self._tell_planner(self.sender, key)
                child = self._context.children.get(key)
                if self.has_settled:
                    self.sender.disturbed_by = child.last_writer if child else ""

    def _tell_planner(self, sender: Sender, key: str) -> None:
        """Decides what one child, which may name this owner, is to the planner."""
        planner = sender.wants.planner
        child = self._context.children.get(key)
        if child is None or child.owner_key != self.key:
            sender.doubts_owner |= key in planner.slices
            planner.gone(key)
            return
        standing = sender.stamp.standing(child.metadata) if sender.stamp else Standing.SUPERSEDED
        if standing in (Standing.ORPHAN, Standing.SUPERSEDED):
            sender.doubts_owner = True
            # An owner that is going, or is not served, has no say over a child that it let go.
            if not controller_reference(child.metadata) and not (
                sender.stamp and planner.may_create
            ):
                planner.gone(key)
                return
        planner.stored(
            key,
            child.group,
            child.entries,
            outdated=standing is not Standing.RIGHT or not child.is_tidy,
            retired=standing is Standing.SUPERSEDED,
        )

    # What an Owner asks of the engine.

    def read(self, kind: Kind, key: str) -> Object | None:
        return self._store(kind, split_key(key)[0]).read(key)

    def read_all(self, kind: Kind, namespace: str) -> list[Object]:
        return self._store(kind, namespace).read_all(namespace)

    def published(self) -> list[Item]:
        children, codec = self._context.children, self._context.marks.codec
        return [
            codec.item(child.group, key, data)
            for child in filter(None, map(children.get, children.keys_of(self.key)))
            for key, data in child.entries.items()
        ]

    def note(self, reason: str, message: str) -> None:
        if self.owner:
            self._context.events.add(self.owner, "Normal", Problem.of(reason, message))

    def poll_in(self, seconds: float) -> None:
        if not isinstance(self.feed, PollFeed):
            raise TypeError("poll_in is for the functions of a Polled source")
        self.feed.poll_in(seconds)

    def _store(self, kind: Kind, namespace: str) -> Store:
        if kind not in self._context.reads:
            raise LookupError(f"add {kind.name} to the controller's `reads` to look it up")
        self._context.check_watched(kind, namespace)
        return self._context.reads[kind]
