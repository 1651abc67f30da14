"""What follows from the server's answer to each of one set's requests."""

import math
from functools import partial

import orjson

from slicekit.controller.kinds import split_key
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.planning.writes import Target, Write
from slicekit.controller.problems import Scope
from slicekit.controller.writing.childset import ChildSet
from slicekit.controller.writing.marks import Stamp
from slicekit.controller.writing.obstacles import Obstacles, is_refusal
from slicekit.controller.writing.refusals import RETRY_SECONDS, Refusals
from slicekit.controller.writing.requests import (
    Outcome,
    Request,
    Written,
)
from slicekit.controller.writing.steps import Action, Step, WriteContext


class Outcomes:
    """Tells the cache what was stored, and remembers what failed. The Sender plans around that."""

    __slots__ = (
        "_children",
        "_context",
        "compared",
        "names_expire_at",
        "obstacles",
        "refusals",
        "was_unanswered",
    )

    def __init__(self, context: WriteContext, children: ChildSet) -> None:
        self._context = context
        self._children = children
        # These two are made at the first failure, since most owners never have one.
        self.obstacles: Obstacles | None = None
        self.refusals: Refusals | None = None
        self.compared = ""
        """A child that a dry run has just shown to need its write."""
        self.names_expire_at = math.inf
        self.was_unanswered = False
        """If so, the next change to the child may be our own write."""

    def record(
        self, step: Step, request: Request, stamp: Stamp | None, outcome: Outcome, now: float
    ) -> None:
        if step.write is None:
            self._finish_read(step.key, outcome, now)
        elif step.action is Action.WRITE and not isinstance(outcome, ApiError):
            self._record_write(step, step.write, request, stamp, outcome, now)
        elif isinstance(outcome, ApiError) and not is_refusal(outcome):
            self._failed(step, outcome, now)
        elif step.action is Action.COMPARE:
            self._finish_comparison(step.key, step.write, outcome)
        elif step.action is Action.TRIAL:
            self._finish_trial(step, outcome, now)
        elif isinstance(outcome, ApiError):
            self._refused(step.write, self._quote(step, outcome), now)

    def expire_taken_names(self, now: float) -> None:
        if now >= self.names_expire_at:
            self.names_expire_at = math.inf
            self._children.forget_taken_names()

    def forget_obstacles(self) -> None:
        self.obstacles = None

    def retry(self) -> None:
        """Tries again at once what was refused or taken."""
        self.close()
        self._children.forget_taken_names()
        if self.obstacles:
            self.obstacles.lift_blocks()

    def close(self) -> None:
        if self.refusals:
            self.refusals.close()
            self.refusals = None

    def _record_write(
        self,
        step: Step,
        write: Write,
        request: Request,
        stamp: Stamp | None,
        reply: bytes,
        now: float,
    ) -> None:
        cache, index, key = self._children.cache, self._children.index, step.key
        self.compared = ""
        if write.verb == "delete":
            cache.record_deleted(key)
        else:
            assert stamp and request.body
            child = cache.record_written(key, stamp, write, request.body, reply)
            if len(child.entries) < len(write.entries):
                for dropped in write.entries.keys() - child.entries.keys():
                    self._get_refusals().record_dropped(write, dropped, now)
            if slice_ := index.slices.get(key):
                index.record_covered(slice_)
            # Whatever is unassigned now has then come since the write was planned.
            if step.empties_backlog and write.group in index.groups:
                index.jobs.renew(index.groups[write.group], is_changed=True)
        if self.obstacles:
            self.obstacles.record_success(write.target, now)
        if self.refusals:
            written = cache.get(key)
            self.refusals.record_success(write.group, written.entries if written else {})
        if self._context.on_written:
            stored = {} if write.verb == "delete" else orjson.loads(reply)
            self._context.on_written(Written(write.verb, cache.kind.name, *split_key(key), stored))

    def _finish_read(self, key: str, outcome: Outcome, now: float) -> None:
        cache = self._children.cache
        if not isinstance(outcome, ApiError):
            cache.record_read(key, outcome)
            if cache.get(key) is None:
                self._children.record_name_taken(key)
                self.names_expire_at = min(self.names_expire_at, now + RETRY_SECONDS)
                self.get_obstacles().record_name_conflict()
        elif outcome.status == 404 and not outcome.kind_is_missing:
            cache.record_read(key, None)
        else:
            self._context.count_error("write")
            self.get_obstacles().record_failure(outcome, None, now)

    def _finish_comparison(self, key: str, write: Write, outcome: Outcome) -> None:
        if not isinstance(outcome, ApiError) and self._children.is_stored_as(key, outcome):
            self._children.record_equivalent(write)
        else:
            self.compared = key

    def _finish_trial(self, step: Step, outcome: Outcome, now: float) -> None:
        objection = self._quote(step, outcome) if isinstance(outcome, ApiError) else None
        # The search may have been given up while its trial was in flight.
        for target, message in self.refusals.record_trial(objection, now) if self.refusals else ():
            self.get_obstacles().record_verdict(target, message, now)
            self._block(target, message, now)

    def _refused(self, write: Write, message: str, now: float) -> None:
        is_known = self.get_obstacles().is_known_refusal(write.target, message, now)
        has_no_parts = write.verb == "delete" or self._children.cache.marks.codec.is_whole_object
        if is_known or has_no_parts or not self._get_refusals().start_search(write, message, now):
            self._block(write.target, message, now)

    def _block(self, target: Target, message: str, now: float) -> None:
        self._context.count_error("write")
        cache, stamp, key = self._children.cache, self._children.blueprint.stamp, target.name
        if not key and stamp and cache.marks.codec.is_whole_object:
            key = stamp.child_key(0)  # A planned create has no name, but this one's is fixed.
        what = " ".join(filter(None, (cache.kind.name, key)))
        self.get_obstacles().block(
            target, "WriteFailed", f"cannot {target.verb} {what}: {message}", now
        )

    def _failed(self, step: Step, error: ApiError, now: float) -> None:
        assert step.write
        cache, obstacles = self._children.cache, self.get_obstacles()
        if "NamespaceTerminating" in error.causes:
            # An owner in that namespace is about to go too, and then there is nothing to report.
            obstacles.block(
                step.write.target,
                "NamespaceTerminating",
                f"namespace {split_key(step.key)[0]} is being deleted, so no child can be created",
                now,
                scope=Scope.NAMESPACE,
                is_fault=not cache.marks.owner_kind.namespaced,
            )
            self.close()
            return
        if error.status in (0, 404, 409) or error.status >= 500:
            cache.record_uncertain(step.key)
            self.was_unanswered = error.status not in (404, 409)
        target = step.write.target if step.action is Action.WRITE else None
        if cache.marks.codec.is_secret and error.status and not error.lacks_right:
            # The server answers 500 to a value of the wrong type, and quotes it.
            action, words = f"write Secret {step.key}", {"message": self._quote(step, error)}
            error = ApiError(action, error.status, words, retry_after=error.retry_after)
        is_race = obstacles.record_failure(error, target, now)
        self._context.count_error("conflict" if is_race else "write")

    def _quote(self, step: Step, refusal: ApiError) -> str:
        stamp = self._children.blueprint.stamp
        # A policy's message can repeat the very values that it refuses.
        if self._children.cache.marks.codec.is_secret:
            return f"status {refusal.status} {refusal.reason}; the message may quote the Secret"
        # Refusals are told apart by their words, and a new child's name varies between tries.
        if step.write and step.write.verb == "create" and stamp and not stamp.has_fixed_names:
            return refusal.message.replace(split_key(step.key)[1], f"{stamp.name}-*")
        return refusal.message

    def get_obstacles(self) -> Obstacles:
        self.obstacles = self.obstacles or Obstacles()
        return self.obstacles

    def _get_refusals(self) -> Refusals:
        count = partial(self._context.count_error, "item")
        self.refusals = self.refusals or Refusals(self._children.index, count)
        return self.refusals
