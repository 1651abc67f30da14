"""Which Pods and addresses a PodBackend may publish and probe."""

from collections.abc import Iterator

import attrs

from slicekit.controller import Item, Object, Owner
from slicekit.controller.builtin.backends.allowlist import ANY_RANGE, Allowlist, parse_address
from slicekit.controller.builtin.backends.endpoints import (
    Candidate,
    Key,
    State,
    address_of,
    key_of,
    state_of,
)
from slicekit.controller.builtin.backends.multus import network_addresses
from slicekit.controller.builtin.backends.pod_spec import PodBackend
from slicekit.controller.builtin.backends.target_service import needs_port
from slicekit.controller.builtin.pods import pod_addresses, pod_endpoints


@attrs.frozen
class Reach:
    pod_names: frozenset[str] | None
    """None stands for all."""
    allowlist: Allowlist | None
    """None for the addresses that this cluster gave its own Pods, which need no permission."""

    def candidates(
        self, backend: Owner[PodBackend], service: Object, pod: Object
    ) -> Iterator[tuple[Key, Candidate]]:
        spec, name = backend.spec, pod["metadata"]["name"]
        if not self.has_pod(name):
            return
        addresses = _claimed_addresses(backend, pod) if self.allowlist else pod_addresses(pod)
        for item in pod_endpoints(backend, service, pod, addresses, spec.cluster or ""):
            if not key_of(item)[1] and needs_port(service["spec"]):
                problem = f"Pod {name} has no port that the Service's targetPorts name"
                backend.warn("PortNotResolved", problem)
            if refusal := self._refusal(backend, pod, address_of(item)):
                backend.warn(*refusal)
                yield key_of(item), Candidate(state=State.ABSENT, refusal=refusal, pod=name)
            else:
                yield key_of(item), Candidate(item=item, state=state_of(item.value), pod=name)

    def has_pod(self, name: str | None) -> bool:
        """A remote's endpoints name no Pod, so for None it cannot say no."""
        return self.pod_names is None or name is None or name in self.pod_names

    def permits(self, stored: Item) -> bool:
        is_allowed = self.allowlist is None or self.allowlist.allows(address_of(stored))
        return is_allowed and self.has_pod(stored.value.get("targetRef", {}).get("name"))

    def _refusal(
        self, backend: Owner[PodBackend], pod: Object, address: str
    ) -> tuple[str, str] | None:
        name = pod["metadata"]["name"]
        if self.allowlist and (refusal := self.allowlist.refusal(parse_address(address))):
            return "AddressNotAllowed", f"{address} of Pod {name} {refusal}"
        if not backend.spec.probe:
            return None
        if pod["spec"].get("hostNetwork"):
            cause = "it has hostNetwork, and a probe could reach any port of its Node"
        elif not ANY_RANGE.allows(address):
            cause = f"its address {address} may never be probed"
        else:
            return None
        return "ProbeNotAllowed", f"Pod {name} is left out, as {cause}"


def _claimed_addresses(backend: Owner[PodBackend], pod: Object) -> list[str]:
    if backend.spec.network is None:
        return [str(parse_address(each)) for each in pod_addresses(pod)]
    try:
        return list(map(str, network_addresses(pod, backend.spec.network)))
    except ValueError as error:
        backend.warn("BadNetworkStatus", f"Pod {pod['metadata']['name']} is left out: {error}")
        return []
