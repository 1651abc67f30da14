"""Nodes as the endpoints of a headless Service, through which Prometheus can find the kubelets."""

from collections.abc import Iterator

import slicekit.controller as sk

services = sk.Objects(sk.SERVICE)


@sk.custom_resource("example.com/v1")
class NodeService:
    """A Service of the same name, for one port of the selected Nodes."""

    nodes: sk.Selector
    port: int = 10250


def items(owner: sk.Owner[NodeService], node: sk.Object) -> Iterator[sk.Item]:
    name, status, port = node["metadata"]["name"], node.get("status", {}), owner.spec.port
    is_ready = {"type": "Ready", "status": "True"} in status.get("conditions", ())
    ips = [each["address"] for each in status.get("addresses", ()) if each["type"] == "InternalIP"]
    if ips:  # A dual-stack Node has two, and is to be scraped once.
        yield sk.endpoint(ips[0], ports={"metrics": port}, ready=is_ready, node_name=name)
    spec = {"clusterIP": "None", "ports": [{"name": "metrics", "port": port}]}
    yield services.item(owner.name, {"spec": spec})


# Heartbeats change other fields, so they do not call `items`.
NODE = sk.NODE.only("status.addresses", "status.conditions.type", "status.conditions.status")
controller = sk.Controller(
    "nodes.example.com",
    owner=NodeService,
    children=[sk.EndpointSlices(), services],
    source=sk.Members(NODE, select=lambda owner: owner.spec.nodes, items=items),
)
