"""`services`: what Kubernetes' own EndpointSlice controller publishes.

A Pod's endpoint is `serving` while the Pod is Ready, and `terminating` while it is being deleted.
It is `ready` if it is the first and not the second, or always under `publishNotReadyAddresses`,
which also publishes a Pod whose Node does not exist. It has the Pod's hostname if the Pod's
`subdomain` is the Service. Pods of one `pod-template-hash` or `controller-revision-hash` are a
cohort. Slices have the Service's labels, and as their trigger time the last change of readiness of
the Pod that caused the write.

`PreferClose` and `PreferSameZone` give hints for the zone, and `PreferSameNode` for the Node too.
"""

from collections.abc import Iterator

from slicekit.controller import (
    POD,
    SERVICE,
    Controller,
    EndpointSlices,
    Item,
    Members,
    Object,
    Owner,
    Selection,
    Selector,
    Template,
)
from slicekit.controller.builtin.pods import POD_FIELDS, pod_addresses, pod_endpoints, ready_since
from slicekit.controller.builtin.service_spec import HEADLESS_LABEL, headless_label
from slicekit.controller.builtin.services import topology


def services(identity: str) -> Controller:
    return Controller(
        identity,
        name="services",
        owner=SERVICE.only("spec"),
        when=_selects_pods,
        template=_template,
        children=EndpointSlices(fill_items=50),
        source=Members(
            POD.only(*POD_FIELDS), select=_selection, items=_endpoints, changed_at=ready_since
        ),
        reads=[topology.NODES],
    )


def _selects_pods(service: Owner[Object]) -> bool:
    return bool(service.spec.get("selector")) and service.spec.get("type") != "ExternalName"


def _template(service: Owner[Object]) -> Template:
    labels = {key: value for key, value in service.labels.items() if key != HEADLESS_LABEL}
    placeholders = [{"addressType": family} for family in service.spec["ipFamilies"]]
    return Template(labels=labels | headless_label(service.spec), placeholders=placeholders)


def _selection(service: Owner[Object]) -> Selection:
    selector = Selector.from_labels(service.spec["selector"])
    if topology.is_auto(service):
        return Selection(selector, combine=topology.with_hints)
    topology.note_if_withdrawn(service)
    return Selection(selector)


def _endpoints(service: Owner[Object], pod: Object) -> Iterator[Item]:
    manifest = service.object
    if topology.is_auto(service):  # It overrides the field, and most hints will be the Pod's zone.
        manifest = manifest | {"spec": service.spec | {"trafficDistribution": "PreferSameZone"}}
    return pod_endpoints(service, manifest, pod, pod_addresses(pod))
