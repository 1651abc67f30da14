"""Making one set's planned writes, one request at a time, and dealing with each outcome."""

import enum
import math
from collections.abc import Callable, Iterator
from functools import partial

import attrs
import orjson

from slicekit.controller.kinds import split_key
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.planning.writes import Target, Write
from slicekit.controller.problems import Hold, Problem, Scope
from slicekit.controller.writing.batching import Batching
from slicekit.controller.writing.childset import ChildSet, Finding
from slicekit.controller.writing.marks import Stamp
from slicekit.controller.writing.obstacles import Obstacles, is_refusal
from slicekit.controller.writing.refusals import RETRY_SECONDS, Refusals
from slicekit.controller.writing.requests import (
    Exchange,
    Outbox,
    Outcome,
    Request,
    Written,
    delete_request,
    read_request,
    write_request,
)

_SIBLING_WAIT = 0.1


@attrs.frozen
class WriteContext:
    """What all the senders of one controller share."""

    outbox: Outbox
    is_batching: bool
    count_write: Callable[[str, float], None]
    """Takes the verb, and the seconds for which the write's oldest change has waited."""
    count_error: Callable[[str], None]
    warn: Callable[[str, Problem], None]
    """Records a Warning event on the owner with that key."""
    on_written: Callable[[Written], None] | None = None


class Action(enum.Enum):
    WRITE = enum.auto()
    READ = enum.auto()
    """Learns what became of a child after a write that failed, or may have."""
    COMPARE = enum.auto()
    """A dry run, to learn whether a child differs only by what the server adds."""
    TRIAL = enum.auto()
    """A dry run of a part of a refused write."""


@attrs.frozen
class Step:
    action: Action
    key: str
    write: Write | None = None
    is_urgent: bool = True


class Sender:
    """It is *in flight* from `start` until the outcome, and otherwise gives its next step."""

    __slots__ = (
        "_batching",
        "_compared",
        "_context",
        "_interference",
        "_is_inheriting",
        "_names_expire_at",
        "_obstacles",
        "_refusals",
        "_step_since",
        "_was_unanswered",
        "children",
        "is_in_flight",
        "wake_at",
    )

    def __init__(self, context: WriteContext, children: ChildSet) -> None:
        self.children = children
        self.is_in_flight = False
        self.wake_at = math.inf
        """When `next_step` may have a step although nothing has changed."""
        self._context = context
        self._batching = Batching()
        # These two are made at the first failure, since most owners never have one.
        self._obstacles: Obstacles | None = None
        self._refusals: Refusals | None = None
        self._interference: Hold | None = None
        self._is_inheriting = True  # Until the children have been right once under our lead.
        self._compared = ""  # A child that a dry run has just shown to need its write.
        self._names_expire_at = math.inf
        self._step_since = math.inf
        self._was_unanswered = False  # If so, the next change to the child may be our own write.

    @property
    def is_converged(self) -> bool:
        children = self.children
        return not (
            self.is_in_flight or children.index.jobs or children.planner.placeholder_writes()
        )

    @property
    def is_postponing(self) -> bool:
        return self.children.index.jobs.postponed_until < math.inf

    @property
    def oldest_change(self) -> float:
        jobs = self.children.index.jobs
        return jobs.oldest if jobs else self._step_since

    def holds(self) -> Iterator[Hold]:
        return self._obstacles.holds() if self._obstacles else iter(())

    def problems(self) -> Iterator[Problem]:
        return self._refusals.problems() if self._refusals else iter(())

    def record_interference(self, finding: Finding, writer: str) -> None:
        """Only someone who undoes our items or marks is a rival. Others only cost repairs."""
        if self._is_inheriting and not self._batching.has_written:
            return
        identity = self.children.cache.marks.identity
        message = (
            f"{writer or 'another client'} keeps undoing our writes, so they are slowed; "
            f"do two installs use the identity {identity}?"
        )
        if Finding.UNDONE in finding:
            self._interference = Hold("Contested", message, Scope.OWNER, is_fault=True)
        elif not self._interference:
            message = f"{writer or 'another client'} keeps adding labels, which are removed slowly"
            self._interference = Hold("ForeignLabels", message, Scope.WRITE)

    def retry(self) -> None:
        """Tries again at once what was refused or taken."""
        self.close()
        self.children.forget_taken_names()
        if self._obstacles:
            self._obstacles.lift_blocks()

    def close(self) -> None:
        if self._refusals:
            self._refusals.close()
            self._refusals = None

    def wait_for_sibling(self, now: float) -> None:
        """Another set of the same owner has to go first. That is rare and brief, so it polls."""
        self.wake_at = min(self.wake_at, now + _SIBLING_WAIT)

    def next_step(
        self, now: float, revision: int, *, is_leading: bool, may_create: bool
    ) -> Step | None:
        """`revision` goes up whenever the owner's desired items change."""
        self.wake_at = math.inf
        self.children.index.jobs.date_new_jobs(now)
        if self.is_in_flight:
            return None
        if not is_leading:  # Whatever changes now is the leader's doing.
            self._is_inheriting, self._batching = True, Batching()
            self._obstacles = self._interference = None
        if now >= self._names_expire_at:
            self._names_expire_at = math.inf
            self.children.forget_taken_names()
        step = None
        if not (self._obstacles and self._obstacles.is_paused(now)):
            step = self._choose(now, revision, may_create)
        if step and self.children.cache.is_in_flight(step.key):
            step = None
            self.wait_for_sibling(now)
        if not step and is_leading and not self.is_postponing:
            self._is_inheriting = False
        self._step_since = min(self._step_since, now) if step or not self.is_converged else math.inf
        times = (
            self.wake_at,
            self._names_expire_at,
            self.children.index.jobs.postponed_until,
            self._obstacles.wake_at(now) if self._obstacles else math.inf,
            self._refusals.wake_at if self._refusals else math.inf,
        )
        # What is due already waits for something else, which has its own time or event.
        self.wake_at = min((time for time in times if time > now), default=math.inf)
        return step

    def may_start(self, step: Step) -> bool:
        """False if another owner or set has begun to use the child's name since `next_step`."""
        cache = self.children.cache
        is_new = step.write is not None and step.key not in self.children.index.slices
        return not cache.is_in_flight(step.key) and not (is_new and cache.user_of(step.key))

    def start(self, step: Step, now: float, trigger_time: str | None) -> Exchange:
        cache, stamp = self.children.cache, self.children.blueprint.stamp
        child, write, jobs = cache.get(step.key), step.write, self.children.index.jobs
        since = now
        if write is None:
            request = read_request(cache.marks, step.key)
        elif child and write.verb == "delete":
            request = delete_request(cache.marks, step.key, child)
        else:
            assert stamp
            is_dry_run = step.action is not Action.WRITE
            request = write_request(
                stamp, step.key, child, write, trigger_time=trigger_time, is_dry_run=is_dry_run
            )
        if step.action is Action.WRITE:
            since = (jobs.current and jobs.since(jobs.current)) or now
            jobs.rotate()
            self._batching.record_write(step.key, now)
            self._context.outbox.record_child_write(now)
        self.is_in_flight = True
        cache.begin_request(self.children, step.key)
        return Exchange(request, partial(self._finish, step, request, stamp, since))

    def _choose(self, now: float, revision: int, may_create: bool) -> Step | None:
        children = self.children
        if key := children.cache.uncertain_child(children):
            return Step(Action.READ, key)
        trial = self._refusals.next_trial(now) if self._refusals else None
        step = self._write_step(now, may_create)
        if step and self._interference:
            self._get_obstacles().record_interference(self._interference, revision, now)
        if step or not self.is_postponing:
            self._interference = None
        if self._obstacles:
            self._obstacles.drop_obsolete(now, has_write=bool(step or trial))
            if self._obstacles.is_repair_paused(now, revision):
                step = None
        return step or (self._trial_step(trial) if trial else None)

    def _write_step(self, now: float, may_create: bool) -> Step | None:
        children, context = self.children, self._context
        may_wait = context.is_batching and context.outbox.is_busy(now)
        while True:
            blocked = [*self._obstacles.blocked(now)] if self._obstacles else []
            blocked += self._refusals.blocked if self._refusals else ()
            children.update_policy(frozenset(blocked), may_create=may_create)
            due = self._batching.due_write(children, now, may_wait=may_wait)
            children.index.jobs.date_new_jobs(now)
            if due is None:
                return None
            write, is_urgent = due
            if children.is_stored_already(write):
                children.cache.record_equivalent(write.name, write)
            elif key := write.name or self._name_new_child(write, now):
                action = Action.COMPARE if self._should_compare(write) else Action.WRITE
                return Step(action, key, children.in_stored_order(write), is_urgent)

    def _name_new_child(self, write: Write, now: float) -> str | None:
        key, others = self.children.names()
        messages = list(map(self.children.name_taken, others))
        if key is None:
            self._get_obstacles().block(write.target, "NameTaken", messages[0], now)
            self.children.forget_taken_names()  # The retry finds out whether it is still there.
        for message in messages if key else ():
            self._context.warn(self.children.owner_key, Problem("NameTaken", message))
        return key

    def _should_compare(self, write: Write) -> bool:
        """Later on, a child that we did not write has been edited, and needs its write."""
        is_worthwhile = self._is_inheriting or self.children.cache.marks.codec.is_whole_object
        is_new = write.name != self._compared
        return is_worthwhile and is_new and self.children.may_be_stored_already(write)

    def _trial_step(self, trial: Write) -> Step | None:
        slice_ = self.children.index.slices.get(trial.name)
        is_there = slice_ and slice_.group.family == trial.group.family
        key = trial.name if is_there else self.children.names()[0]
        if key is None:
            self.close()
        return Step(Action.TRIAL, key, trial, is_urgent=False) if key else None

    def _finish(
        self,
        step: Step,
        request: Request,
        stamp: Stamp | None,
        since: float,
        outcome: Outcome,
        now: float,
    ) -> None:
        self.is_in_flight = False
        try:
            if step.write is None:
                self._finish_read(step.key, outcome, now)
            elif step.action is Action.WRITE and not isinstance(outcome, ApiError):
                self._record_write(step.key, step.write, request, stamp, outcome, now)
                self._context.count_write(step.write.verb, now - since)
            elif isinstance(outcome, ApiError) and not is_refusal(outcome):
                self._failed(step, outcome, now)
            elif step.action is Action.COMPARE:
                self._finish_comparison(step.key, step.write, outcome)
            elif step.action is Action.TRIAL:
                self._finish_trial(outcome, now)
            elif isinstance(outcome, ApiError):
                self._refused(step.write, self._quote(outcome), now)
        finally:
            self.children.cache.end_request(step.key)

    def _record_write(
        self,
        key: str,
        write: Write,
        request: Request,
        stamp: Stamp | None,
        reply: bytes,
        now: float,
    ) -> None:
        cache, index = self.children.cache, self.children.index
        self._compared, self._step_since = "", math.inf
        if write.verb == "delete":
            cache.record_deleted(key)
        else:
            assert stamp and request.body
            child = cache.record_written(key, stamp, write, request.body, reply)
            for dropped in write.entries.keys() - child.entries.keys():
                self._get_refusals().record_dropped(write, dropped, now)
            if slice_ := index.slices.get(key):
                index.jobs.renew(slice_)
            # A write with room to spare has taken every item that was unassigned at the time.
            if len(write.entries) < index.limits.items and write.group in index.groups:
                index.jobs.renew(index.groups[write.group])
        if self._obstacles:
            self._obstacles.record_success(write.target)
        if self._refusals:
            self._refusals.record_success()
        if self._context.on_written:
            stored = {} if write.verb == "delete" else orjson.loads(reply)
            self._context.on_written(Written(write.verb, cache.kind.name, *split_key(key), stored))

    def _finish_read(self, key: str, outcome: Outcome, now: float) -> None:
        cache = self.children.cache
        if not isinstance(outcome, ApiError):
            cache.record_read(key, outcome)
            if cache.get(key) is None:
                self.children.record_name_taken(key)
                self._names_expire_at = min(self._names_expire_at, now + RETRY_SECONDS)
                self._get_obstacles().record_name_conflict()
        elif outcome.status == 404 and not outcome.kind_is_missing:
            cache.record_read(key, None)
        else:
            self._context.count_error("write")
            self._get_obstacles().record_failure(outcome, None, now)
        if self._was_unanswered:
            self._interference = None

    def _finish_comparison(self, key: str, write: Write, outcome: Outcome) -> None:
        child = self.children.cache.get(key)
        if child and not isinstance(outcome, ApiError) and child.is_same_as(outcome):
            self.children.cache.record_equivalent(key, write)
        else:
            self._compared = key

    def _finish_trial(self, outcome: Outcome, now: float) -> None:
        objection = self._quote(outcome) if isinstance(outcome, ApiError) else None
        # The search may have been given up while its trial was in flight.
        for target, message in (
            self._refusals.record_trial(objection, now) if self._refusals else ()
        ):
            self._get_obstacles().record_verdict(target, message, now)
            self._block(target, message, now)

    def _refused(self, write: Write, message: str, now: float) -> None:
        is_known = self._get_obstacles().is_known_refusal(write.target, message, now)
        has_no_parts = write.verb == "delete" or self.children.cache.marks.codec.is_whole_object
        if is_known or has_no_parts or not self._get_refusals().start_search(write, message, now):
            self._block(write.target, message, now)

    def _block(self, target: Target, message: str, now: float) -> None:
        self._context.count_error("write")
        cache, stamp, key = self.children.cache, self.children.blueprint.stamp, target.name
        if not key and stamp and cache.marks.codec.is_whole_object:
            key = stamp.child_key(0)  # A planned create has no name, but this one's is fixed.
        what = " ".join(filter(None, (cache.kind.name, key)))
        self._get_obstacles().block(
            target, "WriteFailed", f"cannot {target.verb} {what}: {message}", now
        )

    def _failed(self, step: Step, error: ApiError, now: float) -> None:
        assert step.write
        cache, obstacles = self.children.cache, self._get_obstacles()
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
            self._was_unanswered = error.status not in (404, 409)
        target = step.write.target if step.action is Action.WRITE else None
        if cache.marks.codec.is_secret and error.status and not error.lacks_right:
            # The server answers 500 to a value of the wrong type, and quotes it.
            action, words = f"write Secret {step.key}", {"message": self._quote(error)}
            error = ApiError(action, error.status, words, retry_after=error.retry_after)
        is_race = obstacles.record_failure(error, target, now)
        self._context.count_error("conflict" if is_race else "write")

    def _quote(self, refusal: ApiError) -> str:
        """A policy's message can repeat the very values that it refuses."""
        if self.children.cache.marks.codec.is_secret:
            return f"status {refusal.status} {refusal.reason}; the message may quote the Secret"
        return refusal.message

    def _get_obstacles(self) -> Obstacles:
        self._obstacles = self._obstacles or Obstacles()
        return self._obstacles

    def _get_refusals(self) -> Refusals:
        count = partial(self._context.count_error, "item")
        self._refusals = self._refusals or Refusals(self.children.index, count)
        return self._refusals
