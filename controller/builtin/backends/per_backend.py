"""The metrics of `--backend-metrics`, which name single backends."""

from collections.abc import Callable, Iterable, Iterator
from heapq import nsmallest
from typing import NamedTuple

import attrs
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from slicekit.controller.builtin.backends.spec import BackendStatus, Role


class Reported(NamedTuple):
    namespace: str
    name: str
    """As Kind/name."""
    service: str
    status: BackendStatus


@attrs.frozen(eq=False)
class PerBackend(Collector):
    """Three series each for at most `limit` backends. Those in trouble come first."""

    backends: Callable[[], Iterable[Reported]]
    limit: int

    def collect(self) -> Iterator[GaugeMetricFamily]:
        # Scrapers set `namespace` and `service` themselves, so no label has those names.
        addresses = GaugeMetricFamily(
            "slicekit_per_backend_addresses",
            "One backend's addresses: all, those that are healthy, and those that take traffic.",
            labels=["kind", "backend", "target", "state"],
        )
        backends = list(self.backends())
        for namespace, name, service, status in nsmallest(self.limit, backends, key=_order):
            kind, _, name = name.partition("/")
            labels = kind, f"{namespace}/{name}", f"{namespace}/{service}"
            addresses.add_metric([*labels, "all"], status.total_addresses)
            addresses.add_metric([*labels, "healthy"], status.healthy_addresses)
            addresses.add_metric([*labels, "ready"], status.ready_addresses)
        yield addresses
        omitted = max(len(backends) - self.limit, 0)
        yield GaugeMetricFamily("slicekit_per_backend_omitted", "Backends past the limit.", omitted)


def _order(backend: Reported) -> tuple[bool, bool, str, str]:
    status = backend.status
    is_up = status.role in (Role.ACTIVE, Role.STANDBY)
    is_whole = status.healthy_addresses == status.total_addresses
    return is_up, is_whole, backend.namespace, backend.name
