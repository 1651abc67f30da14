"""The decisions of leader election: which Lease to stand for, and when it is free. No I/O.

Clocks differ, so the times in a Lease are never compared with ours. A Lease has expired when we
have seen it stay the same for its whole duration, on our own monotonic clock.

That duration is long, so that slow renewals do not cost the lead. To be replaced sooner after a
crash, the holder offers a *notice*: a standby that misses a renewal may shorten the duration to it.
In return the holder writes only within a notice of last seeing the Lease unshortened. A read shows
that as well as a renewal does, and no webhook holds up a read. A holder that is alive undoes the
shortening with its next renewal.

The holder renews every second, and a standby reads a little less often, which makes under 2
requests a second. The notice is in the annotation `slicekit.dev/notice`: three times what recent
renewals took, and at least 2 s. Two thirds of the way through it, the holder pauses its writes and
starts no new poll, feed or clean-up. It becomes a standby after 10 s without a renewal.

A Lease has the label `slicekit.dev/identity`. Its annotations `slicekit.dev/namespaces` and
`slicekit.dev/owners` record the holder's scope. A process of the same identity whose scope does not
overlap uses a second Lease, whose name ends in a hash of that scope.
"""

import math
from collections import deque
from collections.abc import Sequence

import attrs

from slicekit.controller.api.controller import Controller
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.kinds import Object
from slicekit.controller.kube.lease import LEASE, duration_of, held, holder_of, shortened
from slicekit.labels.identity import digest

IDENTITY_LABEL = "slicekit.dev/identity"
_NAMESPACES_ANNOTATION = "slicekit.dev/namespaces"
_OWNERS_ANNOTATION = "slicekit.dev/owners"
_NOTICE_ANNOTATION = "slicekit.dev/notice"
_WRITING_SHARE = 2 / 3  # Of a duration or a notice. The rest is for the writes in flight.
_OVERDUE_SHARE = 0.55  # Of a notice. Renewals are at most half a notice apart.


@attrs.frozen
class Timing:
    """In seconds."""

    duration: int = 15

    @property
    def renew_every(self) -> float:
        return self.duration / 15

    @property
    def look_every(self) -> float:
        """A little longer than between renewals, so that one look is enough to miss one."""
        return 1.15 * min(self.renew_every, 1)

    @property
    def least_notice(self) -> int:
        return max(2, math.ceil(2 * self.renew_every))

    @property
    def timeout(self) -> float:
        """Of one request. Renewals that take less than this follow each other within a term."""
        return self.duration * _WRITING_SHARE / 2


class Term:
    """How long the holder of one Lease may write. Times are those at which requests were sent."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self._renewed_at = self._confirmed_at = -math.inf
        self._notice = timing.duration  # The least that the stored Lease may have, now or later.
        self._latencies: deque[float] = deque([0, 0], maxlen=5)

    @property
    def ends_at(self) -> float:
        """Without a renewal by then, the lead is lost."""
        return self._renewed_at + self._timing.duration * _WRITING_SHARE

    @property
    def writes_until(self) -> float:
        return min(self.ends_at, self._confirmed_at + self._notice * _WRITING_SHARE)

    def offer_notice(self) -> int:
        """The notice for the next bid. It binds from now on, since the reply may never come."""
        # Long enough for two slow writes in a row. One hiccup is forgotten at once.
        latency = max(self._latencies[-1], sorted(self._latencies)[-2])
        needed = math.ceil(2 * latency / _WRITING_SHARE)
        notice = min(max(needed, self._timing.least_notice), self._timing.duration)
        self._notice = min(self._notice, notice)
        return notice

    def record_latency(self, seconds: float) -> None:
        self._latencies.append(seconds)

    def record_renewal(self, sent_at: float, notice: int) -> None:
        """No earlier bid can land after this one, so their notices no longer bind."""
        self._renewed_at, self._notice = sent_at, notice
        self.record_confirmation(sent_at)

    def record_confirmation(self, sent_at: float) -> None:
        """The server has shown the Lease as ours, and not shortened."""
        self._confirmed_at = max(self._confirmed_at, sent_at)


@attrs.frozen
class Scope:
    """What an install does under one identity. An empty set means everything."""

    namespaces: frozenset[str] = frozenset()
    owners: frozenset[str] = frozenset()

    @classmethod
    def of(cls, lease: Object) -> "Scope":
        annotations = lease["metadata"].get("annotations") or {}
        keys = _NAMESPACES_ANNOTATION, _OWNERS_ANNOTATION
        return cls(*(frozenset(annotations.get(key, "").split()) for key in keys))

    @property
    def annotations(self) -> dict[str, str]:
        return {
            _NAMESPACES_ANNOTATION: " ".join(sorted(self.namespaces)),
            _OWNERS_ANNOTATION: " ".join(sorted(self.owners)),
        }

    def overlaps(self, other: "Scope") -> bool:
        pairs = (self.namespaces, other.namespaces), (self.owners, other.owners)
        return all(not ours or not theirs or ours & theirs for ours, theirs in pairs)


class Candidacy:
    """One process's bid for one identity."""

    def __init__(self, identity: str, scope: Scope) -> None:
        self.identity = identity
        self.scope = scope
        self.spare_name = f"{identity}-{digest(*scope.annotations.values())}"
        self.name = identity
        """Of the Lease that it stands for."""
        self.lease: Object | None = None
        self._last: Object | None = None  # Outlasts the deletion of the Lease.
        self._unchanged_since = 0.0

    @property
    def holder(self) -> str:
        return holder_of(self._last)

    @property
    def expires_at(self) -> float:
        return self._unchanged_since + (duration_of(self._last) if self._last else 0)

    @property
    def vacant_at(self) -> float:
        """From when on its holder may not write, unless it renews the Lease."""
        duration = duration_of(self._last) if self._last and self.holder else 0
        return self._unchanged_since + duration * _WRITING_SHARE

    def name_beside(self, main: Object | None) -> str:
        """The Lease to stand for, given the one that is named after the identity.

        That one belongs to the install that last held it. An install with other work has its own.
        """
        if main is None or self.scope.overlaps(Scope.of(main)):
            return self.identity
        return self.spare_name

    def observe(self, name: str, lease: Object | None, now: float) -> None:
        """`now` is when the reply came."""
        if name != self.name:
            self.name, self.lease, self._last = name, None, None
        # A deletion is a change like any other: the last holder may be writing still.
        if (lease and lease["spec"]) != (self.lease and self.lease["spec"]):
            self._unchanged_since = now
        self.lease, self._last = lease, lease or self._last

    def is_open_to(self, candidate: str, now: float) -> bool:
        if not self._last or self.holder in ("", candidate):
            return True
        return now >= self.expires_at

    def shortening(self, now: float) -> Object | None:
        """The Lease to write if its holder is overdue, and has offered a notice."""
        if not self.lease:
            return None
        annotations = self.lease["metadata"].get("annotations") or {}
        # It names its author, since a holder that offers none keeps the annotations it finds.
        seconds, _, author = annotations.get(_NOTICE_ANNOTATION, "").partition(" ")
        if author != self.holder or not seconds.isdecimal():
            return None
        notice = int(seconds)
        is_overdue = now - self._unchanged_since >= notice * _OVERDUE_SHARE
        is_sooner = notice > 0 and now + notice < self.expires_at
        return shortened(self.lease, notice) if is_overdue and is_sooner else None

    def is_held_by(self, candidate: str) -> bool:
        return holder_of(self.lease) == candidate

    def is_vacant_since(self, moment: float) -> bool:
        """Whether nobody can have written since `moment`, at which it had been observed already."""
        return self.vacant_at <= moment

    def bid(self, namespace: str, candidate: str, duration: int, notice: int) -> Object:
        """The Lease to write in order to take or renew it."""
        lease = self.lease or {"apiVersion": LEASE.api_version, "kind": LEASE.name}
        metadata = {"namespace": namespace, "name": self.name, **lease.get("metadata", {})}
        metadata["labels"] = {**metadata.get("labels", {}), IDENTITY_LABEL: self.identity}
        metadata["annotations"] = {
            **metadata.get("annotations", {}),
            **self.scope.annotations,
            _NOTICE_ANNOTATION: f"{notice} {candidate}",
        }
        return held({**lease, "metadata": metadata}, candidate, duration)


def candidacies(controllers: Sequence[Controller], namespaces: Sequence[str]) -> list[Candidacy]:
    """One for each identity, in the order in which every process takes their Leases."""
    owners: dict[str, set[str]] = {}
    for controller in controllers:
        owners.setdefault(controller.identity, set()).add(kind_of(controller.owner).resource)
    return [
        Candidacy(identity, Scope(frozenset(namespaces), frozenset(owners[identity])))
        for identity in sorted(owners)
    ]
