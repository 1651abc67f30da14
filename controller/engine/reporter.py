"""Telling people how owners fare: Events for all, and a status for custom ones."""

import asyncio
import heapq
import logging
from itertools import chain

from slicekit.controller.api.reading import Problem
from slicekit.controller.engine.context import Context
from slicekit.controller.engine.events import timestamp
from slicekit.controller.engine.publication import PAUSED, Publication
from slicekit.controller.kinds import Object, split_key
from slicekit.controller.kube.client import MERGE_PATCH
from slicekit.controller.kube.errors import ApiError

log = logging.getLogger("slicekit")

_ROUND_SECONDS = 1
_EVENTS_PER_OWNER = 5
_EVENTS_PER_ROUND = 10
_MAX_MESSAGE = 2000


class Reporter:
    """Works in rounds, so that an owner under churn gets one status a round at most."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._due: dict[Publication, None] = {}
        self._is_reporting = False
        self._has_work = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not (self._due or self._is_reporting or len(self._context.events))

    def notice(self, publication: Publication) -> None:
        if not self._context.writer.is_allowed():
            publication.reported = None  # Another leader may write it meanwhile.
        elif publication.is_troubled or self._context.has_status:
            self._due[publication] = None
        if not self.is_idle:
            self._has_work.set()

    async def run(self) -> None:
        while True:
            await self._has_work.wait()
            due, self._due, self._is_reporting = self._due, {}, True
            has_written = False
            for publication in due:
                self._add_events(publication)
                has_written |= await self._write_status(publication)
            has_written |= len(self._context.events) > 0
            await self._context.events.flush(_EVENTS_PER_ROUND)
            self._is_reporting = False
            if self.is_idle:
                self._has_work.clear()
            await asyncio.sleep(_ROUND_SECONDS if has_written else _ROUND_SECONDS / 10)

    def _add_events(self, publication: Publication) -> None:
        if not publication.owner or not publication.is_served:
            return
        if publication.is_paused:
            self._context.events.add(publication.owner, "Normal", PAUSED)
        # Sorted, so that what is reported does not depend on the order in which things happened.
        problems = chain.from_iterable(publication.problems.values())
        for problem in heapq.nsmallest(_EVENTS_PER_OWNER, problems):
            self._context.events.add(publication.owner, "Warning", problem)

    async def _write_status(self, publication: Publication) -> bool:
        """True if there was a change to write."""
        context = self._context
        if not context.has_status or not self._changed_status(publication):
            return False
        await context.writer.turn()
        status, owner = self._changed_status(publication), publication.owner
        if not status or not owner or not context.writer.is_allowed():
            return False
        path = context.marks.owner_kind.path(*split_key(publication.key)) + "/status"
        uid = owner["metadata"]["uid"]
        patch = {"metadata": {"uid": uid}, "status": status}
        try:
            await context.writer.send("PATCH", path, patch, content_type=MERGE_PATCH)
            if publication.owner and publication.owner["metadata"]["uid"] == uid:
                publication.reported = status  # Unless it was deleted meanwhile.
        except ApiError as error:
            if error.status not in (404, 409):  # The owner is gone.
                context.events.add(owner, "Warning", Problem("StatusFailed", str(error)))
                self._due[publication] = None
        return True

    def _changed_status(self, publication: Publication) -> Object | None:
        ready = _readiness(publication)
        stored = self._context.owners.get(publication.key)
        if not ready or not stored or not publication.owner or not publication.is_served:
            return None
        stored = stored.get("status") or {}
        # Our own last word counts over the cache, which may not have it yet.
        before = publication.reported or stored
        generation = publication.owner["metadata"].get("generation")
        last = _ready_condition(before)
        is_same = last.get("status") == ready["status"]
        ready["lastTransitionTime"] = (is_same and last.get("lastTransitionTime")) or timestamp()
        ready["observedGeneration"] = generation
        children = self._context.children
        slices = list(filter(None, map(children.get, children.keys_of(publication.key))))
        counts = {
            "observedGeneration": generation,
            "items": sum(len(child.entries) for child in slices),
            "slices": len(slices),
        }
        if ready == last and counts.items() <= before.items():
            return None
        others = [each for each in stored.get("conditions") or () if each.get("type") != "Ready"]
        return {**counts, "conditions": [ready, *others]}


def _ready_condition(status: Object) -> Object:
    return next(
        (each for each in status.get("conditions") or () if each.get("type") == "Ready"), {}
    )


def _readiness(publication: Publication) -> Object | None:
    """None while there is nothing to say yet about the owner as it is now."""
    problems = list(chain.from_iterable(publication.problems.values()))
    if publication.is_paused:
        status, reason, message = "Unknown", *PAUSED
    elif publication.is_pending:
        return None
    elif problems:
        # A skipped item matters less than whatever stops all the others.
        reason, message = min(problems, key=lambda each: (each.reason == "ItemSkipped", each))
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        status, message = "False", message[:_MAX_MESSAGE] + more
    else:
        status, reason, message = "True", "Published", "every item is published"
    return {"type": "Ready", "status": status, "reason": reason, "message": message}
