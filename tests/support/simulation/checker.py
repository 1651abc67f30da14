"""Judges the processes from outside, item by item, at each change to the store or to the truth.

It compares two things: what a `Scenario` says is desired, and what a reader finds in the children.

While an owner is Ready, no item is wrong for over 9 s: the promised 5, a poll, and 3 for watches
and the status write. Other owners' trouble delays a change by 6 s at most. Only the leader writes,
within the rate limit, and not for a paused owner. No write drops a desired item, and no process
keeps over 3 names that are gone. A promise is not judged while a fault may have misled the leader
about it.
"""

import math
import re
from collections import defaultdict

from simulation.evidence import Evidence
from simulation.scenario import CALM, POLL_SECONDS

READY_SECONDS = 5 + POLL_SECONDS + 3
"""The promised 5, the wait for a poll, and the time that watches and a status write take."""
CALM_SECONDS = POLL_SECONDS + 2 + 3
"""The wait for a poll, the longest postponement, and the turns of other owners."""
FORBIDDEN = "v3"
"""A policy may refuse the items whose text starts so."""

_TROUBLE = "(a trouble)"
_GONE = re.compile(r"gone\d+")
_NAMES_IN_PASSING = 3  # The last event of a watch, or the last request, may still be at hand.


class Violation(AssertionError):
    def __init__(self, promise, details):
        super().__init__(f"{promise}: {details}")
        self.promise = promise


class Lateness:
    """For each key of one owner that is missing or different: as of when it was last right.

    A change to what is desired does not make a key any less late. A write does, if it stores a
    value that was desired until later.
    """

    def __init__(self):
        self.desired, self.stored = {}, {}
        """For each key, a set of values."""
        self.since = {}
        self._desired_until = defaultdict(dict)

    def update(self, now, *, desired=None, stored=None):
        before = self.desired
        self.desired = before if desired is None else desired
        self.stored = self.stored if stored is None else stored
        for key in {*self.desired, *self.stored, *self.since}:
            wanted, found = self.desired.get(key), self.stored.get(key)
            if wanted == found:
                self.since.pop(key, None)
                self._desired_until.pop(key, None)
                continue
            until = self._desired_until[key]
            if before.get(key) != wanted:
                until[before.get(key)] = now
            # While an item moves between groups, it is in two slices.
            values = [frozenset([each]) for each in found] if found else [None]
            written = (until.get(each, -math.inf) for each in values)
            self.since[key] = max(self.since.get(key, now), min(written))


class Checker:
    def __init__(self, scenario):
        self.is_blind = False
        """Set it while a fault keeps the leader from knowing the truth, or from telling it."""
        self.is_disturbed = False
        """Set it while a fault that is not one owner's may delay every owner."""
        self._scenario, self._world = scenario, scenario.world
        self._lateness = defaultdict(Lateness)
        self._entries = defaultdict(dict)  # By owner, then by child.
        self._ready = set()
        self._ready_from = self._calm_from = 0
        self._paused_since = {}
        self._unsteady = set()  # Keys that the leader may have seen as undesired.
        self._is_all_unsteady = False
        self._evidence = {}
        self._versions = {}  # By child: the flight of the last write.
        self._tokens = {}
        self._lost = []
        self._violation = None
        scenario.on_change = self._desired_changed
        self._world.on_sent.append(self._sent)
        self._world.on_executed.append(self._executed)
        self._world.store.listeners[scenario.plural].append(self._owner_changed)
        self._child_plurals = [each.kind.plural for each in scenario.layout.shapes]
        for plural in self._child_plurals:
            self._world.store.listeners[plural].append(self._child_changed)

    def check(self):
        """Raises the first violation so far."""
        self._check_times()
        if self._violation:
            raise self._violation

    def excuse(self, *, ready=None, calm=None):
        """Lateness counts only from that many seconds on."""
        self._check_times()
        if ready is not None:
            self._ready_from = max(self._ready_from, self._world.now + ready)
        if calm is not None:
            self._calm_from = max(self._calm_from, self._world.now + calm)

    def allow_any_loss(self):
        """The leader's picture of the children may be wrong, until `expect_no_loss`."""
        self._is_all_unsteady = True

    def expect_no_loss(self):
        """Call it when the leader has seen everything, and has nothing to write."""
        self._unsteady.clear()
        self._is_all_unsteady = False

    def end_waits(self, owner, *, is_lasting=False):
        """What the owner keeps without its being desired may go, and perhaps a later loss too."""
        self._unsteady |= {(owner, key) for key in self._protected(owner)}
        self._evidence[owner].forget(is_lasting)

    def is_right(self, owner):
        """Whether exactly what is desired is stored, and once, beside last good values."""
        count = sum(map(len, self._entries[owner].values()))
        return not self.differences(owner).keys() - {_TROUBLE} and count == self.count(owner)

    def count(self, owner):
        return len(self._lateness[owner].stored)

    def differences(self, owner):
        lateness = self._lateness[owner]
        keys = lateness.since.keys() - self._evidence[owner].protected(math.inf)
        return {key: (lateness.desired.get(key), lateness.stored.get(key)) for key in keys}

    def check_memory(self, excused=()):
        """No process may keep the names, such as `gone12`, that are no longer stored or desired."""
        objects = self._world.store.objects
        present = set(_GONE.findall(str([objects[plural] for plural in self._child_plurals])))
        present.update(excused)
        for process in self._world.processes:
            kept = process.remembered(_GONE) - present
            if len(kept) > _NAMES_IN_PASSING:
                role = "leader" if process is self._world.leader else "standby"
                raise Violation("gone names are forgotten", f"the {role} keeps {sorted(kept)}")

    def _fail(self, promise, details):
        self._violation = self._violation or Violation(promise, f"{details}, at {self._world.now}")

    def _check_times(self):
        now = self._world.now
        if self.is_blind:
            self._ready_from = max(self._ready_from, now)
        if self.is_blind or self.is_disturbed:
            self._calm_from = max(self._calm_from, now)
        if now - self._ready_from > READY_SECONDS:
            for owner in self._ready:
                self._check_lateness("Ready is true", owner, READY_SECONDS)
        if now - self._calm_from > CALM_SECONDS:
            self._check_lateness("trouble delays no other owner", CALM, CALM_SECONDS, {_TROUBLE})

    def _check_lateness(self, promise, owner, limit, excused=()):
        since = {k: time for k, time in self._lateness[owner].since.items() if k not in excused}
        if since and self._world.now - min(since.values()) > limit:
            key = min(since, key=since.get)
            wanted, found = (
                self._lateness[owner].desired.get(key),
                self._lateness[owner].stored.get(key),
            )
            self._fail(promise, f"{owner} has had {found} for {key}, not {wanted}, for {limit} s")

    def _protected(self, owner):
        return self._evidence[owner].protected(self._world.now)

    def _desired_changed(self, owner):
        self._check_times()
        scenario, lateness = self._scenario, self._lateness[owner]
        desired = {key: frozenset([value]) for key, value in scenario.desired(owner).items()}
        if scenario.has_trouble(owner):
            desired[_TROUBLE] = frozenset(["no Ready=True"])
        evidence = self._evidence.setdefault(owner, Evidence(scenario, owner))
        was_protected = self._protected(owner)
        evidence.update(self._world.now)
        protected = self._protected(owner)
        changed = (desired.keys() | protected) ^ (lateness.desired.keys() | was_protected)
        # The leader may miss a short return, and so count a wait from the first loss.
        changed |= was_protected - protected
        self._unsteady |= {(owner, key) for key in changed}
        lateness.update(self._world.now, desired=desired)
        if not scenario.owners[owner].is_paused:
            self._paused_since.pop(owner, None)
        else:
            self._paused_since.setdefault(owner, self._world.now)

    def _owner_changed(self, change):
        self._check_times()
        name = (change.new or change.old)["metadata"]["name"]
        conditions = (change.new or {}).get("status", {}).get("conditions", ())
        self._ready.discard(name)
        if any((each["type"], each["status"]) == ("Ready", "True") for each in conditions):
            self._ready.add(name)
        is_waiting = any(each["reason"] == "WaitingToRemove" for each in conditions)
        if is_waiting and not self._scenario.layout.waits:
            self._fail("what may grant something goes at once", conditions)

    def _child_changed(self, change):
        self._check_times()
        child = change.new or change.old
        labels, child_id = child["metadata"]["labels"], (child["kind"], child["metadata"]["name"])
        owner = labels["owner"]
        entries, lateness = self._entries[owner], self._lateness[owner]
        entries.pop(child_id, None)
        if change.new:
            found = self._scenario.layout.read(child)
            entries[child_id] = [(key, (value, labels["colour"])) for key, value in found]
        stored = {}
        for key, value in (entry for each in entries.values() for entry in each):
            stored[key] = stored.get(key, frozenset()) | {value}
        # A stored item that a new policy refuses may have to make way for the others.
        self._lost = [
            (owner, key)
            for key in (lateness.stored.keys() - stored.keys())
            & (lateness.desired.keys() | self._protected(owner))
            if FORBIDDEN not in str(lateness.stored[key])
        ]
        lateness.update(self._world.now, stored=stored)

    def _sent(self, flight):
        request, world = flight.request, self._world
        if request.method == "GET":
            return
        if flight.client is not world.leader.clients[""]:
            self._fail("only the leader writes", request)
        tokens, counted_at = self._tokens.get(flight.client, (math.inf, 0))
        earned = (world.now - counted_at) * world.settings.qps
        is_small = len((request.body or {}).get("endpoints", range(100))) <= 50
        tokens = min(tokens + earned, world.settings.burst + 1) - (0.45 if is_small else 1)
        self._tokens[flight.client] = tokens, world.now
        if tokens < -0.1:
            self._fail("the rate limit holds", request)
        if request.plural in self._child_plurals and not (self.is_blind or self.is_disturbed):
            paused_since = self._paused_since.get(owner_of(request, world.store), math.inf)
            if world.now - max(paused_since, self._calm_from) > 1:
                self._fail("a paused owner gets no write", request)

    def _executed(self, flight):
        request, lost, self._lost = flight.request, self._lost, []
        if request.plural not in self._child_plurals or request.verb in ("get", "trial"):
            return
        child = self._world.store.objects[request.plural].get(request.key)
        version = child and child["metadata"]["resourceVersion"]
        if isinstance(flight.outcome, bytes):
            self._versions[request.plural, request.key] = flight, version
            if (lost := set(lost) - self._unsteady) and not self._is_all_unsteady:
                is_desired = any(key in self._lateness[owner].desired for owner, key in lost)
                promise = (
                    "no write drops a desired item" if is_desired else "removal needs evidence"
                )
                self._fail(promise, f"{request.verb} drops {lost}")
        elif flight.outcome.status == 409 and child and request.method in ("PUT", "DELETE"):
            last, its_version = self._versions.get((request.plural, request.key), (None, None))
            if its_version == version and last.client is flight.client and _was_answered(last):
                self._fail("plans build on the latest write", request)


def owner_of(request, store):
    """The name of the owner whose child a request is for, if that can be told."""
    child = request.body if request.body and "metadata" in request.body else None
    child = child or store.objects[request.plural].get(request.key)
    return child and child["metadata"].get("labels", {}).get("owner")


def _was_answered(flight):
    reply = flight.reply
    return reply.done() and not reply.cancelled() and isinstance(reply.result(), bytes)
