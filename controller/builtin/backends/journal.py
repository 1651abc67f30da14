"""One backend's changes of state, as log lines and Events."""

import logging
import math
from datetime import UTC, datetime
from typing import Any

from slicekit.controller import Owner

log = logging.getLogger("slicekit")

_BURST = 50
_SECONDS_PER_EVENT = 10
_MOST_WAITING = 20


class Journal:
    """Past the rate limit, the newest Event of each topic waits, so the last word on it is true."""

    def __init__(self) -> None:
        self._new: list[tuple[str, str, str, bool]] = []
        self._waiting: dict[str, tuple[str, str]] = {}
        self._full_at = -math.inf  # When a whole burst will be allowed again.

    def add(self, topic: str, reason: str, message: str, *, is_event: bool = True) -> None:
        # Equal Events are recorded once, and a state may come back.
        now = datetime.now(UTC).time().isoformat("milliseconds")
        self._new.append((topic, reason, f"at {now} UTC, {message}", is_event))

    def flush(self, backend: Owner[Any], now: float) -> float:
        """Records what the limit allows. Returns when it allows more, if more is waiting."""
        new, self._new = self._new, []
        for topic, reason, message, is_event in new:
            self._waiting.pop(topic, None)
            if is_event and self._take_turn(now):
                backend.note(reason, message)  # That logs it too.
                continue
            kind, key = type(backend.spec).__name__, f"{backend.namespace}/{backend.name}"
            fields = {"namespace": backend.namespace, "owner": backend.name, "reason": reason}
            log.info("%s %s: %s: %s", kind, key, reason, message, extra=fields)
            if is_event:
                self._waiting[topic] = reason, message
        self._waiting = dict(list(self._waiting.items())[-_MOST_WAITING:])
        while self._waiting and self._take_turn(now):
            backend.note(*self._waiting.popitem()[1])
        return self._next_turn if self._waiting else math.inf

    @property
    def _next_turn(self) -> float:
        return self._full_at - (_BURST - 1) * _SECONDS_PER_EVENT

    def _take_turn(self, now: float) -> bool:
        if now < self._next_turn:
            return False
        self._full_at = max(self._full_at, now) + _SECONDS_PER_EVENT
        return True
