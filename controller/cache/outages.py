"""Logging the failures of one cluster's watches: a line when a cause begins, and one at its end."""

import logging

from slicekit.controller.kinds import Kind
from slicekit.controller.kube.progress import Failure

log = logging.getLogger("slicekit")


class Outages:
    def __init__(self, cluster: str) -> None:
        self._prefix = f"cluster {cluster}: " if cluster else ""
        self._affected: dict[str, set[object]] = {}  # The watches, by what they cannot read.
        self._causes: dict[object, set[str]] = {}

    def failing(self, watch: object, kind: Kind, failure: Failure) -> None:
        is_about_kind = failure.status in (400, 403, 404, 410)
        cause = kind.resource if is_about_kind else "the API server"
        if cause not in self._affected:
            extra = {"reason": "WatchFailed"}
            log.warning("%s%s; retrying", self._prefix, failure.message, extra=extra)
        self._affected.setdefault(cause, set()).add(watch)
        self._causes.setdefault(watch, set()).add(cause)

    def ended(self, watch: object, *, has_recovered: bool) -> None:
        for cause in self._causes.pop(watch, ()):
            self._affected[cause].remove(watch)
            if not self._affected[cause]:
                del self._affected[cause]
                if has_recovered:
                    log.info("%s%s can be read again", self._prefix, cause)
