"""One owner's finalizer: setting it, running `finalize` at the deletion, and removing it."""

import asyncio
import inspect
import math
from collections.abc import Awaitable
from functools import partial
from typing import Any

import orjson

from slicekit.controller.api.finalizers import finalizer_of, finalizers_on, removal_command
from slicekit.controller.api.functions import wrong_result
from slicekit.controller.api.owner import NotReady, Owner
from slicekit.controller.api.sources import Polled
from slicekit.controller.engine.context import Context
from slicekit.controller.engine.intent import Intent, Phase
from slicekit.controller.errors import first_leaf
from slicekit.controller.kinds import Object, split_key
from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.kube.client import MERGE_PATCH
from slicekit.controller.kube.errors import ApiError, status_words
from slicekit.controller.planning.items import Item
from slicekit.controller.problems import Problem
from slicekit.controller.sources.feed import Cancel, lookup_problem
from slicekit.controller.sources.generators import TaskCall
from slicekit.controller.writing.requests import Outcome, Request, Urgency

FINALIZING = Problem("Finalizing", "it is being deleted, and waits for `finalize`")
_NO_SPEC = Problem("FinalizeFailed", "`finalize` cannot run until the spec fits its class")
_FIRST_TIMEOUT = 60
_MAX_CAUSE = 500  # An Event must have room for the command after it.
_CONFLICTS_IN_A_ROW = 5


class Finalizer:
    """Implements `Requester`. It lasts as long as one owner, and acts only on the leader.

    The finalizer is set before the source runs. It stays on an owner that is no longer served,
    since what the source has made is still there. It is removed once `finalize` has returned, or at
    once if the controller no longer has that hook.
    """

    def __init__(self, context: Context, key: str) -> None:
        self.missing_since = math.inf
        """Since when the source has waited for the finalizer to be set."""
        self._context = context
        self._key = key
        self._name = finalizer_of(context.controller.identity)
        self._metadata: Object = {}  # As cached.
        self._read: Object | None = None  # As just read from the server, for the next write.
        self._is_wanted: bool | None = None  # None leaves it as it is.
        self._is_in_flight = self._must_read = False
        self._write_at = 0.0
        self._write_backoff = Backoff(first=1, longest=60)
        self._write_problem: Problem | None = None
        self._call: TaskCall | None = None
        self._cancel: Cancel | None = None
        self._call_at = 0.0
        self._call_backoff = Backoff(first=1, longest=60)
        self._call_problem: Problem | None = None
        self._timeout = _FIRST_TIMEOUT
        self._is_finalized = False

    @classmethod
    def if_needed(cls, context: Context, key: str, owner: Object) -> "Finalizer | None":
        has_it = finalizer_of(context.controller.identity) in finalizers_on(owner["metadata"])
        return cls(context, key) if has_it or context.controller.finalize else None

    def allows_source(self, owner: Object) -> bool:
        is_needed = self._context.controller.finalize and not self._context.settings.is_planning
        return not is_needed or self._name in finalizers_on(owner["metadata"])

    @property
    def is_working(self) -> bool:
        """Whether a call or a write is under way or to come, other than one that keeps failing."""
        is_writing = self._needs_write(self._metadata) and not self._write_problem
        return is_writing or self._is_in_flight or self._cancel is not None

    def problems(self) -> list[Problem]:
        problems = filter(None, (self._call_problem, self._write_problem))
        return list(map(self._with_way_out, problems))

    def _with_way_out(self, problem: Problem) -> Problem:
        """Adds to a problem that keeps the finalizer on how to take it off."""
        finalizers, kind = finalizers_on(self._metadata), self._context.caches.owner_kind
        if self._name not in finalizers:
            return problem
        command = removal_command(kind, self._key, finalizers, self._name)
        way_out = f"; to remove the finalizer by hand: {command}"
        detail = problem.detail and problem.detail + way_out
        return Problem(problem.reason, problem.message[:_MAX_CAUSE] + way_out, detail)

    def advance(self, intent: Intent, now: float, *, is_leading: bool) -> float:
        """Starts what is due. Returns when to be called again."""
        owners, wake_at = self._context.caches.owners, math.inf
        lag, cached = owners.lag(split_key(self._key)[0]), owners.get(self._key)
        # An old copy may be of an owner that is gone, and whose successor uses what it had made.
        is_current = not lag or lag.is_usable
        if not (cached and is_current and is_leading) or self._context.settings.is_planning:
            self.stop()
            return wake_at
        self._metadata = cached["metadata"]
        deleted = intent.owner if intent.phase is Phase.FINALIZING else None
        if not self._context.controller.finalize or self._is_finalized:
            self._is_wanted = False
        elif intent.phase is Phase.PUBLISHING and "deletionTimestamp" not in self._metadata:
            self._is_wanted = True
        else:
            self._is_wanted = None
        is_missing = self._is_wanted and self._needs_write(self._metadata)
        self.missing_since = min(self.missing_since, now) if is_missing else math.inf
        if not deleted or self._is_finalized:
            self._abandon_call()
            if intent.phase is Phase.FAILED and self._blocks_deletion:
                self._call_problem = _NO_SPEC
        elif not self._cancel and now >= self._call_at:
            self._start_call(deleted)
        elif not self._cancel:
            wake_at = self._call_at
        if not self._needs_write(self._metadata):
            self._write_problem, self._read, self._write_at = None, None, 0
            self._write_backoff.reset()
        elif now < self._write_at:
            wake_at = min(wake_at, self._write_at)
        elif not self._is_in_flight:
            urgency = Urgency.RETRY if self._write_problem else Urgency.URGENT
            self._context.writing.outbox.submit(self, split_key(self._key)[0], urgency)
        return wake_at

    def stop(self) -> None:
        """Starts nothing more, until the next `advance`."""
        self._abandon_call()
        self._is_wanted = self._write_problem = None
        self.missing_since = math.inf
        self._context.writing.outbox.withdraw(self)

    # Calling `finalize`.

    @property
    def _blocks_deletion(self) -> bool:
        is_set = self._name in finalizers_on(self._metadata)
        return is_set and "deletionTimestamp" in self._metadata and self._is_wanted is None

    def _start_call(self, owner: Owner[Any]) -> None:
        if self._call:
            self._call.close()
        self._call, self._call_at = TaskCall(self._call_again, lambda: None), math.inf
        # As a poll, it has a deadline, and takes its turn with the calls for other owners.
        self._cancel = self._context.runner.poll(
            Polled(self._finalize, timeout=self._timeout),
            owner,
            self._call,
            lambda _: iter(()),
            partial(self._call_ended, self._context.writing.clock()),
            is_retry=self._call_problem is not None,
        )

    async def _finalize(self, owner: Owner[Any]) -> list[Item]:
        finalize = self._context.controller.finalize
        assert finalize
        # A source that is still winding down could make something after the clean-up.
        await self._context.runner.until_stopped(owner, _FIRST_TIMEOUT / 2)
        is_async = inspect.iscoroutinefunction(finalize)
        result = finalize(owner) if is_async else await asyncio.to_thread(finalize, owner)
        while isinstance(result, Awaitable):  # As from `return clean_up()`, with no `await`.
            result = await result
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise wrong_result(finalize, result, "do its work, and not leave it to a generator")
        return []

    def _call_ended(self, started_at: float, error: BaseException | None) -> None:
        assert self._call
        now, self._cancel = self._context.writing.clock(), None
        self._context.enqueue(self._key)
        if self._call.is_waiting:  # It may have caught NotCached, and skipped its work.
            self._call_problem = lookup_problem(error)
        elif error is None:
            self._is_finalized = True
        elif isinstance(first_leaf(error), NotReady):
            self._call_problem = self._context.failures.of(error)
        else:
            self._call_problem = self._context.failures.of(error)._replace(reason="FinalizeFailed")
        self._call_at = min(self._call_at, now + self._call_backoff.next())
        if now - started_at >= self._timeout:  # A clean-up that is only slow must end some time.
            self._timeout *= 2

    def _call_again(self) -> None:
        self._call_at = 0
        self._context.enqueue(self._key)

    def _abandon_call(self) -> None:
        if self._cancel:
            self._cancel()
        if self._call:
            self._call.close()
        self._cancel = self._call = self._call_problem = None
        self._call_at = 0

    # Writing the finalizer.

    def _needs_write(self, metadata: Object) -> bool:
        return self._is_wanted not in (None, self._name in finalizers_on(metadata))

    def next_request(self, now: float) -> Request | None:
        self._context.catch_up(self._key, now)
        self._context.writing.outbox.withdraw(self)
        if not self._needs_write(self._metadata) or self._is_in_flight or now < self._write_at:
            return None
        self._is_in_flight = True
        path = self._context.caches.owner_kind.path(*split_key(self._key))
        found, self._read = self._read or self._metadata, None
        if self._must_read or "resourceVersion" not in found:  # `only` leaves the version out.
            return Request("GET", path)
        others = [each for each in finalizers_on(found) if each != self._name]
        # The patch replaces the whole list, so it must be of the version that was read.
        metadata = {field: found[field] for field in ("uid", "resourceVersion")}
        metadata["finalizers"] = [*others, self._name] if self._is_wanted else others or None
        # Fields that the owner's CRD has lost since it was stored must not stop the write.
        params = {"fieldValidation": "Ignore"}
        return Request("PATCH", path, {"metadata": metadata}, MERGE_PATCH, params)

    def finish(self, request: Request, outcome: Outcome, now: float) -> None:
        self._is_in_flight = False
        self._context.enqueue(self._key)
        if isinstance(outcome, ApiError):
            self._write_failed(outcome, now)
            return
        found, self._must_read = orjson.loads(outcome)["metadata"], False
        is_too_late = self._is_wanted and "deletionTimestamp" in found
        if found["uid"] != self._metadata["uid"] or is_too_late or not self._needs_write(found):
            # The watch will bring the news. If it does not, the owner is read again.
            self._write_at = now + self._write_backoff.next()
        elif request.method == "GET":
            self._read = found
        else:
            self._report("admission has undone the change", now)

    def record_crash(self, error: Exception) -> None:
        self._is_in_flight = False
        self._report(type(error).__name__, self._context.writing.clock(), detail=repr(error))
        self._context.enqueue(self._key)

    def _write_failed(self, error: ApiError, now: float) -> None:
        self._must_read |= error.status == 409
        if error.status not in (404, 409) or self._write_backoff.failures >= _CONFLICTS_IN_A_ROW:
            # The usual advice is wrong for a controller whose manifests no longer have the right.
            cause = error.message if error.is_verdict else status_words(error.status)
            self._report(cause, now, error.retry_after, error.message or str(error))
            return
        is_first_conflict = error.status == 409 and not self._write_backoff.failures
        delay = self._write_backoff.next()
        self._write_at = now if is_first_conflict else now + delay

    def _report(self, cause: str, now: float, at_least: float = 0, detail: str = "") -> None:
        self._write_at = now + self._write_backoff.next(at_least)
        if self._name in finalizers_on(self._metadata):
            words = "the finalizer cannot be removed"
        else:
            words = "the source does not run, as the finalizer cannot be set"
        self._write_problem = Problem("FinalizerNotWritten", cause, detail).about(words)
