"""What a Service's spec means for its slices, whatever is behind it."""

from slicekit.controller import Object

HEADLESS_LABEL = "service.kubernetes.io/headless"


def headless_label(spec: Object) -> dict[str, str]:
    return {HEADLESS_LABEL: ""} if spec.get("clusterIP") == "None" else {}


def slice_port(service_port: Object, number: int) -> Object:
    """A Service's port, with the number that its target has come to."""
    return {
        "name": service_port.get("name", ""),
        "port": number,
        "protocol": service_port["protocol"],
        "appProtocol": service_port.get("appProtocol"),
    }


def hints_for(distribution: str | None, zone: str | None, node_name: str | None) -> Object:
    """The hints that a Service's `trafficDistribution` gives a ready endpoint."""
    hints = {}
    if zone and distribution in ("PreferClose", "PreferSameZone", "PreferSameNode"):
        hints["forZones"] = [{"name": zone}]
    if node_name and distribution == "PreferSameNode":
        hints["forNodes"] = [{"name": node_name}]
    return hints


def has_local_policy(spec: Object) -> bool:
    """If so, a Node with no ready endpoint of its own uses its terminating ones."""
    return "Local" in (spec.get("internalTrafficPolicy"), spec.get("externalTrafficPolicy"))
