"""Choosing and starting one set's requests. Apart from creates, they go one at a time."""

import math
from collections.abc import Iterator
from functools import partial

from slicekit.controller.kube.errors import ApiError
from slicekit.controller.planning.writes import Write
from slicekit.controller.problems import Hold, Problem, Scope
from slicekit.controller.writing.batching import Batching
from slicekit.controller.writing.childset import ChildSet, Finding
from slicekit.controller.writing.marks import Stamp
from slicekit.controller.writing.outcomes import Outcomes
from slicekit.controller.writing.requests import (
    Exchange,
    Outcome,
    Request,
    delete_request,
    read_request,
    write_request,
)
from slicekit.controller.writing.steps import Action, Step, WriteContext

_SIBLING_WAIT = 0.1
_MOST_CREATES = 4


class Sender:
    """A step is *in flight* from `start` until its outcome. Meanwhile only a create may follow."""

    __slots__ = (
        "_awaits_sibling",
        "_batching",
        "_context",
        "_in_flight",
        "_interference",
        "_is_inheriting",
        "_outcomes",
        "_step_since",
        "children",
        "wake_at",
    )

    def __init__(self, context: WriteContext, children: ChildSet) -> None:
        self.children = children
        self.wake_at = math.inf
        """When `next_step` may have a step although nothing has changed."""
        self._context = context
        self._batching = Batching()
        self._outcomes = Outcomes(context, children)
        self._in_flight: tuple[Step, ...] = ()
        self._interference: Hold | None = None
        self._is_inheriting = True  # Until the children have been right once under our lead.
        self._step_since = math.inf
        self._awaits_sibling = False

    @property
    def is_in_flight(self) -> bool:
        return bool(self._in_flight)

    @property
    def has_room_for_create(self) -> bool:
        """Whether one more create may start beside those in flight.

        Creates overlap only as far as earlier ones have succeeded, and only in a set that has had
        no failure under our lead. So a set that can create nothing makes one request, not four.
        """
        children, stamp = self.children, self.children.blueprint.stamp
        return (
            0 < len(self._in_flight) < min(_MOST_CREATES, len(children.index.slices))
            and all(step.is_create for step in self._in_flight)
            and not (self._outcomes.obstacles or self._outcomes.refusals or self.is_postponing)
            and bool(stamp and not stamp.has_fixed_names)
        )

    @property
    def is_converged(self) -> bool:
        children, refusals = self.children, self._outcomes.refusals
        if refusals and refusals.is_searching:  # It withholds items that may be good.
            return False
        return not (self._in_flight or children.index.jobs or children.planner.placeholder_writes())

    @property
    def is_postponing(self) -> bool:
        return self.children.index.jobs.postponed_until < math.inf

    @property
    def is_waiting(self) -> bool:
        """Whether it has a step that only a short timer keeps back."""
        return self.is_postponing or self._awaits_sibling

    @property
    def oldest_change(self) -> float:
        jobs = self.children.index.jobs
        return jobs.oldest if jobs else self._step_since

    def holds(self) -> Iterator[Hold]:
        obstacles = self._outcomes.obstacles
        return obstacles.holds() if obstacles else iter(())

    def problems(self) -> Iterator[Problem]:
        refusals = self._outcomes.refusals
        return refusals.problems() if refusals else iter(())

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

    def date_changes(self, now: float) -> None:
        self.children.index.jobs.date_new_jobs(now)

    def retry(self) -> None:
        self._outcomes.retry()

    def close(self) -> None:
        self._outcomes.close()

    def next_step(self, now: float, *, is_leading: bool, may_create: bool) -> Step | None:
        outcomes, self.wake_at = self._outcomes, math.inf
        self.date_changes(now)
        if self._in_flight:
            return self._further_create(may_create) if self.has_room_for_create else None
        if not is_leading:  # Whatever changes now is the leader's doing.
            self._is_inheriting, self._batching = True, Batching()
            self._interference = None
            outcomes.forget_obstacles()
        outcomes.expire_taken_names(now)
        step = None
        if not (outcomes.obstacles and outcomes.obstacles.is_paused(now)):
            step = self._choose(now, may_create)
        # Another set may have a request for the same child. That is rare and brief, so it polls.
        self._awaits_sibling = step is not None and self.children.cache.is_in_flight(step.key)
        if self._awaits_sibling:
            step, self.wake_at = None, now + _SIBLING_WAIT
        if not step and is_leading and not self.is_postponing:
            self._is_inheriting = False
        self._step_since = min(self._step_since, now) if step or not self.is_converged else math.inf
        for time in (
            outcomes.names_expire_at,
            self.children.index.jobs.postponed_until,
            outcomes.obstacles.wake_at(now) if outcomes.obstacles else math.inf,
            outcomes.refusals.wake_at if outcomes.refusals else math.inf,
        ):
            # What is due already waits for something else, which has its own time or event.
            if now < time < self.wake_at:
                self.wake_at = time
        return step

    def may_start(self, step: Step) -> bool:
        """False if another owner or set has begun to use the child's name since `next_step`."""
        cache = self.children.cache
        is_new = step.write is not None and step.key not in self.children.index.slices
        return not cache.is_in_flight(step.key) and not (is_new and cache.user_of(step.key))

    def start(self, step: Step, now: float, trigger_time: str | None) -> Exchange:
        cache, stamp = self.children.cache, self.children.blueprint.stamp
        child, write, jobs = cache.get(step.key), step.write, self.children.index.jobs
        obstacles, since = self._outcomes.obstacles, now
        if write is None:
            request = read_request(cache.marks, step.key)
        elif child and write.verb == "delete":
            request = delete_request(cache.marks, step.key, child)
        else:
            assert stamp
            request = write_request(
                stamp,
                step.key,
                child,
                write,
                trigger_time=trigger_time,
                is_dry_run=step.action is not Action.WRITE,
                is_contested=obstacles is not None and obstacles.has_recent_repairs(now),
            )
        if step.action is Action.WRITE:
            since = (jobs.current and jobs.since(jobs.current)) or now
            jobs.rotate()
            self._batching.record_write(step.key, now)
            self._context.outbox.record_child_write(now)
        self._in_flight += (step,)
        cache.begin_request(self.children, step.key)
        return Exchange(request, partial(self._finish, step, request, stamp, since))

    def _choose(self, now: float, may_create: bool) -> Step | None:
        children, outcomes = self.children, self._outcomes
        if key := children.cache.uncertain_child(children):
            return Step(Action.READ, key)
        trial = outcomes.refusals.next_trial(now) if outcomes.refusals else None
        step = self._write_step(now, may_create)
        if step and self._interference:
            outcomes.get_obstacles().record_interference(self._interference, now)
            self._interference = None
            step = self._write_step(now, may_create)  # Repairs may have to wait now.
        elif not self.is_postponing:
            self._interference = None
        if outcomes.obstacles:
            outcomes.obstacles.drop_obsolete(now, has_write=bool(step or trial))
        return step or (self._trial_step(trial) if trial else None)

    def _write_step(self, now: float, may_create: bool) -> Step | None:
        children, context, outcomes = self.children, self._context, self._outcomes
        may_wait = context.is_batching and context.outbox.is_busy(now)
        may_repair = not (outcomes.obstacles and outcomes.obstacles.is_repair_paused(now))
        while True:
            blocked = [*outcomes.obstacles.blocked(now)] if outcomes.obstacles else []
            blocked += outcomes.refusals.blocked if outcomes.refusals else ()
            children.update_policy(frozenset(blocked), may_create=may_create, may_repair=may_repair)
            due = self._batching.due_write(children, now, may_wait=may_wait)
            children.index.jobs.date_new_jobs(now)
            if due is None:
                return None
            write, is_urgent = due
            if children.is_stored_already(write):
                children.record_equivalent(write)
            elif key := write.name or self._name_new_child(write, now):
                action = Action.COMPARE if self._should_compare(write) else Action.WRITE
                takes_all = not children.index.has_unassigned_beyond(write.group, write.entries)
                return Step(action, key, children.in_stored_order(write), is_urgent, takes_all)

    def _further_create(self, may_create: bool) -> Step | None:
        children = self.children
        if children.cache.uncertain_child(children):
            return None
        children.update_policy(may_create=may_create)
        write = children.planner.create_beside([s.write for s in self._in_flight if s.write])
        key = write and children.names()[0]
        return Step(Action.WRITE, key, write, self._in_flight[0].is_urgent) if key else None

    def _name_new_child(self, write: Write, now: float) -> str | None:
        key, others = self.children.names()
        messages = list(map(self.children.name_taken, others))
        if key is None:
            self._outcomes.get_obstacles().block(write.target, "NameTaken", messages[0], now)
            self.children.forget_taken_names()  # The retry finds out whether it is still there.
        for message in messages if key else ():
            self._context.warn(self.children.owner_key, Problem("NameTaken", message))
        return key

    def _should_compare(self, write: Write) -> bool:
        """Later on, a child that we did not write has been edited, and needs its write."""
        is_worthwhile = self._is_inheriting or self.children.cache.marks.codec.is_whole_object
        is_new = write.name != self._outcomes.compared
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
        self._in_flight = tuple(each for each in self._in_flight if each is not step)
        try:
            self._outcomes.record(step, request, stamp, outcome, now)
            if step.write and step.action is Action.WRITE and not isinstance(outcome, ApiError):
                self._step_since = math.inf
                self._context.count_write(step.write.verb, now - since)
            elif step.action is Action.READ and self._outcomes.was_unanswered:
                self._interference = None
        finally:
            self.children.cache.end_request(step.key)
