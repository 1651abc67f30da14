"""The Service that a backend fills: whether it can be filled, and what would defeat that."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from slicekit.controller import SERVICE, Kind, NotReady, Object, Owner, Selector, Template
from slicekit.controller.builtin.backends.endpoints import (
    Candidate,
    Key,
    State,
    best_states,
    ports_of,
)
from slicekit.controller.builtin.service_spec import has_local_policy, headless_label

OWNER_ANNOTATION = "slicekit.dev/owner"
SERVICE_NAME = "kubernetes.io/service-name"
MANAGED_BY = "endpointslice.kubernetes.io/managed-by"

SERVICES = SERVICE.only("spec")
SLICES = Kind("discovery.k8s.io/v1", "EndpointSlice").only(
    "ports",
    "endpoints.addresses",
    "endpoints.conditions",
    ("metadata", "annotations", OWNER_ANNOTATION),
)

_PROXY_LABEL = "service.kubernetes.io/service-proxy-name"
_FROM_SELECTOR = {MANAGED_BY: "endpointslice-controller.k8s.io"}
_MIRRORS = (
    {MANAGED_BY: "endpointslicemirroring-controller.k8s.io"},
    # Any other mirror, such as slicekit's own, copies this label from Kubernetes' Endpoints.
    {"endpoints.kubernetes.io/managed-by": "endpoint-controller"},
)


def service_of(backend: Owner[Any]) -> Object:
    """Withdraws the endpoints unless the Service is one that a backend may fill, or will be."""
    name = backend.spec.service_name
    service = backend.get(SERVICES, name)
    if service is None:
        reason, problem = "ServiceNotFound", f"does not exist in namespace {backend.namespace}"
    elif is_external_name(service["spec"]):  # It gets its families when it gets another type.
        return service | {"spec": {"ipFamilies": ["IPv4", "IPv6"]} | service["spec"]}
    elif service["spec"].get("selector"):
        reason, problem = "ServiceHasSelector", "has a selector; remove it to use this backend"
    else:
        return service
    raise NotReady(reason, f"Service {name} {problem}", withdraw=True)


def is_external_name(service_spec: Object) -> bool:
    """If so, its backends are checked, and publish nothing unless they have `publishAhead`."""
    return service_spec.get("type") == "ExternalName"


def needs_port(service_spec: Object) -> bool:
    """Whether an endpoint without ports is of no use. A headless Service's is still in DNS."""
    return bool(service_spec.get("ports")) and not headless_label(service_spec)


def template(backend: Owner[Any], service: Object) -> Template:
    """Slices carry the two labels by which a proxy tells that a Service is not its business."""
    name = backend.spec.service_name
    if is_external_name(service["spec"]):
        # Ready has the first reason in the alphabet, so any other that can apply comes before it.
        problem = f"Service {name} is of type ExternalName, which has no endpoints"
        backend.warn("ServiceIsExternalName", problem)
    labels = {k: v for k, v in service["metadata"].get("labels", {}).items() if k == _PROXY_LABEL}
    labels |= headless_label(service["spec"])
    return Template(
        name=name,
        labels=backend.spec.slice_labels | labels,
    )


def stored_by_owner(backend: Owner[Any], kinds: Sequence[Kind]) -> dict[str, dict[Key, State]]:
    """The endpoints of all the Service's backends, past ones included, by Kind/name."""
    names, slices = {kind.resource: kind.name for kind in kinds}, defaultdict(list)
    for each in _slices(backend, {MANAGED_BY: backend.spec.controller_name}):
        owner = each["metadata"].get("annotations", {}).get(OWNER_ANNOTATION, "")
        resource, _, name = owner.partition("/")
        if resource in names:
            slices[f"{names[resource]}/{name}"].append(each)
    return {name: best_states(_endpoints(each)) for name, each in slices.items()}


class Leftovers(NamedTuple):
    """Slices from an Endpoints object or an earlier selector. They get traffic too."""

    command: str
    """It deletes them. Empty if there are none."""
    endpoints: list[tuple[Key, Object]]

    def problem(self, ready: Mapping[str, Collection[object]]) -> str | None:
        """None while they agree with the backends, whose `ready` addresses have these ports."""
        for (address, ports), value in self.endpoints:
            ours = ready.get(address)
            if value.get("conditions", {}).get("ready", True):
                if ours is not None and all(port in ours for port in ports):
                    continue
                what = f"send traffic to {address}, where the backends do not"
            elif ours is not None:
                what = f"have {address} as not ready, where the backends have it as ready"
            else:
                continue
            return f"endpoints that no backend manages {what}; remove them with: {self.command}"
        return None


def leftovers_of(backend: Owner[Any]) -> Leftovers:
    mirrors = [each for labels in _MIRRORS for each in _slices(backend, labels)]
    frozen = _slices(backend, _FROM_SELECTOR)
    # A mirror that is deleted comes back.
    names = [f"endpoints/{backend.spec.service_name}"] if mirrors else []
    names += (f"endpointslice/{each['metadata']['name']}" for each in frozen)
    command = f"kubectl delete --namespace {backend.namespace} {' '.join(names)}" if names else ""
    return Leftovers(command, list(_endpoints([*mirrors, *frozen])))


def _slices(backend: Owner[Any], labels: dict[str, str]) -> list[Object]:
    selector = Selector.from_labels({SERVICE_NAME: backend.spec.service_name, **labels})
    return backend.list(SLICES, selector=selector)


def _endpoints(slices: Iterable[Object]) -> Iterator[tuple[Key, Object]]:
    for each in slices:
        ports = ports_of(each.get("ports"))
        yield from (((v["addresses"][0], ports), v) for v in each.get("endpoints") or ())


def placement_warnings(
    service: Object, candidates: Mapping[Key, Candidate], ready: Iterable[Key], *, is_shared: bool
) -> Iterator[tuple[str, str]]:
    """For endpoints that are no Pods of this cluster, and may lack a Node or a zone."""
    spec, name = service["spec"], service["metadata"]["name"]
    distribution = spec.get("trafficDistribution")
    if not distribution and not has_local_policy(spec):
        return
    values = {k: c.item.value for k, c in candidates.items() if c.item and not c.uid}
    has_no_node = any("nodeName" not in value for value in values.values())
    for policy in ("internalTrafficPolicy", "externalTrafficPolicy"):
        if spec.get(policy) == "Local" and has_no_node and not headless_label(spec):
            yield (
                "LocalTrafficPolicy",
                f"Service {name} has {policy}: Local, so kube-proxy drops that traffic rather "
                "than send it to these addresses, which are on no Node",
            )
    # kube-proxy follows a kind of hint only if every ready endpoint of the Service has one.
    serving = [key for key in ready if key in values and distribution]
    unhinted = [key[0] for key in serving if "zone" not in values[key]]
    if unhinted and (is_shared or len(unhinted) < len(serving)):
        problem = f"{min(unhinted)} has no zone"
    elif serving and has_no_node and is_shared and distribution == "PreferSameNode":
        problem = "these addresses are on no Node, so at most their zones count"
    else:
        return
    yield "ZoneMissing", f"the Service's {distribution} cannot be followed: {problem}"
