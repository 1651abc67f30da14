"""When a request may be made again: a budget for each owner, and backoff for each of its sets.

Backoff is for the set, so that one name that fails holds back no other. The budget is for the
owner, so that its retries stay a trickle however many of its sets fail.

After ten failed retries in a row, an owner gets one a second.
"""

import math
from collections.abc import Callable, Iterator

import attrs

from slicekit.controller.kinds import Kind, split_key
from slicekit.controller.kube.backoff import Backoff
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.planning.writes import Target
from slicekit.controller.problems import Hold
from slicekit.controller.writing.refusals import RETRY_SECONDS
from slicekit.controller.writing.requests import Outcome, Request

_RETRY_INTERVAL = 1
_RETRY_BURST = 10
_OWNER_OUTDATED = "the owner has changed or gone, and the watch has not shown that yet"
_CONFLICTS_WITHOUT_PAUSE = 3
_FAILURES_BEFORE_BLOCKING = 3
_LONGEST_PAUSE = 1
_SECONDS_PER_BLOCK = 2
_OBSOLETE_AFTER = 30
_REPAIR_WINDOW = 30
_TOLERATED_REPAIRS = 10


def _hold(reason: str, error: ApiError, until: float, *, is_fault: bool = True) -> Hold:
    return Hold(reason, error.summary, until, is_fault, str(error))


def is_refusal(error: ApiError) -> bool:
    """Whether the server objects to what a write holds. A webhook may choose any status."""
    if "denied the request" in error.message and error.status != 429:
        return True
    if error.status == 403:
        return not error.lacks_right and "NamespaceTerminating" not in error.causes
    return error.status in (400, 413, 422)


class Retries:
    """What holds back an owner's requests, whichever set they are for.

    Besides the budget, that is a doubt whether the owner still exists. The watches of two kinds run
    apart, so a child can be collected before we see its owner go, and must not be made again.
    """

    __slots__ = (
        "_check_backoff",
        "_is_current",
        "_owner_key",
        "_owner_kind",
        "_paid_until",
        "hold",
        "is_in_doubt",
    )

    def __init__(
        self, owner_kind: Kind, owner_key: str, is_current: Callable[[bytes], bool]
    ) -> None:
        """`is_current` says whether an encoded owner is the one in the cache."""
        self.is_in_doubt = False
        self.hold: Hold | None = None
        """Why the last check of the owner has not ended the doubt."""
        self._owner_kind, self._owner_key = owner_kind, owner_key
        self._is_current = is_current
        self._check_backoff: Backoff | None = None
        self._paid_until = -math.inf

    @property
    def next_retry_at(self) -> float:
        return self._paid_until - (_RETRY_BURST - 1) * _RETRY_INTERVAL

    def record_retry(self, now: float) -> None:
        self._paid_until = max(self._paid_until, now) + _RETRY_INTERVAL

    def refund_retry(self) -> None:
        """Makes a retry that has succeeded free, so that recovery goes at full speed."""
        self._paid_until -= _RETRY_INTERVAL

    def start_check(self) -> Request:
        # A doubt that comes during the read may be about something later, and needs another.
        self.is_in_doubt = False
        return Request("GET", self._owner_kind.path(*split_key(self._owner_key)))

    def finish_check(self, outcome: Outcome, now: float) -> None:
        if not isinstance(outcome, ApiError) and self._is_current(outcome):
            self.hold = self._check_backoff = None
            return
        self._check_backoff = self._check_backoff or Backoff(longest=5)
        self.is_in_doubt = True
        if isinstance(outcome, ApiError) and outcome.status != 404:
            until = now + self._check_backoff.next(outcome.retry_after)
            self.hold = _hold("WriteFailed", outcome, until)
        else:
            self.hold = Hold("CacheBehind", _OWNER_OUTDATED, now + self._check_backoff.next())


class Obstacles:
    """One set's failures. A *pause* stops all its requests. A *block* stops only one write.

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

    @property
    def is_failing(self) -> bool:
        """Whether the last request failed otherwise than by a refusal, a race or a 429."""
        return self._pause is not None and self._pause.is_fault

    def is_paused(self, now: float) -> bool:
        return self._pause is not None and now < self._pause.until

    def is_repair_paused(self, now: float) -> bool:
        """A fight slows only repairs."""
        return self._contest is not None and now < self._contest.until

    def has_recent_repairs(self, now: float) -> bool:
        return self._rivalry.has_recent_repairs(now)

    def has_failed(self, target: Target) -> bool:
        return target in self._blocks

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
        is_fault: bool = True,
    ) -> None:
        # However many writes are blocked, their retries add up to a low rate.
        delay = max(self._block_backoff.next(), _SECONDS_PER_BLOCK * (len(self._blocks) - 1))
        self._blocks[target] = Hold(reason, message, now + delay, is_fault)

    def record_failure(self, error: ApiError, target: Target | None, now: float) -> bool:
        """For any failure but a refusal. True if it was an ordinary race with another writer."""
        delay = self._backoff.next(error.retry_after)
        if error.status in (404, 409) and self._backoff.failures <= _CONFLICTS_WITHOUT_PAUSE:
            return True
        if error.status == 429:
            self._extend_pause(_hold("Throttled", error, now + delay, is_fault=False))
            return False
        # A slice that keeps failing, as behind a webhook that hangs on it, must not stop the rest.
        if target and self._backoff.failures >= _FAILURES_BEFORE_BLOCKING:
            self._blocks[target] = _hold("WriteFailed", error, now + delay)
            delay = min(delay, _LONGEST_PAUSE)
        self._extend_pause(_hold("WriteFailed", error, now + delay))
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
            self._contest = attrs.evolve(hold, until=now + pause)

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


class Rivalry:
    """Notices that someone keeps undoing our writes, as a second install of one identity would."""

    def __init__(self) -> None:
        self._repairs: list[float] = []
        self._backoff = Backoff(first=2, longest=60)
        self.over_at = 0.0

    def is_over(self, now: float) -> bool:
        return now >= self.over_at

    def has_recent_repairs(self, now: float) -> bool:
        """Whether there is a fight, or there have been repairs that could add up to one."""
        return not self.is_over(now) or any(each > now - _REPAIR_WINDOW for each in self._repairs)

    def pause_before_repair(self, now: float) -> float:
        """Counts a repair. Once there is a fight, each waits longer than the last."""
        if self.is_over(now):
            self._backoff.reset()
            self._repairs = [*(each for each in self._repairs if each > now - _REPAIR_WINDOW), now]
            if len(self._repairs) <= _TOLERATED_REPAIRS:
                return 0
        pause = self._backoff.next()
        # A rival that backs off as we do can be silent for as long as our longest pause.
        self.over_at = now + pause + 2 * self._backoff.longest
        return pause
