"""The Warning headers in which a server tells of deprecations, odd values and policies."""

import logging
import re
from collections.abc import Iterable

from slicekit.labels.text import printable

log = logging.getLogger("slicekit")

# A proxy may join several headers into one, with commas.
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')
_MAX_SHOWN = 600


def warnings_in(headers: Iterable[str]) -> list[str]:
    """The text of each warning. Kubernetes uses only the code 299; others come from caches."""
    return [re.sub(r"\\(.)", r"\1", text) for each in headers for text in _WARNING.findall(each)]


class WarningLog:
    """Logs each warning once, for as long as it is among the `size` that were seen last."""

    def __init__(self, size: int = 1000) -> None:
        self._size = size
        self._seen: dict[int, None] = {}

    def add(self, warning: str) -> None:
        key = hash(warning)
        if key in self._seen:
            del self._seen[key]
        else:
            log.warning("the API server warns: %s", printable(warning[:_MAX_SHOWN]))
        self._seen[key] = None
        if len(self._seen) > self._size:
            del self._seen[next(iter(self._seen))]
