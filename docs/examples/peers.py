"""A cluster-scoped owner with a custom child kind: the Nodes of a mesh, in PeerSlices by zone.

Apply peerslices.yaml too. The controller waits until that CRD is there.
"""

from collections.abc import Iterator

from slicekit.controller import (
    NODE,
    Controller,
    Item,
    Kind,
    Members,
    Object,
    Owner,
    Selector,
    Shape,
    custom_resource,
)


@custom_resource("example.com/v1", namespaced=False)
class Mesh:
    """Nodes that peer with each other."""

    nodes: Selector


def peers(mesh: Owner[Mesh], node: Object) -> Iterator[Item]:
    metadata = node["metadata"]
    zone = metadata.get("labels", {}).get("topology.kubernetes.io/zone", "unknown")
    for each in node.get("status", {}).get("addresses", ()):
        if each["type"] == "InternalIP":
            peer = {"address": each["address"], "node": metadata["name"]}
            yield Item(peer, group={"spec.zone": zone})


controller = Controller(
    "mesh.example.com",
    owner=Mesh,
    children=Shape(
        Kind("example.com/v1", "PeerSlice", namespaced=False),
        "spec.peers",
        key="address",
        header=["spec.zone"],
        max_items=50,
    ),
    source=Members(NODE.only("status.addresses"), select=lambda mesh: mesh.spec.nodes, items=peers),
)
