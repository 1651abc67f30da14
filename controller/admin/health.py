"""Whether each manager runs, and whether each of its owners is served and Ready."""

import asyncio
import difflib
from collections import defaultdict
from collections.abc import Sequence

import attrs

from slicekit.controller.admin.inventory import OwnerName
from slicekit.controller.admin.leases import Leadership, identity_of, leadership, list_leases
from slicekit.controller.admin.survey import Holding
from slicekit.controller.kinds import split_key
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.runtime.candidacy import Scope


@attrs.frozen
class Readiness:
    """Like a Ready condition, but it takes into account whether anyone keeps that up to date."""

    status: str
    reason: str = ""
    message: str = ""


@attrs.frozen
class Manager:
    """A value of the label `managed-by`, or a name that an owner asks for."""

    name: str
    holdings: list[Holding]
    leases: list[Leadership] | None
    """None if they may not be read."""
    similar_name: str | None = None
    """That of a manager which has a Lease."""

    @property
    def is_slicekit(self) -> bool:
        """Other managers, such as Kubernetes' own, are not expected to have a Lease."""
        return bool(self.leases) or any(each.is_slicekit for each in self.holdings)

    @property
    def is_absent(self) -> bool:
        """Whether there is no sign that it has ever run, as when its name is misspelt."""
        return not self.leases and not any(each.is_answered for each in self.holdings)

    def readiness(self, holding: Holding) -> Readiness | None:
        """None if nothing is known either way."""
        if self.is_absent:
            return Readiness("Unknown", "NoController", f"no controller answers to {self.name}")
        if self.leases and holding.owner and not self._leads(holding.owner):
            return Readiness("Unknown", "NoLeader", "no running replica serves it")
        if not holding.state:
            return None
        if ready := holding.state.ready:
            if holding.state.is_status_outdated:
                return Readiness("Unknown", "Outdated", "its status is about an earlier spec")
            words = (str(ready.get(key) or "") for key in ("status", "reason", "message"))
            return Readiness(*words)
        if holding.expects_status:
            return Readiness("Unknown", "Waiting", "it has no status yet")
        return None

    def problems(self) -> list[str]:
        """Why it cannot be called healthy."""
        if not self.is_slicekit:
            return []
        found = []
        if not self.leases and not self.is_absent:
            why = "may not be read" if self.leases is None else "does not exist"
            found.append(f"nothing shows that {self.name} runs: its Lease {why}")
        states = filter(None, map(self.readiness, self.holdings))
        if unready := sum(each.status != "True" for each in states):
            found.append(f"owners of {self.name} that are not Ready: {unready}")
        return found

    def _leads(self, owner: OwnerName) -> bool:
        namespace, _ = split_key(owner.key)
        needed = Scope(frozenset(filter(None, [namespace])), frozenset([owner.kind.resource]))
        held = (each for each in self.leases or () if each.state == "held")
        return any(each.scope.overlaps(needed) for each in held)


async def managers(
    client: Client,
    holdings: Sequence[Holding],
    namespaces: Sequence[str],
    lease_namespace: str | None,
) -> list[Manager]:
    """Those of `holdings`, in their order."""
    by_manager = defaultdict(list)
    for holding in holdings:
        by_manager[holding.manager].append(holding)
    try:
        leases = await list_leases(client, lease_namespace)
    except ApiError as error:
        if error.status != 403:
            raise
        return [Manager(name, own, None) for name, own in by_manager.items()]
    identities = set(map(identity_of, leases))

    async def manager(name: str) -> Manager:
        own = [each for each in leases if identity_of(each) == name]
        near = [each for each in own if Scope.of(each).overlaps(Scope(frozenset(namespaces)))]
        states = await asyncio.gather(*(leadership(client, each) for each in near or own))
        similar = difflib.get_close_matches(name, identities - {name}, n=1, cutoff=0.9)
        return Manager(name, by_manager[name], states, *similar)

    return await asyncio.gather(*map(manager, by_manager))
