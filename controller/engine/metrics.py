"""Prometheus metrics. No label takes its values from objects, so their number is bounded."""

from prometheus_client import Counter, Gauge, Histogram

_BY_CONTROLLER = ["controller"]

WRITES = Counter("slicekit_writes", "Children written.", ["controller", "verb"])
ERRORS = Counter(
    "slicekit_errors",
    "Failures, by cause: write, conflict, source, item or internal.",
    ["controller", "cause"],
)
LAG = Histogram(
    "slicekit_lag_seconds",
    "For each write, from seeing its oldest change to having it stored.",
    _BY_CONTROLLER,
    buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300),
)
WATCH_RESTARTS = Counter(
    "slicekit_watch_restarts", "Lists and watches that failed or expired.", ["controller", "kind"]
)
AWAITED = Gauge("slicekit_kind_awaited", "1 while a kind is not served.", ["controller", "kind"])
NAMESPACE_DENIED = Gauge(
    "slicekit_namespace_denied",
    "1 while the server refuses a watch in a namespace that --namespace names.",
    ["controller", "namespace"],
)
ITEMS = Gauge("slicekit_items", "Items that children hold.", _BY_CONTROLLER)
SLICES = Gauge("slicekit_slices", "Children.", _BY_CONTROLLER)
QUEUE_DEPTH = Gauge("slicekit_queue_depth", "Owners waiting for their turn.", _BY_CONTROLLER)
TROUBLED = Gauge("slicekit_owners_not_ready", "Troubled or paused owners.", _BY_CONTROLLER)
KEPT = Gauge("slicekit_removals_waiting", "Items whose removal waits.", _BY_CONTROLLER)
ORPHANS = Gauge("slicekit_orphans", "Children whose named owner does not exist.", _BY_CONTROLLER)
OLDEST_CHANGE = Gauge(
    "slicekit_oldest_change_seconds", "The age of the oldest unwritten change.", _BY_CONTROLLER
)
CACHE_STALE = Gauge(
    "slicekit_cache_stale_seconds", "For how long the stalest cache has failed.", _BY_CONTROLLER
)
REPAIRS = Counter(
    "slicekit_resync_repairs", "Mistakes in incremental state that a resync found.", _BY_CONTROLLER
)
LEADER = Gauge("slicekit_leader", "1 while this process may write.")
LEASE_ERRORS = Counter("slicekit_lease_errors", "Requests for a Lease that failed.")


class ControllerMetrics:
    """One controller's counters. They start at 0, or `rate()` could not see their first step."""

    def __init__(self, controller: str) -> None:
        causes = ("write", "conflict", "source", "item", "internal")
        self._writes = {
            verb: WRITES.labels(controller, verb) for verb in ("create", "update", "delete")
        }
        self._errors = {cause: ERRORS.labels(controller, cause) for cause in causes}
        self._lag = LAG.labels(controller)
        self._repairs = REPAIRS.labels(controller)

    def count_write(self, verb: str, lag: float) -> None:
        self._writes[verb].inc()
        self._lag.observe(lag)

    def count_error(self, cause: str) -> None:
        self._errors[cause].inc()

    def count_repair(self) -> None:
        self._repairs.inc()
