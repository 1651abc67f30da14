"""Multi-Cluster Services: what other clusters export, as ServiceImports and their slices."""

from collections.abc import Iterator
from functools import partial

import slicekit.controller as sk

API, SLICE = "multicluster.x-k8s.io/v1alpha1", sk.Kind("discovery.k8s.io/v1", "EndpointSlice")
SERVICE = sk.SERVICE.only("spec.ports.name", "spec.ports.port", "spec.ports.protocol")


@sk.custom_resource("example.com/v1")
class ClusterSet:
    clusters: tuple[str, ...]


def items(cluster: str, owner: sk.Owner[ClusterSet], export: sk.Object) -> Iterator[sk.Item]:
    name = export["metadata"]["name"]
    if service := owner.get(SERVICE, name, cluster=cluster):
        spec = {"type": "Headless", "ports": service.get("spec", {}).get("ports", [])}
        yield imports.item(name, {"spec": spec, "status": {"clusters": [{"cluster": cluster}]}})
        own = sk.Selector.from_labels({"kubernetes.io/service-name": name})
        yield from slices.items(name, cluster, owner.list(SLICE, selector=own, cluster=cluster))


def select(owner: sk.Owner[ClusterSet]) -> list[sk.Selection]:
    names = owner.spec.clusters
    return [sk.Selection(sk.Selector(), cluster=each, items=partial(items, each)) for each in names]


def merge(imports: list[sk.Object]) -> sk.Object:
    names = {each["cluster"] for one in imports for each in one["status"]["clusters"]}
    return imports[0] | {"status": {"clusters": [{"cluster": name} for name in sorted(names)]}}


imports = sk.Objects(sk.Kind(API, "ServiceImport"), merge=merge, delete_after=300)
slices, source = sk.ImportedSlices(), sk.Members(sk.Kind(API, "ServiceExport"), select=select)
children, reads = [slices, imports], [SERVICE, SLICE]
controller = sk.Controller(
    "multicluster.example.com", owner=ClusterSet, children=children, source=source, reads=reads
)
