"""What stands in the way of one set of children after requests have failed."""

import math
from collections.abc import Iterator

from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.planning.writes import Target
from slicekit.controller.problems import Hold, Scope
from slicekit.controller.writing.refusals import RETRY_SECONDS
from slicekit.controller.writing.rivalry import Rivalry

_CONFLICTS_WITHOUT_PAUSE = 3
_FAILURES_BEFORE_BLOCKING = 3
_LONGEST_PAUSE = 1
_SECONDS_PER_BLOCK = 2
_OBSOLETE_AFTER = 30


def is_refusal(error: ApiError) -> bool:
    """Whether the server objects to what a write holds. A webhook may choose any status."""
    if "denied the request" in error.message and error.status != 429:
        return True
    if error.status == 403:
        return not error.lacks_right and "NamespaceTerminating" not in error.causes
    return error.status in (400, 413, 422)


class Obstacles:
    """A *pause* stops all the set's requests. A *block* stops one write, and others go on.

    Either stays on record after its time, until the retry has succeeded or proved needless. So the
    owner does not look Ready between two failures.
    """

    def __init__(self) -> None:
        self._pause: Hold | None = None
        self._backoff = Backoff()
        self._blocks: dict[Target, Hold] = {}
        self._block_backoff = Backoff()
        self._verdicts: dict[Target, tuple[str, float]] = {}
        self._rivalry = Rivalry()
        self._contest: Hold | None = None

    def holds(self) -> Iterator[Hold]:
        yield from filter(None, (self._pause, self._contest, *self._blocks.values()))

    def is_paused(self, now: float) -> bool:
        return self._pause is not None and now < self._pause.until

    def is_repair_paused(self, now: float) -> bool:
        """A fight slows only repairs."""
        return self._contest is not None and now < self._contest.until

    def has_recent_repairs(self, now: float) -> bool:
        return self._rivalry.has_recent_repairs(now)

    def blocked(self, now: float) -> Iterator[Target]:
        return (target for target, hold in self._blocks.items() if now < hold.until)

    def wake_at(self, now: float) -> float:
        times = [hold.until for hold in self.holds()]
        if self._contest:
            times.append(self._rivalry.over_at)
        return min((time for time in times if time > now), default=math.inf)

    def is_known_refusal(self, target: Target, message: str, now: float) -> bool:
        """Whether a search has lately shown that these words are about the write as a whole."""
        words, since = self._verdicts.get(target, ("", -math.inf))
        return words == message and now < since + RETRY_SECONDS

    def record_verdict(self, target: Target, message: str, now: float) -> None:
        self._verdicts[target] = message, now

    def block(
        self,
        target: Target,
        reason: str,
        message: str,
        now: float,
        *,
        scope: Scope = Scope.WRITE,
        is_fault: bool = True,
    ) -> None:
        # However many writes are blocked, their retries add up to a low rate.
        delay = max(self._block_backoff.next(), _SECONDS_PER_BLOCK * (len(self._blocks) - 1))
        self._blocks[target] = Hold(reason, message, scope, now + delay, is_fault)

    def record_failure(self, error: ApiError, target: Target | None, now: float) -> bool:
        """For any failure but a refusal. True if it was an ordinary race with another writer."""
        delay = self._backoff.next(error.retry_after)
        if error.status in (404, 409) and self._backoff.failures <= _CONFLICTS_WITHOUT_PAUSE:
            return True
        if error.status == 429:
            self._extend_pause(Hold("Throttled", str(error), Scope.OWNER, now + delay))
            return False
        # A slice that keeps failing, as behind a webhook that hangs on it, must not stop the rest.
        if target and self._backoff.failures >= _FAILURES_BEFORE_BLOCKING:
            self._blocks[target] = Hold("WriteFailed", str(error), Scope.WRITE, now + delay, True)
            delay = min(delay, _LONGEST_PAUSE)
        self._extend_pause(Hold("WriteFailed", str(error), Scope.OWNER, now + delay, True))
        return False

    def record_success(self, target: Target, now: float) -> None:
        if self.is_paused(now):  # This write began before the one that failed.
            return
        self._pause = None
        if target in self._blocks:  # The cause may be gone for the other blocked writes too.
            self.lift_blocks()
        if not self._blocks:
            self._backoff.reset()

    def record_name_conflict(self) -> None:
        """The last failure only showed that a name is taken, so it is no reason to back off."""
        self._backoff.failures = max(self._backoff.failures - 1, 0)

    def lift_blocks(self) -> None:
        self._blocks.clear()
        self._verdicts.clear()
        self._block_backoff.reset()

    def record_interference(self, hold: Hold, now: float) -> None:
        """Someone else's change needs a repair. `hold` says what to report if that goes on."""
        if pause := self._rivalry.pause_before_repair(now):
            self._contest = Hold(hold.reason, hold.message, hold.scope, now + pause, hold.is_fault)

    def drop_obsolete(self, now: float, *, has_write: bool) -> None:
        """Forgets the failures of writes that are no longer needed."""
        limit = now - _OBSOLETE_AFTER if has_write else now
        for target in [target for target, hold in self._blocks.items() if hold.until <= limit]:
            del self._blocks[target]
            self._verdicts.pop(target, None)
        if not has_write and not self._blocks:
            self._pause = None
            self._backoff.reset()
            self._block_backoff.reset()
        if self._rivalry.is_over(now):
            self._contest = None

    def _extend_pause(self, pause: Hold) -> None:
        """Creates that overlap can fail one after another."""
        if not self._pause or pause.until > self._pause.until:
            self._pause = pause
