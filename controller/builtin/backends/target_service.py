"""The Service that a backend fills: whether it can be filled, and what would defeat that."""

from collections.abc import Iterable, Iterator
from typing import Any

from slicekit.controller import SERVICE, Item, Kind, NotReady, Object, Owner, Selector, Template
from slicekit.controller.builtin.backends.endpoints import address_of, takes_traffic
from slicekit.controller.builtin.service_spec import has_local_policy, headless_label

OWNER_ANNOTATION = "slicekit.dev/owner"
SERVICE_NAME = "kubernetes.io/service-name"
MANAGED_BY = "endpointslice.kubernetes.io/managed-by"

SERVICES = SERVICE.only("spec")
SLICES = Kind("discovery.k8s.io/v1", "EndpointSlice").only(
    "addressType",
    "endpoints.conditions.serving",
    "endpoints.conditions.terminating",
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
    """Withdraws the endpoints unless the Service is one that a backend may fill."""
    name = backend.spec.service_name
    service = backend.get(SERVICES, name)
    if service is None:
        reason, problem = "ServiceNotFound", f"does not exist in namespace {backend.namespace}"
    elif service["spec"].get("type") == "ExternalName":
        reason, problem = "ServiceIsExternalName", "is of type ExternalName, which has no endpoints"
    elif service["spec"].get("selector"):
        reason, problem = "ServiceHasSelector", "has a selector; remove it to use this backend"
    else:
        return service
    raise NotReady(reason, f"Service {name} {problem}", withdraw=True)


def slices_of_service(backend: Owner[Any], labels: dict[str, str]) -> list[Object]:
    selector = Selector.from_labels({SERVICE_NAME: backend.spec.service_name, **labels})
    return backend.list(SLICES, selector=selector)


def template(backend: Owner[Any]) -> Template:
    """Slices carry the two labels by which a proxy tells that a Service is not its business."""
    service = service_of(backend)
    if leftovers := list(_leftovers(backend)):
        backend.warn(
            "LeftoverEndpoints",
            f"Service {backend.spec.service_name} also sends traffic to endpoints that Kubernetes "
            "does not keep up to date without a selector; remove them with: "
            f"kubectl delete --namespace {backend.namespace} {' '.join(leftovers)}",
        )
    labels = {k: v for k, v in service["metadata"].get("labels", {}).items() if k == _PROXY_LABEL}
    labels |= headless_label(service["spec"])
    return Template(
        name=backend.spec.service_name,
        labels=backend.spec.slice_labels | labels,
        urgent=has_local_policy(service["spec"]),
    )


def _leftovers(backend: Owner[Any]) -> Iterator[str]:
    if any(slices_of_service(backend, labels) for labels in _MIRRORS):
        yield f"endpoints/{backend.spec.service_name}"  # A mirror that is deleted comes back.
    for each in slices_of_service(backend, _FROM_SELECTOR):
        yield f"endpointslice/{each['metadata']['name']}"


def warn_of_local_policy(backend: Owner[Any], service: Object) -> None:
    """For a backend whose endpoints are on no Node of this cluster."""
    for policy in ("internalTrafficPolicy", "externalTrafficPolicy"):
        if service["spec"].get(policy) == "Local" and not headless_label(service["spec"]):
            backend.warn(
                "LocalTrafficPolicy",
                f"Service {backend.spec.service_name} has {policy}: Local, so kube-proxy drops "
                "that traffic rather than send it to these addresses, which are on no Node",
            )


def warn_of_missing_hints(
    backend: Owner[Any], service: Object, endpoints: Iterable[Item], *, is_shared: bool
) -> None:
    """kube-proxy follows a kind of hint only if every ready endpoint of the Service has one."""
    distribution = service["spec"].get("trafficDistribution")
    if distribution is None:
        return
    serving = [each for each in endpoints if takes_traffic(each.value)]
    unhinted = [address_of(each) for each in serving if "hints" not in each.value]
    if unhinted and (is_shared or len(unhinted) < len(serving)):
        problem = f"{min(unhinted)} has no zone"
    elif serving and is_shared and distribution == "PreferSameNode":
        problem = "these addresses are on no Node, so at most their zones count"
    else:
        return
    backend.warn("ZoneMissing", f"the Service's {distribution} cannot be followed: {problem}")
