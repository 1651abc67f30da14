"""Multi-Cluster Services: what other clusters export, as ServiceImports and their slices."""

from collections.abc import Iterator
from functools import partial

import slicekit.controller as sk

API, LABEL = "multicluster.x-k8s.io/v1alpha1", "multicluster.kubernetes.io/"
SLICE = sk.Kind("discovery.k8s.io/v1", "EndpointSlice")
NAME, CLUSTER = (("metadata", "labels", LABEL + key) for key in ("service-name", "source-cluster"))


@sk.custom_resource("example.com/v1")
class ClusterSet:
    clusters: tuple[str, ...]


def merge(imports: list[sk.Object]) -> sk.Object:
    names = {each["cluster"] for one in imports for each in one["status"]["clusters"]}
    return imports[0] | {"status": {"clusters": [{"cluster": name} for name in sorted(names)]}}


def items(cluster: str, owner: sk.Owner[ClusterSet], export: sk.Object) -> Iterator[sk.Item]:
    name = export["metadata"]["name"]
    if service := owner.get(sk.SERVICE, name, cluster=cluster):
        ports = [{"name": p.get("name", ""), "port": p["port"]} for p in service["spec"]["ports"]]
        spec, status = {"type": "Headless", "ports": ports}, {"clusters": [{"cluster": cluster}]}
        yield imports.item(name, {"spec": spec, "status": status})
        selector = sk.Selector.from_labels({"kubernetes.io/service-name": name})
        for each in owner.list(SLICE, selector=selector, cluster=cluster):
            group = {NAME: name, CLUSTER: cluster} | {key: each.get(key) for key in HEADER[:2]}
            for endpoint in each.get("endpoints") or ():
                value = {key: endpoint[key] for key in ("addresses", "conditions")}
                yield sk.Item(value, group=group, name=name)


def select(owner: sk.Owner[ClusterSet]) -> list[sk.Selection]:
    names = owner.spec.clusters
    return [sk.Selection(sk.Selector(), cluster=each, items=partial(items, each)) for each in names]


HEADER = "addressType", "ports", NAME, CLUSTER
imports = sk.Objects(sk.Kind(API, "ServiceImport"), merge=merge, delete_after=300)
slices = sk.Shape(
    SLICE, "endpoints", key="addresses", header=HEADER, immutable=HEADER[:1], wait_when_empty=True
)
source = sk.Members(sk.Kind(API, "ServiceExport").only(), select=select)
controller = sk.Controller(
    "multicluster.example.com",
    owner=ClusterSet,
    children=[slices, imports],
    source=source,
    reads=[sk.SERVICE, SLICE],
)
