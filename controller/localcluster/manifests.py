"""Manifests of Pods, Nodes, Services and custom resources, ready for `Admin.create`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from slicekit.controller.crd.resources import kind_of, spec_json
from slicekit.controller.kinds import Object


def node(
    name: str,
    *,
    zone: str | None = None,
    labels: Mapping[str, str] | None = None,
    cpu: str = "4",
    ready: bool = True,
) -> Object:
    zone_label = {"topology.kubernetes.io/zone": zone} if zone else {}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {**zone_label, **(labels or {})}},
        "status": {
            "capacity": {"cpu": cpu},
            "allocatable": {"cpu": cpu},
            "conditions": [_ready_condition(ready)],
        },
    }


def pod(
    name: str,
    namespace: str,
    *addresses: str,
    labels: Mapping[str, str] | None = None,
    node: str | None = None,
    ready: bool = True,
    ports: Mapping[str, int] | None = None,
    **spec: Any,
) -> Object:
    """A running Pod. `ports` maps the names of container ports to numbers."""
    named = [{"name": key, "containerPort": number} for key, number in (ports or {}).items()]
    container = {"name": "app", "image": "example.com/app:1", "ports": named}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": dict(labels or {})},
        "spec": {"nodeName": node, "containers": [container], **spec},
        **pod_status(*addresses, ready=ready),
    }


def pod_status(*addresses: str, ready: bool = True) -> Object:
    """A patch for a Pod's `status` subresource. Without addresses, the Pod keeps its own."""
    status: Object = {"phase": "Running", "conditions": [_ready_condition(ready)]}
    if addresses:
        status |= {"podIP": addresses[0], "podIPs": [{"ip": each} for each in addresses]}
    return {"status": status}


def service(
    name: str,
    namespace: str,
    *,
    selector: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: Any,
) -> Object:
    """A Service with the port `http`, 80 to 8080, unless `ports` says otherwise."""
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": dict(labels or {}),
            "annotations": dict(annotations or {}),
        },
        "spec": {
            "selector": dict(selector or {}),
            "ports": [{"name": "http", "port": 80, "targetPort": 8080}],
            **spec,
        },
    }


def resource(
    spec: object,
    name: str,
    namespace: str | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
) -> Object:
    """A custom resource, from an instance of its class."""
    kind = kind_of(type(spec))
    metadata = {"name": name, "labels": dict(labels or {}), "annotations": dict(annotations or {})}
    return {
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": metadata | ({"namespace": namespace} if namespace else {}),
        "spec": spec_json(spec),
    }


def _ready_condition(ready: bool) -> Object:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"type": "Ready", "status": str(ready), "lastTransitionTime": now}
