"""The feed and the publisher of one owner, for as long as it publishes in one place."""

import math
from collections.abc import Callable
from functools import partial

from slicekit.controller.api.sources import Members, Polled
from slicekit.controller.engine.context import Context
from slicekit.controller.engine.intent import Intent
from slicekit.controller.kinds import split_key
from slicekit.controller.kube.fields import decoder
from slicekit.controller.sources.feed import Change, Feed, FeedContext
from slicekit.controller.sources.members import MemberFeed
from slicekit.controller.sources.polling import PollFeed
from slicekit.controller.sources.streaming import StreamFeed
from slicekit.controller.writing.ownercheck import OwnerCheck
from slicekit.controller.writing.publisher import Publisher


def needs_lead(context: Context) -> bool:
    """Whether the source runs only on the leader. A standby keeps any other warm."""
    source = context.controller.source
    return not isinstance(source, Members) or source.trigger is not None


class Publication:
    """Without a feed nothing is desired, so the owner's children are deleted."""

    __slots__ = ("_intent", "feed", "publisher")

    def __init__(self, context: Context, key: str, intent: Intent, reread: Callable[[], None]):
        """`reread` has the owner read again."""
        self._intent = intent
        self.publisher = Publisher(
            context.writing,
            context.encoder,
            context.caches.children,
            key,
            intent.blueprints,
            partial(_owner_check, context, key),
        )
        self.feed: Feed | None = None
        if owner := intent.owner:
            source = context.controller.source
            wake = partial(context.enqueue, key)
            parts = FeedContext(self.publisher.sets, context.runner, context.failures, wake)
            if selection := intent.selection:
                membership = context.caches.membership(selection.cluster)
                self.feed = MemberFeed(parts, membership, owner, selection, reread)
            elif isinstance(source, Polled):
                self.feed = PollFeed(parts, source, owner)
            elif not isinstance(source, Members):
                self.feed = StreamFeed(parts, source, owner)

    def can_follow(self, intent: Intent) -> bool:
        """False if the intent needs a new publication, which starts from the caches."""
        clusters = {each.selection and each.selection.cluster for each in (intent, self._intent)}
        return bool(intent.blueprints) and intent.place == self._intent.place and len(clusters) == 1

    def follow(self, intent: Intent, change: Change) -> None:
        self._intent = intent
        self.publisher.owner_changed(intent.blueprints, retry=change is Change.SPEC)
        if isinstance(self.feed, MemberFeed) and intent.owner and intent.selection:
            self.feed.update(intent.owner, intent.selection, change)
        elif isinstance(self.feed, PollFeed | StreamFeed) and intent.owner:
            self.feed.update(intent.owner, change)

    def advance(self, now: float, poll_delay: float | None) -> float:
        if poll_delay is not None and isinstance(self.feed, PollFeed):
            self.feed.poll_in(poll_delay)
        return self.feed.advance(now) if self.feed else math.inf

    def close(self) -> None:
        if self.feed:
            self.feed.close()
        self.publisher.close()


def _owner_check(context: Context, key: str) -> OwnerCheck:
    caches = context.caches

    def is_current(encoded: bytes) -> bool:
        owners = decoder(caches.owner_kind)(encoded), caches.owners.get(key)
        live, cached = map(caches.without_volatile_fields, owners)
        # Only the metadata is compared: a Service's spec can differ between a GET and a watch.
        return live is not None and cached is not None and live["metadata"] == cached["metadata"]

    return OwnerCheck(caches.owner_kind.path(*split_key(key)), is_current)
