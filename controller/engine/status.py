"""Keeping one custom owner's stored status equal to its report."""

import math
from collections.abc import Callable
from functools import partial

import orjson

from slicekit.controller.engine.context import Context
from slicekit.controller.engine.events import timestamp
from slicekit.controller.engine.reports import (
    BEHIND,
    PUBLISHED,
    Report,
    patch_for,
    patch_to_clear,
    stored_ready,
)
from slicekit.controller.kinds import Object, split_key
from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.kube.client import MERGE_PATCH
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.problems import Problem
from slicekit.controller.writing.requests import Exchange, Outcome, Request

_SPACING = 1
_RESTORES_IN_A_ROW = 2
_TRUCE_SECONDS = 600


class StatusWriter:
    """Each patch has the owner's version as a precondition, as it replaces all the conditions."""

    def __init__(self, context: Context, key: str, report: Callable[[float], Report | None]):
        self._context = context
        self._key = key
        self._report: Callable[[float], Report | None] | None = report
        self._latest: Object | None = None  # From a reply, until the watch has caught up.
        self._must_read = False
        self._is_in_flight = False
        self._not_before = 0.0
        self._backoff = Backoff(first=_SPACING)
        self._written: Report | None = None
        self._restored_at: list[float] = []  # When the same report was written again.
        self._clear_up_to: int | None = None

    def is_needed(self, now: float) -> bool:
        """Whether a write is under way or to come, other than one that keeps failing."""
        return self._is_in_flight or (self._backoff.failures < 2 and bool(self._request(now)[0]))

    def is_due(self, now: float) -> bool:
        return not self._is_in_flight and now >= self._not_before

    def clear(self, generation: int) -> None:
        """We no longer serve the owner. A status about a later generation is someone else's."""
        self._clear_up_to = generation

    def advance(self, now: float) -> float:
        """Queues a write if one is needed. Returns when to be called again."""
        if self._is_in_flight or not self._request(now)[0]:
            return math.inf
        if now < self._not_before:
            return self._not_before
        self._context.writing.outbox.submit(self, split_key(self._key)[0], is_urgent=False)
        return math.inf

    def next_exchange(self, now: float) -> Exchange | None:
        request, report = self._request(now) if self.is_due(now) else (None, None)
        self._is_in_flight |= request is not None
        return Exchange(request, partial(self._finish, request, report)) if request else None

    def close(self) -> None:
        self._report = None
        self._context.writing.outbox.withdraw(self)

    def _request(self, now: float) -> tuple[Request | None, Report | None]:
        owner = self._owner()
        if not owner or not self._report:
            return None, None
        report, status = self._report(now), owner.get("status") or {}
        patch = self._patch(report, status, now)
        path = self._context.caches.owner_kind.path(*split_key(self._key))
        if not patch:
            return None, None
        if self._must_read:
            return Request("GET", path), None
        metadata = {field: owner["metadata"][field] for field in ("uid", "resourceVersion")}
        body = {"metadata": metadata, "status": patch}
        # A CRD that is older than the controller lacks some fields, and must still get the others.
        lenient = {"fieldValidation": "Warn"}
        return Request("PATCH", f"{path}/status", body, MERGE_PATCH, lenient), report

    def _patch(self, report: Report | None, status: Object, now: float) -> Object:
        ready = stored_ready(status)
        generation = ready.get("observedGeneration", math.inf)
        if report is None:
            is_ours = self._clear_up_to is not None and generation <= self._clear_up_to
            return patch_to_clear(status, self._written) if is_ours else {}
        self._clear_up_to = None
        # While a backlog lasts, its writes matter more than a status that only says so.
        if report.ready.reason == BEHIND.reason and ready.get("status") != "True":
            return {}
        # Another process that serves the same owner would undo each write, for ever. So past a
        # few, a status is restored only if it is missing, or claims to be Ready when we are not.
        self._restored_at = [time for time in self._restored_at if time > now - _TRUCE_SECONDS]
        if report == self._written and len(self._restored_at) >= _RESTORES_IN_A_ROW:
            is_worse_news = report.ready != PUBLISHED and ready.get("status") == "True"
            if generation < math.inf and not is_worse_news:
                return {}
        return patch_for(report, status, timestamp())

    def _owner(self) -> Object | None:
        cached = self._context.caches.owners.get(self._key)
        if self._latest and cached and _version(self._latest) > _version(cached):
            is_same = self._latest["metadata"]["uid"] == cached["metadata"]["uid"]
            return self._latest if is_same else None
        self._latest = None
        return cached

    def _finish(
        self, request: Request, report: Report | None, outcome: Outcome, now: float
    ) -> None:
        self._is_in_flight = False
        self._context.enqueue(self._key)
        if isinstance(outcome, ApiError):
            self._must_read = self._must_read or outcome.status == 409
            is_first_conflict = outcome.status == 409 and not self._backoff.failures
            delay = self._backoff.next(outcome.retry_after)
            self._not_before = now if is_first_conflict else now + delay
            if outcome.status not in (404, 409):
                self._context.events.add(
                    self._key, "Warning", Problem("StatusFailed", str(outcome))
                )
            return
        owner = orjson.loads(outcome)
        metadata = {field: owner["metadata"][field] for field in ("uid", "resourceVersion")}
        self._latest, self._must_read = {"metadata": metadata, "status": owner.get("status")}, False
        if request.method == "PATCH":
            self._restored_at = [*self._restored_at, now] if report == self._written else []
            self._written = report
            if report is None:  # The reply to a report may come after `clear`, which still holds.
                self._clear_up_to = None
            self._not_before = now + _SPACING
            self._backoff.reset()


def _version(obj: Object) -> int:
    return int(obj["metadata"]["resourceVersion"])
