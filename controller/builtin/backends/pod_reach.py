"""Which Pods and addresses a PodBackend may publish and probe."""

from collections.abc import Iterator
from typing import Self

import attrs

from slicekit.controller import Item, Object, Owner
from slicekit.controller.builtin.backends.allowlist import (
    ANY_RANGE,
    Address,
    Allowlist,
    parse_address,
)
from slicekit.controller.builtin.backends.endpoints import address_of, not_serving
from slicekit.controller.builtin.backends.grants import granted_pods
from slicekit.controller.builtin.backends.multus import network_addresses
from slicekit.controller.builtin.backends.pod_spec import PodBackend
from slicekit.controller.builtin.backends.target_service import service_of
from slicekit.controller.builtin.pods import pod_addresses, pod_endpoints


@attrs.frozen
class Reach:
    service: Object
    pod_names: frozenset[str] | None
    """None stands for all."""
    allowlist: Allowlist | None
    """None for the addresses that this cluster gave its own Pods, which need no permission."""

    @classmethod
    def of(cls, backend: Owner[PodBackend], allowlist: Allowlist) -> Self:
        """Withdraws the endpoints if there is no consent, or no Service to fill."""
        spec, service = backend.spec, service_of(backend)
        pod_names = None
        if spec.needs_grant(backend.namespace):
            pod_names = granted_pods(backend, str(spec.namespace), spec.cluster or "")
        # Whoever can edit a Pod can write its Multus annotation, and another cluster can say
        # anything. They are trusted no more than an ExternalBackend's spec.
        return cls(service, pod_names, allowlist if spec.network or spec.cluster else None)

    def endpoints(self, backend: Owner[PodBackend], pod: Object) -> Iterator[Item]:
        spec, name = backend.spec, pod["metadata"]["name"]
        if self.pod_names is not None and name not in self.pod_names:
            return
        if self.allowlist:
            addresses = list(self._allowed_addresses(backend, pod, self.allowlist))
        else:
            addresses = pod_addresses(pod)
        for item in pod_endpoints(backend, self.service, pod, addresses, spec.cluster or ""):
            if spec.probe and (refusal := _probe_refusal(pod, address_of(item))):
                backend.warn("ProbeNotAllowed", f"Pod {name} is unready, as {refusal}")
                yield not_serving(item)
            else:
                yield item

    def permits(self, stored: Item) -> bool:
        """Whether an endpoint that was published earlier could still be."""
        name = stored.value.get("targetRef", {}).get("name")
        if self.pod_names is not None and name not in self.pod_names:
            return False
        return self.allowlist is None or self.allowlist.allows(address_of(stored))

    def _allowed_addresses(
        self, backend: Owner[PodBackend], pod: Object, allowlist: Allowlist
    ) -> Iterator[str]:
        name = pod["metadata"]["name"]
        for address in _claimed_addresses(backend, pod):
            if f"IPv{address.version}" not in self.service["spec"]["ipFamilies"]:
                continue
            if refusal := allowlist.refusal(address):
                backend.warn("AddressNotAllowed", f"{address} of Pod {name} {refusal}")
            else:
                yield str(address)


def _claimed_addresses(backend: Owner[PodBackend], pod: Object) -> list[Address]:
    if backend.spec.network is None:
        return list(map(parse_address, pod_addresses(pod)))
    try:
        return network_addresses(pod, backend.spec.network)
    except ValueError as error:
        backend.warn("BadNetworkStatus", f"Pod {pod['metadata']['name']} is left out: {error}")
        return []


def _probe_refusal(pod: Object, address: str) -> str | None:
    if pod["spec"].get("hostNetwork"):
        return "it has hostNetwork, and a probe could reach any port of its Node"
    return None if ANY_RANGE.allows(address) else f"its address {address} may never be probed"
