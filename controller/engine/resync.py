"""The slow check of every owner's incremental state against the caches.

About every ten minutes, in a random order and in short steps, each owner's `when`, `template`,
`select` and `items` are called again, and the planner's records are checked against the cached
children. The first three are left out for an owner that has something in `owner.state`, since they
could change it. A difference is corrected, logged and counted. When all is right, it makes no
request.
"""

import logging
import random
from collections.abc import Callable, Iterator

from slicekit.controller.engine.context import Context
from slicekit.controller.engine.events import log_fields

log = logging.getLogger("slicekit")

_BETWEEN_STEPS = 0.002


class Resync:
    """Takes the owners in a random order, spread over a period, and each in short steps."""

    def __init__(
        self,
        context: Context,
        all_keys: Callable[[], set[str]],
        check: Callable[[str], Iterator[str | None]],
    ) -> None:
        self.wake_at = 0.0
        self._context = context
        self._all_keys = all_keys
        self._check = check
        self._keys: list[str] = []
        self._spacing = 0.0
        self._current: tuple[str, Iterator[str | None]] | None = None

    def advance(self, now: float) -> bool:
        """Takes a step if one is due, and says whether it did."""
        if now < self.wake_at:
            return False
        if self._current:
            self._step(*self._current)
        elif self._keys:
            key = self._keys.pop()
            self._current = key, self._check(key)
        elif self.wake_at:
            self._keys = sorted(self._all_keys())
            random.shuffle(self._keys)
            self._spacing = self._context.settings.resync_seconds / (len(self._keys) + 1)
        else:  # Everything has only just been worked out.
            self._spacing = self._context.settings.resync_seconds / 2
        pause = _BETWEEN_STEPS if self._current else self._spacing * random.uniform(0.75, 1.25)
        self.wake_at = now + pause
        return True

    def _step(self, key: str, steps: Iterator[str | None]) -> None:
        try:
            mistake = next(steps)
        except StopIteration:
            self._current = None
            return
        if mistake:
            self._context.metrics.count_repair()
            fields = log_fields(self._context.controller.name, key, "ResyncRepair")
            log.warning("a resync has corrected %s: %s", key, mistake, extra=fields)
