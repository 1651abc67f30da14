"""Reconciles one owner: reads it, updates its desired items, and offers its next request."""

import math
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from slicekit.controller.cache.dependencies import Call
from slicekit.controller.cache.views import Lag
from slicekit.controller.engine.context import Context
from slicekit.controller.engine.intent import Intent, Phase, read_intent
from slicekit.controller.engine.publication import Publication, needs_lead
from slicekit.controller.engine.reports import BEHIND
from slicekit.controller.engine.services import Services
from slicekit.controller.kinds import Object, split_key
from slicekit.controller.problems import Hold, Problem, Scope
from slicekit.controller.sources.feed import Change
from slicekit.controller.sources.members import MemberFeed
from slicekit.controller.sources.streaming import StreamFeed
from slicekit.controller.writing.requests import Exchange, Outcome

PAUSED_ANNOTATION = "slicekit.dev/paused"
PAUSED = Hold("Paused", f"{PAUSED_ANNOTATION} is set: no child is written", Scope.OWNER)
_NOT_LEADING = Hold("NotLeading", "this process does not hold the Lease", Scope.CLUSTER)
_UNREAD = Hold("CacheBehind", "the owner has not been read yet", Scope.OWNER)
_HANDING_OVER = Hold(
    "Behind", "requests for the owner's earlier children are in flight", Scope.OWNER
)
_FAILED = Hold("SourceFailed", "a function of the controller has failed", Scope.OWNER)


class _IntentCall(Call):
    """The calls of `when`, `template` and `select`."""

    __slots__ = ("_context", "_key", "is_valid")

    def __init__(self, context: Context, key: str) -> None:
        super().__init__()
        self.is_valid = False
        self._context = context
        self._key = key

    def run(self, obj: Object, state: dict[str, Any], services: Services) -> Intent:
        self.is_valid = True
        return read_intent(self._context, obj, state, services, self)

    def invalidate(self) -> None:
        self.is_valid = False
        self._context.enqueue(self._key)


class Reconciler:
    """There is one for every key that an owner has or a child names. Its states are `Phase`."""

    __slots__ = (
        "_call",
        "_complete_at",
        "_context",
        "_earlier_members",
        "_in_flight",
        "_is_leading",
        "_namespace",
        "_state",
        "_suspension",
        "_waiting_since",
        "has_converged",
        "hold",
        "intent",
        "key",
        "lags",
        "owner",
        "publication",
        "services",
    )

    def __init__(self, context: Context, key: str) -> None:
        self.key = key
        self.owner: Object | None = None
        """As it was last read."""
        self.intent = Intent(Phase.UNREAD)
        self.publication: Publication | None = None
        self.services = Services(context, key)
        self.lags: tuple[Lag, ...] = ()
        self.hold: Hold | None = _UNREAD
        """Why no request at all may be made for the owner."""
        self.has_converged = False
        """Whether the children have been right since the owner was read, or had a problem."""
        self._context = context
        self._namespace = split_key(key)[0]
        self._call = _IntentCall(context, key)
        self._state: dict[str, Any] = {}
        # `state` outlives a publication, so the next one calls `removed` for what went meanwhile.
        self._earlier_members: Collection[str] = ()
        self._is_leading = False
        self._suspension: Hold | None = None
        self._in_flight: tuple[Publication, ...] = ()
        self._complete_at = math.inf  # When the desired items were first complete after that.
        self._waiting_since = math.inf  # Since when a feed has owed an answer that has no timeout.

    @property
    def is_paused(self) -> bool:
        annotations = (self.owner and self.owner["metadata"].get("annotations")) or {}
        return annotations.get(PAUSED_ANNOTATION) == "true"

    @property
    def is_working(self) -> bool:
        """Whether it awaits an answer or has writes to make, other than ones that keep failing."""
        if self._in_flight or _is_filling(self.lags):
            return True
        if not self.publication or any(not lag.is_usable for lag in self.lags):
            return False
        feed = self.publication.feed
        return bool(feed and feed.is_running) or (
            not self.hold and self.publication.publisher.is_working
        )

    @property
    def is_settling(self) -> bool:
        """Whether its first answer or its first writes for the owner as it is now are under way."""
        feed = self.publication and self.publication.feed
        if self.has_converged or self._suspension:
            return False
        if not self._call.is_valid or (feed and feed.is_pending) or _is_filling(self.lags):
            return True
        return (
            self.publication is not None and not self.hold and self.publication.publisher.is_working
        )

    @property
    def is_in_flight(self) -> bool:
        return bool(self._in_flight)

    @property
    def is_suspended(self) -> bool:
        return self._suspension is not None

    @property
    def has_several_sets(self) -> bool:
        return self.publication is not None and self.publication.publisher.has_several_sets

    @property
    def may_start_another(self) -> bool:
        return self.publication is not None and self.publication.publisher.may_start_another

    @property
    def children_namespace(self) -> str:
        return self.intent.place[0] if self.intent.place else self._namespace

    def invalidate(self) -> None:
        """The owner has changed."""
        self._call.invalidate()

    def suspend(self, hold: Hold) -> None:
        """Does nothing until the hold's time. Call `close` first, so that it then starts afresh."""
        self._suspension = hold

    def child_changed(self, shape: int, key: str, *, is_ours: bool) -> None:
        if self.publication:
            self.publication.publisher.sets.child_changed(shape, key, is_ours=is_ours)

    def reconcile(self, now: float, *, is_leading: bool) -> tuple[bool | None, float]:
        """Does a bounded amount of work.

        Returns whether the next request is urgent, or None if there is none to make, and when to
        be called again at the latest.
        """
        if self._suspension:
            if now < self._suspension.until:
                self.hold = self._suspension
                return None, self._suspension.until
            self._suspension = None
            self.invalidate()
        if is_leading != self._is_leading:
            self._change_role(is_leading)
        self.services.repeat_waiting_calls()
        if not self._call.is_valid:
            self._read_owner()
        if not self.publication:
            self._start_publication()
        self._update_lags()
        wake_at, urgency, publication = math.inf, None, self.publication
        if publication and self._call.is_valid and self._may_call_functions():
            wake_at = publication.advance(now, self.services.take_poll_request())
            self._update_lags()
        self.hold = self._find_hold()
        if publication and self.hold in (None, _NOT_LEADING):
            urgency = publication.publisher.prepare(now, is_leading=not self.hold)
            wake_at = min(wake_at, publication.publisher.wake_at(now))
            self._note_progress(publication, now)
        elif publication and publication.feed and not (publication.feed.hold or self.is_paused):
            publication.publisher.date_changes(now)
        is_owed = publication and publication.feed and publication.feed.overdue_problem
        self._waiting_since = min(self._waiting_since, now) if is_owed else math.inf
        return None if self.hold else urgency, wake_at

    def start_exchange(self, now: float) -> Exchange | None:
        """Begins the request that `reconcile` has just found."""
        publication = self.publication
        if self.hold or not publication:
            return None
        exchange = publication.publisher.start(
            now, publication.feed.trigger_time if publication.feed else None
        )
        if exchange is None:
            return None
        self._in_flight += (publication,)
        return Exchange(exchange.request, partial(self._finish, publication, exchange))

    def faults(self) -> Iterator[Problem]:
        """The problems that stop writes, or make the caches unreliable."""
        holds = [lag.hold for lag in self.lags]
        holds += [self._suspension] if self._suspension else ()
        if self.publication:
            holds += self.publication.publisher.holds()
            if self.publication.feed and self.publication.feed.lag:
                holds.append(self.publication.feed.lag.hold)
        return iter(dict.fromkeys(hold.problem for hold in holds if hold.is_fault))

    def warnings(self) -> Iterator[Problem]:
        """The problems of the controller's functions, and of single items."""
        yield from self._call.warnings or ()
        if self.publication:
            yield from self.publication.feed.problems() if self.publication.feed else ()
            yield from self.publication.publisher.problems()

    @property
    def oldest_change(self) -> float:
        """When the oldest change that is not written yet was seen. Infinite if there is none."""
        if not self.publication or self.is_paused:
            return math.inf
        return min(self._waiting_since, self.publication.publisher.oldest_change)

    def delay_problem(self) -> Problem:
        """The best explanation of why a change is waiting."""
        assert self.publication
        feed = self.publication.feed
        hold = self.hold or next(self.publication.publisher.holds(), None)
        return (feed and feed.overdue_problem) or (hold.problem if hold else BEHIND)

    def expect_convergence(self) -> None:
        """The owner is not Ready again until all that it has to write now has been written."""
        self.has_converged, self._complete_at = False, math.inf

    def resync(self) -> Iterator[str | None]:
        """Works the owner's state out afresh from the caches, in steps, and mends what differs.

        A step yields what was wrong, if anything.
        """
        if (
            self._suspension
            or not self._call.is_valid
            or any(not lag.is_usable for lag in self.lags)
        ):
            return
        if mistake := self._check_intent():
            self.invalidate()
            yield mistake
            return
        publication = self.publication
        if not publication:
            return
        for mistake in publication.feed.resync() if publication.feed else ():
            yield mistake
            if self.publication is not publication:
                return
        for mistake in publication.publisher.sets.audit():
            if mistake:
                self._stop_publication()
            yield mistake
            if self.publication is not publication:
                return
        publication.publisher.wake_all()

    def close(self) -> None:
        self._stop_publication()
        self._call.reset()

    def _change_role(self, is_leading: bool) -> None:
        self._is_leading = is_leading
        feed = self.publication and self.publication.feed
        if needs_lead(self._context):
            # The other leader's work makes what the source remembers out of date.
            self._stop_publication()
            self._forget_functions_state()
            self.invalidate()
        elif isinstance(feed, MemberFeed) and feed.keeps_unattributed_items:
            self._stop_publication()
        elif self.publication:
            self.publication.publisher.wake_all()

    def _forget_functions_state(self) -> None:
        self._call.reset()
        self._state, self.services = {}, Services(self._context, self.key)
        self._earlier_members = ()

    def _update_lags(self) -> None:
        shared = self._context.caches.lags_for(self._namespace, self.children_namespace)
        self.lags = shared + self.services.lags()

    def _may_call_functions(self) -> bool:
        """False while a cache is unusable, unless it has failed and only some calls claim it.

        The functions must run then, because a claim ends only when its call is repeated or dropped.
        """
        if not self.lags:
            return True
        shared = self._context.caches.lags_for(self._namespace, self.children_namespace)
        return all(lag.is_usable or (lag.hold.is_fault and lag not in shared) for lag in self.lags)

    def _read_owner(self) -> None:
        caches, before = self._context.caches, self.owner
        owner = caches.without_volatile_fields(caches.owners.get(self.key))
        if before and (not owner or before["metadata"]["uid"] != owner["metadata"]["uid"]):
            self._stop_publication()
            self._forget_functions_state()
            self.owner, self.intent, before = None, Intent(Phase.UNREAD), None
        if owner is None:
            lag = caches.owners.lag(self._namespace)
            if not lag or lag.is_usable:
                self.intent = Intent(Phase.ABSENT)
            return
        # While a cache is only being filled, the functions would be called in vain.
        if _is_filling(caches.lags_for(self._namespace, self._namespace)):
            return
        intent = self._call.run(owner, self._state, self.services)
        self.owner, self.intent = owner, intent
        self.expect_convergence()
        if self.publication and self.publication.can_follow(intent):
            self.publication.follow(intent, _change(before, owner))
        else:
            self._stop_publication()

    def _start_publication(self) -> None:
        context, intent = self._context, self.intent
        if not intent.blueprints or not self._call.is_valid:
            return
        if needs_lead(context) and not self._is_leading:
            if selection := intent.selection:
                view = context.caches.membership(selection.cluster).view
                self.services.keep_watched(view, selection.namespace or "", self._call)
        elif intent.owner or any(each.has_children(self.key) for each in context.caches.children):
            self.publication = Publication(context, self.key, intent, self._call.invalidate)
            if isinstance(feed := self.publication.feed, MemberFeed):
                feed.inherit(self._earlier_members)
                self._earlier_members = ()
            self.expect_convergence()

    def _stop_publication(self) -> None:
        publication, self.publication = self.publication, None
        if publication:
            if isinstance(publication.feed, MemberFeed):
                self._earlier_members = publication.feed.members()
            publication.close()

    def _find_hold(self) -> Hold | None:
        for lag in self.lags:
            if not lag.is_usable:
                return lag.hold
        if not self._call.is_valid:
            return _UNREAD
        if self.intent.phase is Phase.FAILED:
            return _FAILED
        if self.publication and self.publication.feed and (hold := self.publication.feed.hold):
            return hold
        if any(each is not self.publication for each in self._in_flight):
            return _HANDING_OVER
        if self.is_paused:
            return PAUSED
        return None if self._is_leading and not self._context.settings.is_planning else _NOT_LEADING

    def _note_progress(self, publication: Publication, now: float) -> None:
        feed, publisher = publication.feed, publication.publisher
        is_converged = publisher.is_converged
        if is_converged and feed:
            feed.record_published()
        is_complete = not (feed and feed.is_pending)
        if is_complete:
            self._complete_at = min(self._complete_at, now)
        if not self.has_converged or self.services.has_waiters:
            # Under constant change it never converges, so it is enough that older changes are gone.
            def is_published(time: float) -> bool:
                return is_converged or (time < now and not publisher.has_change_from(time))

            if is_complete:
                self.has_converged = self.has_converged or is_published(self._complete_at)
            # A stream that waits for its own changes cannot give its snapshot meanwhile.
            if is_complete or isinstance(feed, StreamFeed):
                self.services.release_waiters(now, is_published)

    def _finish(
        self, publication: Publication, exchange: Exchange, outcome: Outcome, now: float
    ) -> None:
        position = self._in_flight.index(publication)
        self._in_flight = self._in_flight[:position] + self._in_flight[position + 1 :]
        exchange.on_outcome(outcome, now)

    def _check_intent(self) -> str | None:
        caches = self._context.caches
        owner = caches.without_volatile_fields(caches.owners.get(self.key))
        if owner != self.owner:
            return "the owner differed from the one in the cache"
        if owner is None:
            return None
        # With a copy of `state` and services of its own, the check leaves nothing behind.
        call = _IntentCall(self._context, self.key)
        fresh = call.run(owner, dict(self._state), Services(self._context, self.key))
        call.reset()
        return None if fresh == self.intent else "`when`, `template` or `select` was out of date"


def _is_filling(lags: tuple[Lag, ...]) -> bool:
    """Whether some cache is not usable yet, and needs only time."""
    return any(not lag.is_usable and not lag.hold.is_fault for lag in lags)


def _change(before: Object | None, after: Object) -> Change:
    """The spec is everything but the metadata and the status, since not every kind has a `spec`."""
    if before == after:
        return Change.NONE
    fields = {*(before or ()), *after} - {"metadata", "status"}
    is_same = before and all(before.get(field) == after.get(field) for field in fields)
    return Change.METADATA if is_same else Change.SPEC
