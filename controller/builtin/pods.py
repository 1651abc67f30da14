"""A Pod as endpoints of a Service, the way Kubernetes publishes it."""

from collections.abc import Iterator, Sequence
from typing import Any

from slicekit.controller import NODE, Item, Object, Owner, endpoint
from slicekit.controller.builtin.service_spec import hints_for, slice_port

ZONE_LABEL = "topology.kubernetes.io/zone"

POD_FIELDS = (
    "spec.nodeName",
    "spec.hostname",
    "spec.subdomain",
    "spec.containers.ports",
    "spec.initContainers.ports",
    "spec.initContainers.restartPolicy",
    "status.phase",
    "status.podIPs",
    "status.conditions.type",
    "status.conditions.status",
    "status.conditions.lastTransitionTime",
)


def pod_addresses(pod: Object) -> list[str]:
    return [each["ip"] for each in pod.get("status", {}).get("podIPs") or ()]


def ready_since(pod: Object) -> str | None:
    """When the Pod last became ready or unready."""
    return _ready_condition(pod).get("lastTransitionTime")


def pod_endpoints(
    owner: Owner[Any], service: Object, pod: Object, addresses: Sequence[str], cluster: str = ""
) -> Iterator[Item]:
    """One endpoint for each of `addresses` in a family that the Service has.

    Those of a Pod in another `cluster` name neither it nor its Node, which do not exist here.
    """
    metadata, spec, wanted = pod["metadata"], pod["spec"], service["spec"]
    if not addresses or pod.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return
    node_name = spec.get("nodeName")
    node = owner.get(NODE, node_name, cluster=cluster) if node_name else None
    is_always_ready = wanted.get("publishNotReadyAddresses", False)
    target_ref = None
    if cluster:
        node_name = None
    elif node or is_always_ready:
        target_ref = {
            "kind": "Pod",
            "namespace": metadata["namespace"],
            "name": metadata["name"],
            "uid": metadata["uid"],
        }
    else:
        where = f"its Node {node_name} does not exist" if node_name else "it has no Node"
        owner.warn("NodeNotFound", f"Pod {metadata['name']} is left out, as {where}")
        return
    zone = node["metadata"].get("labels", {}).get(ZONE_LABEL) if node else None
    serving = _ready_condition(pod).get("status") == "True"
    terminating = "deletionTimestamp" in metadata
    ready = is_always_ready or (serving and not terminating)
    is_in_subdomain = spec.get("subdomain") == service["metadata"]["name"] and (
        metadata["namespace"] == service["metadata"]["namespace"]
    )
    ports = list(_ports(wanted, spec))
    labels = metadata.get("labels") or {}
    # The Pods of one revision of a workload go together in its next rollout.
    cohort = labels.get("pod-template-hash") or labels.get("controller-revision-hash")
    for address in addresses:
        item = endpoint(
            address,
            ports=ports,
            ready=ready,
            serving=serving,
            terminating=terminating,
            hostname=spec.get("hostname") if is_in_subdomain else None,
            node_name=node_name,
            zone=zone,
            target_ref=target_ref,
            hints=hints_for(wanted.get("trafficDistribution"), zone, node_name) if ready else None,
            cohort=cohort,
        )
        if item.group and item.group["addressType"] in wanted["ipFamilies"]:
            yield item


def _ready_condition(pod: Object) -> Object:
    conditions: Sequence[Object] = pod.get("status", {}).get("conditions") or ()
    for condition in conditions:
        if condition["type"] == "Ready":
            return condition
    return {}


def _ports(service_spec: Object, pod_spec: Object) -> Iterator[Object]:
    """A named target that the Pod lacks drops that port alone."""
    for port in service_spec.get("ports") or ():
        number = port["targetPort"]
        if isinstance(number, str):
            number = _named_port(pod_spec, number, port["protocol"])
        if number:
            yield slice_port(port, number)


def _named_port(pod_spec: Object, name: str, protocol: str) -> int | None:
    sidecars = [
        each for each in pod_spec.get("initContainers", ()) if each.get("restartPolicy") == "Always"
    ]
    for container in (*pod_spec["containers"], *sidecars):
        for port in container.get("ports") or ():
            if port.get("name") == name and port["protocol"] == protocol:
                return int(port["containerPort"])
    return None
