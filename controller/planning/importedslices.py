"""EndpointSlices of the Multi-Cluster Services API, which belong to a ServiceImport."""

from collections.abc import Iterable, Iterator

from slicekit.controller.kinds import Object, Path
from slicekit.controller.planning.endpointslices import EndpointCodec, EndpointSlices
from slicekit.controller.planning.items import Item

_SOURCE_CLUSTER = ("metadata", "labels", "multicluster.kubernetes.io/source-cluster")
# The others name a Pod, a Node or hints, which mean nothing in this cluster.
_PORTABLE = ("addresses", "conditions", "hostname", "zone")


class ImportedSlices(EndpointSlices):
    """Children that hold the endpoints of other clusters, each slice those of one."""

    _labels = (_SOURCE_CLUSTER,)

    def items(self, service: str, cluster: str, slices: Iterable[Object]) -> Iterator[Item]:
        """The endpoints of that cluster's EndpointSlices, for the ServiceImport `service`."""
        for each in slices:
            group: dict[str | Path, object] = {
                "addressType": each["addressType"],
                "ports": each.get("ports") or [],
                _SOURCE_CLUSTER: cluster,
            }
            for endpoint in each.get("endpoints") or ():
                value = {field: endpoint[field] for field in _PORTABLE if field in endpoint}
                yield Item(value, group=group, name=service, shape=self)


class ImportedCodec(EndpointCodec):
    # With the usual label, kube-proxy would add these endpoints to the local Service.
    name_label = "multicluster.kubernetes.io/service-name"
    parent_kind = None
