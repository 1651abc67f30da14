"""The decisions of leader election: which Lease to stand for, and when it is free. No I/O.

Clocks differ, so the times in a Lease are never compared with ours. A Lease has expired when we
have seen it stay the same for its whole duration, on our own monotonic clock.
"""

from collections.abc import Sequence

import attrs

from slicekit.controller.api.controller import Controller
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.kinds import Object
from slicekit.controller.kube.lease import LEASE, duration_of, held, holder_of
from slicekit.labels.identity import digest

IDENTITY_LABEL = "slicekit.dev/identity"
_NAMESPACES_ANNOTATION = "slicekit.dev/namespaces"
_OWNERS_ANNOTATION = "slicekit.dev/owners"


@attrs.frozen
class Timing:
    """In seconds."""

    duration: int = 15

    @property
    def term(self) -> float:
        """How long a renewal allows writes. The rest of the duration is for those in flight."""
        return self.duration * 2 / 3

    @property
    def renew_every(self) -> float:
        return self.term / 5

    @property
    def look_every(self) -> float:
        return min(self.renew_every, 0.5)

    @property
    def timeout(self) -> float:
        """Of one request. Renewals that take less than this follow each other within a term."""
        return self.term / 2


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
        return now - self._unchanged_since >= duration_of(self._last)

    def is_held_by(self, candidate: str) -> bool:
        return holder_of(self.lease) == candidate

    def is_vacant_since(self, moment: float) -> bool:
        """Whether nobody can have led since `moment`, at which it had been observed already."""
        return not self.holder and self._unchanged_since <= moment

    def bid(self, namespace: str, candidate: str, duration: int) -> Object:
        """The Lease to write in order to take or renew it."""
        lease = self.lease or {"apiVersion": LEASE.api_version, "kind": LEASE.name}
        metadata = {"namespace": namespace, "name": self.name, **lease.get("metadata", {})}
        metadata["labels"] = {**metadata.get("labels", {}), IDENTITY_LABEL: self.identity}
        metadata["annotations"] = {**metadata.get("annotations", {}), **self.scope.annotations}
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
