"""Telling people how one owner fares: Events and log lines for all, a status for custom ones.

`Ready` is a function of what is not stored and of the problems. It is worked out afresh from the
reconciler's state, and never from an earlier report.

Controllers in different processes agree through the condition's `reportedBy`: none overwrites the
problem of another identity. That other process may have gone, so a controller that finds nothing
wrong empties `reportedBy`, at once and then every ten minutes. It writes its own status if nobody
has filled that in again within 10 s.
"""

import heapq
import math
import re
from collections.abc import Callable, Collection, Sequence

import attrs
import orjson

from slicekit.controller.crd.resources import status_patch, unset_status
from slicekit.controller.engine.allowance import USED_CONDITION
from slicekit.controller.engine.context import Context
from slicekit.controller.engine.events import timestamp
from slicekit.controller.engine.finalizer import FINALIZING
from slicekit.controller.engine.intent import Phase
from slicekit.controller.engine.reconciler import PAUSED, Reconciler
from slicekit.controller.kinds import Object, split_key
from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.kube.client import MERGE_PATCH
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.problems import Condition, Problem
from slicekit.controller.writing.requests import Outcome, Request, Urgency
from slicekit.controller.writing.retries import is_refusal

READY_DELAY = 5
"""The seconds for which something may be unstored before its owner stops being Ready."""
PUBLISHED = Condition("Ready", "True", "Published", "every item is published")
BEHIND = Problem(
    "Behind", f"a change has waited for over {READY_DELAY} s for its turn to be written"
)
_NO_PLACEHOLDER = Problem(
    "NoPlaceholder",
    "no empty child is kept, as its header is not known; give the Template a `header`",
)
_SERVED = (Phase.WAITING, Phase.FAILED, Phase.WITHDRAWN, Phase.PUBLISHING, Phase.FINALIZING)
_OF_ONE_ITEM = ("ItemSkipped", "ItemConflict")
_MAX_MESSAGE = 2000
_EVENTS_PER_OWNER = 5
# Problems that last only a moment, such as a Pod that is seen before its Node, are not reported.
_FIRST_LOOK = 0.1
_NEXT_LOOK = 0.5  # An owner may have very many problems, and each look goes through them all.
_SPACING = 1
_TOO_LARGE = re.compile("request is too large|message larger than max")
_RESTORES_IN_A_ROW = 2
_TRUCE_SECONDS = 600
_CONFIRMATION_SECONDS = 10
_AUTHOR = "reportedBy"
"""In each condition, the identity that wrote it. An older release or CRD leaves it out."""
_UNCONFIRMED = ""
"""As the author: whoever has reported this problem is asked to say that it lasts."""


@attrs.frozen
class Report:
    ready: Condition
    items: int
    slices: int
    generation: int | None
    fields: Object | None = None
    conditions: tuple[Condition, ...] = ()

    @property
    def has_own_parts(self) -> bool:
        """Whether the controller's functions have added to it."""
        return bool(self.fields or self.conditions)


def report_on(context: Context, reconciler: Reconciler, now: float) -> Report | None:
    """None while there is nothing to say about the owner as it is now."""
    ready = _readiness(reconciler, now) if _is_served(context, reconciler) else None
    if not ready or not reconciler.owner:
        return None
    if ready == PUBLISHED and _lacks_placeholder(context, reconciler):
        ready = _not_ready([_NO_PLACEHOLDER])
    caches = context.caches.children
    children = [child for cache in caches for child in cache.of_owner(reconciler.key).values()]
    children = [child for child in children if not child.is_stray]
    return Report(
        ready,
        items=sum(child.length for child in children),
        slices=len(children),
        generation=reconciler.owner["metadata"].get("generation"),
        fields=reconciler.api.status_fields,
        conditions=reconciler.api.conditions + reconciler.allowance.conditions,
    )


def _is_served(context: Context, reconciler: Reconciler) -> bool:
    """While `when` cannot answer, it is served if its children or status show that it was."""
    if reconciler.intent.phase is not Phase.UNREAD or not reconciler.owner:
        return reconciler.intent.phase in _SERVED
    status = (context.caches.owners.get(reconciler.key) or {}).get("status") or {}
    author = _conditions(status).get("Ready", {}).get(_AUTHOR) if context.has_status else None
    has_children = any(cache.has_children(reconciler.key) for cache in context.caches.children)
    return has_children or author == context.controller.identity


def _readiness(reconciler: Reconciler, now: float) -> Condition | None:
    if reconciler.is_paused:
        return Condition("Ready", "Unknown", PAUSED.reason, PAUSED.message)
    faults, warnings = reconciler.faults(), reconciler.warnings()
    waits = [wait.problem for wait in reconciler.waits()]
    if faults:
        return _not_ready([*faults, *warnings], waits)
    if reconciler.intent.phase is Phase.FINALIZING:
        return _not_ready(warnings or [FINALIZING])
    if now >= reconciler.unstored_since + READY_DELAY:
        # A backlog explains less than any problem does.
        cause = reconciler.cause_of_delay()
        return _not_ready([cause, *warnings] if cause else warnings or [BEHIND], waits)
    if reconciler.api.is_pending and all(each.reason != "SourceFailed" for each in warnings):
        return None
    if warnings or waits:
        return None if reconciler.is_settling else _not_ready(warnings, waits)
    return PUBLISHED if reconciler.has_converged else None


def _lacks_placeholder(context: Context, reconciler: Reconciler) -> bool:
    for blueprint, cache in zip(
        reconciler.intent.blueprints, context.caches.children, strict=False
    ):
        if blueprint.keeps_last and not cache.has_children(reconciler.key):
            return reconciler.has_converged
    return False


def _not_ready(problems: Collection[Problem], waits: Sequence[Problem] = ()) -> Condition:
    """A wait is often caused by a problem. So that gives the reason, and the wait follows it."""
    # A single item matters less than whatever stops all the others.
    first = heapq.nsmallest(1, problems, key=lambda each: (each.reason in _OF_ONE_ITEM, each))
    shown = [*first, *sorted(waits)[:2]]
    room = _MAX_MESSAGE // len(shown)
    words = [each.message[:room] for each in shown]
    if len(problems) > 1:
        words[0] += f" (and {len(problems) - 1} more)"
    return Condition("Ready", "False", shown[0].reason, ". Also, ".join(words))


def _merge(reports: Sequence[Report | None]) -> Report | None:
    """Of the controllers that serve one owner. None stands for one that has nothing to say yet."""
    known = [each for each in reports if each]
    troubled = [each for each in known if each.ready != PUBLISHED]
    if not troubled and len(known) < len(reports):
        return None
    fields: Object = {}
    for each in known:
        fields |= {k: v for k, v in (each.fields or {}).items() if v is not None or k not in fields}
    return attrs.evolve(
        (troubled or known)[0],
        items=sum(each.items for each in known),
        slices=sum(each.slices for each in known),
        fields=fields or None,
        conditions=tuple({c.type: c for each in known for c in each.conditions}.values()),
    )


def _patch_to_report(report: Report, status: Object, identity: str) -> Object:
    """The merge patch that makes a stored status say this. Empty if it does already."""
    counts = {
        "observedGeneration": report.generation,
        "items": report.items,
        "slices": report.slices,
    }
    patch = status_patch(report.fields, status) if report.fields else {}
    patch |= {field: value for field, value in counts.items() if status.get(field) != value}
    stored, ours, is_stored = _conditions(status), {}, True
    for condition in (report.ready, *report.conditions):
        last = stored.get(condition.type, {})
        since = last.get("lastTransitionTime") if last.get("status") == condition.status else None
        ours[condition.type] = wanted = {
            **condition._asdict(),
            "message": condition.message[: _MAX_MESSAGE + 50],
            "lastTransitionTime": since or timestamp(),
            "observedGeneration": report.generation,
            _AUTHOR: identity,
        }
        # The author alone is worth a write only when it is asked for.
        is_stored &= last.get(_AUTHOR) != _UNCONFIRMED and last | {_AUTHOR: identity} == wanted
    if USED_CONDITION not in ours and stored.get(USED_CONDITION, {}).get(_AUTHOR) == identity:
        del stored[USED_CONDITION]
        is_stored = False
    if patch or not is_stored:
        others = [condition for type_, condition in stored.items() if type_ not in ours]
        patch["conditions"] = [*ours.values(), *others]
    return patch


def _conditions(status: Object) -> dict[str, Object]:
    return {each.get("type"): each for each in status.get("conditions") or ()}


class Reporter:
    """Looks at one reconciler soon after each change, while this process leads."""

    __slots__ = (
        "_context",
        "_has_looked",
        "_look_at",
        "_peers",
        "_reported",
        "_writer",
        "reconciler",
    )

    def __init__(
        self,
        context: Context,
        reconciler: Reconciler,
        peers: Callable[[str], Sequence["Reporter | None"]],
    ) -> None:
        """`peers` gives an owner's reporter in each controller of the process that owns its kind.

        None stands for one that has not seen the owner yet.
        """
        self.reconciler = reconciler
        self._context = context
        self._peers = peers
        self._writer: _StatusWriter | None = None
        self._reported: tuple[Problem, ...] = ()
        self._look_at = math.inf
        self._has_looked = False

    @property
    def is_troubled(self) -> bool:
        reconciler = self.reconciler
        return bool(self._problems()) or (reconciler.is_paused and self._is_served)

    def is_idle(self, now: float) -> bool:
        """Whether all that there is to say has been said."""
        if self._look_at == math.inf:
            return not (self._writer and self._writer.is_needed(now))
        if self._context.has_status and (not self._writer or self._writer.is_needed(now)):
            return False
        return self._has_looked and self._problems() == self._reported

    def advance(self, now: float) -> float:
        """Reports what is due. Call it after each reconcile. Returns when to be called again."""
        if now >= self._look_at:
            return self._look(now)
        if self._look_at == math.inf and self._may_have_news():
            self._look_at = now + (_NEXT_LOOK if self._reported else _FIRST_LOOK)
        return self._look_at

    def close(self) -> None:
        """Ends the reports, until the next `advance`."""
        if self._reported:
            self._context.events.update_problems(self.reconciler.key, self._reported, ())
        if self._writer:
            self._writer.close()
        self._writer, self._reported, self._look_at = None, (), math.inf

    @property
    def _is_served(self) -> bool:
        return _is_served(self._context, self.reconciler)

    def _may_have_news(self) -> bool:
        reconciler, children = self.reconciler, self.reconciler.children
        # With several sets, finding out would cost as much as the look itself.
        if self._context.has_status or self._reported or (children and children.has_several_sets):
            return True
        has_problem = reconciler.faults() or reconciler.warnings() or reconciler.waits()
        return (
            bool(has_problem)
            or reconciler.is_paused
            or _lacks_placeholder(self._context, self.reconciler)
        )

    def _look(self, now: float) -> float:
        reconciler = self.reconciler
        self._look_at, self._has_looked = math.inf, True
        had_problems = bool(self._reported)
        self._record_events()
        if not self._context.has_status:
            return math.inf
        if had_problems and not self._reported:
            # What a problem has kept back is still to be written, and may be refused again.
            reconciler.expect_convergence()
            self._context.enqueue(reconciler.key)
        overdue_at = reconciler.unstored_since + READY_DELAY
        if now >= overdue_at or reconciler.faults():
            reconciler.expect_convergence()
        # Of the controllers that serve an owner, the first writes its status.
        first = next((p for p in self._peers(reconciler.key) if p and p._is_served), self)
        if first is not self:
            first._context.enqueue(reconciler.key)
        self._writer = self._writer or _StatusWriter(self._context, self)
        due_at = self._writer.advance(now)
        if due_at <= now + _SPACING:
            self._look_at = due_at
        # A change that is still unwritten by then causes no event, so it needs a timer.
        return min(due_at, overdue_at if overdue_at > now else math.inf)

    def _problems(self) -> tuple[Problem, ...]:
        """Sorted, so that what is reported does not depend on the order of events."""
        reconciler = self.reconciler
        if self._is_served:
            found = [*reconciler.faults(), *reconciler.warnings()]
        elif reconciler.intent.phase is Phase.UNREAD and reconciler.owner:
            found = reconciler.faults()  # Why `when` cannot answer.
        else:  # Its children go on serving if they cannot be deleted.
            holds = reconciler.children.holds() if reconciler.children else ()
            found = [hold.problem for hold in holds if hold.is_fault]
            found += reconciler.finalizer.problems() if reconciler.finalizer else ()
        waits = sorted(wait.problem for wait in reconciler.waits())
        return (*heapq.nsmallest(_EVENTS_PER_OWNER, found), *waits[:_EVENTS_PER_OWNER])

    def _record_events(self) -> None:
        key, events, problems = self.reconciler.key, self._context.events, self._problems()
        if self._is_served and self.reconciler.is_paused:
            events.add(key, "Normal", PAUSED.problem)
        elif _lacks_placeholder(self._context, self.reconciler):
            events.add(key, "Warning", _NO_PLACEHOLDER)
        events.update_problems(key, self._reported, problems)
        self._reported = problems

    # For its status writer.

    def merged_report(self, now: float) -> Report | None:
        """None unless this is the controller that writes the status."""
        peers = [p for p in self._peers(self.reconciler.key) if not p or not p._has_declined]
        if next((p for p in peers if p and p._is_served), None) is not self:
            return None
        return _merge([peer._report(now) if peer else None for peer in peers])

    def _report(self, now: float) -> Report | None:
        """The end of its problems counts only once a look has seen it."""
        report = report_on(self._context, self.reconciler, now)
        return None if self._reported and report and report.ready == PUBLISHED else report

    def is_served_by_none(self) -> bool:
        return all(peer and peer._has_declined for peer in self._peers(self.reconciler.key))

    def identities(self) -> list[str]:
        peers = self._peers(self.reconciler.key)
        return [peer._context.controller.identity for peer in peers if peer]

    @property
    def _has_declined(self) -> bool:
        return self.reconciler.intent.phase is Phase.NOT_SERVED


class _StatusWriter:
    """Implements `Requester`. It keeps one custom owner's stored status equal to its report.

    Each patch has the owner's version as a precondition, as it replaces all the conditions.
    """

    def __init__(self, context: Context, reporter: Reporter) -> None:
        self._context = context
        self._reporter: Reporter | None = reporter
        self._key = reporter.reconciler.key
        self._latest: Object | None = None  # From a reply, until the watch has caught up.
        self._must_read = False
        self._is_in_flight = False
        self._not_before = 0.0
        self._backoff = Backoff(first=_SPACING)
        self._sent: Report | None = None
        self._written: Report | None = None
        self._restored_at: list[float] = []  # When the same report was written again.
        self._asked_at = -math.inf  # When another identity was asked to confirm its problem.
        self._served_generation: int | None = None  # The last one that we know to have served.
        self._has_cleared = False
        self._refusal: Problem | None = None  # Of the controller's own fields or conditions.
        self._refusal_backoff = Backoff(first=2 * _SPACING, longest=60)
        self._refused_until = -math.inf

    def is_needed(self, now: float) -> bool:
        """Whether a write is under way or to come, other than one that keeps failing."""
        return self._is_in_flight or (self._backoff.failures < 2 and bool(self._patch(now)[0]))

    def advance(self, now: float) -> float:
        """Queues a write if one is needed. Returns when to be called again."""
        assert self._reporter
        reconciler = self._reporter.reconciler
        generation = reconciler.owner["metadata"].get("generation", 0) if reconciler.owner else 0
        if reconciler.intent.phase in _SERVED:
            self._served_generation, self._has_cleared = generation, False
        elif reconciler.children and self._served_generation is None and not self._has_cleared:
            self._served_generation = generation  # Its children show that it was served.
        if self._is_in_flight:
            return math.inf
        if not self._patch(now)[0]:
            deadlines = (self._asked_at + _CONFIRMATION_SECONDS, self._asked_at + _TRUCE_SECONDS)
            return min((t for t in (*deadlines, self._refused_until) if t > now), default=math.inf)
        if now < self._not_before:
            return self._not_before
        # In a line of its own, it does not wait for the very writes that it has to report on.
        line = f"{split_key(self._key)[0]}/status"
        self._context.writing.outbox.submit(self, line, Urgency.QUIET)
        return math.inf

    def close(self) -> None:
        self._reporter = None
        self._context.writing.outbox.withdraw(self)

    def next_request(self, now: float) -> Request | None:
        self._context.catch_up(self._key, now)
        owner = self._owner()
        if not owner or self._is_in_flight or now < self._not_before:
            return None
        patch, self._sent = self._patch(now)
        if not patch:
            return None
        self._is_in_flight = True
        path = self._context.caches.owner_kind.path(*split_key(self._key))
        if self._must_read:
            return Request("GET", path)
        metadata = {field: owner["metadata"][field] for field in ("uid", "resourceVersion")}
        body = {"metadata": metadata, "status": patch}
        # A CRD that is older than the controller lacks some fields, and must still get the others.
        return Request("PATCH", f"{path}/status", body, MERGE_PATCH, {"fieldValidation": "Warn"})

    def finish(self, request: Request, outcome: Outcome, now: float) -> None:
        self._is_in_flight = False
        self._context.enqueue(self._key)
        if isinstance(outcome, ApiError):
            self._must_read = self._must_read or outcome.status == 409
            is_first_conflict = outcome.status == 409 and not self._backoff.failures
            delay = self._backoff.next(outcome.retry_after)
            self._not_before = now if is_first_conflict else now + delay
            if outcome.status not in (404, 409):
                problem = Problem("StatusFailed", outcome.summary, str(outcome))
                self._context.events.add(self._key, "Warning", problem)
                # Storage says "too large" with status 500.
                is_refused = is_refusal(outcome) or _TOO_LARGE.search(outcome.message)
                if is_refused and self._sent and self._sent.has_own_parts:
                    self._refusal = Problem("StatusFailed", outcome.message)
                    self._refused_until = now + self._refusal_backoff.next()
            return
        owner = orjson.loads(outcome)
        metadata = {field: owner["metadata"][field] for field in ("uid", "resourceVersion")}
        self._latest, self._must_read = {"metadata": metadata, "status": owner.get("status")}, False
        if request.method != "PATCH":
            return
        self._not_before = now + _SPACING
        self._backoff.reset()
        if _conditions(owner.get("status") or {}).get("Ready", {}).get(_AUTHOR) == _UNCONFIRMED:
            self._asked_at = now
        elif self._sent is None:
            self._written, self._served_generation, self._has_cleared = None, None, True
        else:
            self._restored_at = [*self._restored_at, now] if self._sent == self._written else []
            self._written = self._sent
            if self._sent.has_own_parts:
                self._refusal = None
                self._refusal_backoff.reset()

    def record_crash(self, error: Exception) -> None:
        self._is_in_flight = False
        self._not_before = self._context.writing.clock() + self._backoff.next()
        if self._reporter:
            self._reporter.reconciler.record_crash(error)

    def _patch(self, now: float) -> tuple[Object, Report | None]:
        """The merge patch that is needed now, if any, and the report that it makes."""
        owner, reporter = self._owner(), self._reporter
        if not owner or not reporter:
            return {}, None
        report, status = reporter.merged_report(now), owner.get("status") or {}
        if report is None:
            is_unserved = reporter.is_served_by_none()
            return (self._patch_to_clear(reporter, status) if is_unserved else {}), None
        ready = _conditions(status).get("Ready", {})
        author, is_troubled = ready.get(_AUTHOR), ready.get("status") != "True"
        if is_troubled and author is not None and author not in reporter.identities():
            # Another process serves the owner too, and has a problem. If that process has gone,
            # nobody will end the problem, so it is asked now and then whether the problem lasts.
            is_asked = author == _UNCONFIRMED
            if report.ready != PUBLISHED:
                if not is_asked:
                    return {}, None
            elif now >= self._asked_at + _TRUCE_SECONDS:
                asked = ready | {_AUTHOR: _UNCONFIRMED}
                conditions = [*(_conditions(status) | {"Ready": asked}).values()]
                return {"conditions": conditions}, None
            elif not is_asked or now < self._asked_at + _CONFIRMATION_SECONDS:
                return {}, None
        # While a backlog lasts, its writes matter more than a status that only says so.
        elif is_troubled and report.ready.reason == BEHIND.reason:
            return {}, None
        # Another process that serves the same owner would undo each write, for ever. So past a
        # few, a status is restored only if it is missing, or it is worse news or asked for.
        self._restored_at = [time for time in self._restored_at if time > now - _TRUCE_SECONDS]
        if report == self._written and len(self._restored_at) >= _RESTORES_IN_A_ROW:
            is_worse_news = report.ready != PUBLISHED and not is_troubled
            if "observedGeneration" in ready and not is_worse_news and author != _UNCONFIRMED:
                return {}, None
        identity = self._context.controller.identity
        patch = _patch_to_report(report, status, identity)
        if self._refusal and report.has_own_parts:
            # What the server refuses must not keep an old `Ready` standing, so that goes alone.
            ready_alone = _not_ready([self._refusal]) if report.ready == PUBLISHED else report.ready
            bare = attrs.evolve(report, ready=ready_alone, fields=None, conditions=())
            bare_patch = _patch_to_report(bare, status, identity)
            if patch and (bare_patch or now < self._refused_until):
                return bare_patch, bare
        return patch, report

    def _patch_to_clear(self, reporter: Reporter, status: Object) -> Object:
        """The merge patch that takes back what we wrote, and keeps other people's conditions."""
        conditions, identity = _conditions(status), self._context.controller.identity
        ready = conditions.get("Ready", {})
        if _AUTHOR in ready:
            is_ours = ready[_AUTHOR] == identity
        else:
            # One about an earlier generation is out of date, whoever wrote it.
            owner, served = reporter.reconciler.owner, self._served_generation
            current = owner["metadata"].get("generation", 0) if owner else 0
            is_ours = ready.get("observedGeneration", math.inf) <= (served or current - 1)
        if not is_ours:
            return {}
        types = {"Ready", *(each.type for each in reporter.reconciler.api.conditions)}
        others = [c for t, c in conditions.items() if t not in types and c.get(_AUTHOR) != identity]
        fields = dict.fromkeys(("observedGeneration", "items", "slices"))
        return {
            **unset_status(self._context.controller.owner),
            **fields,
            "conditions": others or None,
        }

    def _owner(self) -> Object | None:
        cached = self._context.caches.owners.get(self._key)
        if self._latest and cached and _version(self._latest) > _version(cached):
            is_same = self._latest["metadata"]["uid"] == cached["metadata"]["uid"]
            return self._latest if is_same else None
        self._latest = None
        return cached


def _version(obj: Object) -> int:
    return int(obj["metadata"]["resourceVersion"])
