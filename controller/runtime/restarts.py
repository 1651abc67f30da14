"""Counting, for each controller, the restarts of the watches that it uses."""

from collections.abc import Callable

import attrs

from slicekit.controller.cache.views import ChangeListener, Sink, Subscription, View
from slicekit.controller.cache.watches import Watches
from slicekit.controller.engine import metrics
from slicekit.controller.kinds import Kind


@attrs.frozen
class CountedWatches:
    """Implements `Caches`."""

    watches: Watches
    controller: str

    def view(
        self,
        kind: Kind,
        on_change: ChangeListener,
        on_lag: Callable[[], None],
        *,
        cluster: str = "",
    ) -> View:
        return self.watches.view(
            kind, on_change, on_lag, cluster=cluster, on_restart=self._count(kind)
        )

    def feed(
        self, kind: Kind, selector: str, sink: Sink, on_lag: Callable[[], None]
    ) -> Subscription:
        return self.watches.feed(kind, selector, sink, on_lag, on_restart=self._count(kind))

    def _count(self, kind: Kind) -> Callable[[], None]:
        return metrics.WATCH_RESTARTS.labels(self.controller, kind.resource).inc
