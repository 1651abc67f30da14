"""The state machine of an informer: what it does next, and what its copy is worth. No I/O.

    DISCOVER --served--> LIST --complete--> WATCH --ends on time--> WATCH
       ^                  ^                 |   ^
       |                  +--expired, or----+   |
      404, from           |  another history    |
      any step            |                 breaks, or must catch up
                          |                 v   |
                          +--went back------ PROBE

A watch that breaks may hide a restore of etcd, after which the same versions name other changes.
So the next watch starts just before the last event that we saw. If the server sends that event
again, it still has our history. If it cannot be asked, the collection is listed a little later.
"""

import math
import random
from enum import Enum, auto
from typing import NamedTuple

from slicekit.controller.kube.backoff import Backoff

WATCH_SECONDS = (180, 300)
HEARTBEAT_SECONDS = (24, 28)
"""How long a watch lasts whose punctual end has to show that connections are alive."""
SILENCE_SECONDS = 12
"""How long an answer, or the end of a watch, may be overdue."""
VERIFY_AFTER_SECONDS = (20, 40)
"""From a break to the list that rules out a restore. One list serves all breaks until then."""
QUICK_LIST = 10_000
"""Up to this many objects, listing is a faster way to catch up than waiting for a bookmark."""
_QUIET_SECONDS = 10  # A version that has stood still for so long is not worth waiting for.
_BOOKMARK_SECONDS = 3  # The shortest watch that gets a bookmark.
_PAGE_SIZE = 500


class Step(Enum):
    DISCOVER = auto()
    """Ask whether the kind is served."""
    LIST = auto()
    PROBE = auto()
    """Read the server's current version."""
    WATCH = auto()


class Event(NamedTuple):
    type: str
    version: int
    line: bytes = b""
    """As it was sent. In another history the same object can change at the same version."""


class Failure(NamedTuple):
    message: str
    status: int
    """Of the reply, or 0 if there was none."""
    since: float


class Progress:
    """Only its methods change its fields. Times are on the monotonic clock."""

    def __init__(self, first: Step, now: float) -> None:
        self.step = first
        self.version = 0
        """The copy has every change up to this version."""
        self.has_listed = False
        self.is_behind = False
        """True from `catch_up` until the copy is as new as that moment."""
        self.missing_since: float | None = None
        self.failure: Failure | None = None
        self.page_size = _PAGE_SIZE
        self._size = 0
        self._heard_at = now
        self._watch_ends_at = -math.inf  # Until then, a watch may rightly send nothing.
        self._advanced_at = -math.inf
        self._backoff = Backoff(longest=5)
        self._last_status = 0  # Of the last failed request.
        self._target: int | None = None  # The version that ends `is_behind`.
        self._began_after_catch_up = False  # Of the step in progress.
        self._catch_up_by = math.inf
        self._verify_at = math.inf
        self._last_event: Event | None = None
        self._awaits_replay = False

    def begin(self, now: float) -> Step:
        """Starts the next step."""
        if self.step is not Step.DISCOVER and now >= min(self._verify_at, self._catch_up_by):
            self.step = Step.LIST
        if self.step is Step.LIST:
            self._verify_at = self._catch_up_by = math.inf
        self._began_after_catch_up = True
        self._watch_ends_at = min(self._watch_ends_at, now)
        return self.step

    def catch_up(self) -> bool:
        """Returns whether to abandon the step in progress. A long list is worth finishing."""
        self.is_behind, self._target, self._began_after_catch_up = True, None, False
        self._catch_up_by = math.inf
        return self.step is not Step.LIST or self.failure is not None

    def abandoned(self, now: float) -> None:
        """The step was cut short. A watch may have been dead already, so that is a break."""
        self._watch_ends_at = min(self._watch_ends_at, now)
        if self.step in (Step.WATCH, Step.PROBE):
            self._distrust(now)
            self._awaits_replay = self._last_event is not None
            is_list_faster = self._size <= QUICK_LIST or now - self._advanced_at > _QUIET_SECONDS
            self.step = Step.LIST if self.is_behind and is_list_faster else Step.PROBE

    def skipped(self, now: float) -> None:
        """A line could not be read, so only a list can tell what it changed."""
        self._last_event, self._awaits_replay = None, False
        self._distrust(now)

    def has_open_watch(self, now: float) -> bool:
        return now < self._watch_ends_at

    def is_list_due(self, now: float) -> bool:
        return now >= self._verify_at

    def list_again(self) -> None:
        """A list that is in progress does not count."""
        self._verify_at, self._last_event, self._awaits_replay = -math.inf, None, False

    def heard(self, now: float) -> None:
        self._heard_at = now

    def check_silence(self, now: float) -> bool:
        """Makes an overdue answer a failure. Returns whether it has just become one."""
        since = max(self._heard_at, self._watch_ends_at)
        if self.failure or now - since <= SILENCE_SECONDS:
            return False
        self.failure = Failure(f"no answer for {SILENCE_SECONDS} s", 0, since)
        return True

    def server_failed(self, failure: Failure) -> None:
        """The server cannot read its storage, so a watch that works proves nothing."""
        self.failure = self.failure or failure

    def served(self, now: float) -> None:
        self.step, self._heard_at = Step.LIST, now

    def not_served(self, now: float) -> float:
        """Returns how long to wait."""
        self.step, self.failure, self._heard_at = Step.DISCOVER, None, now
        self._watch_ends_at = -math.inf
        if self.missing_since is None:
            self.missing_since = now
        self.is_behind &= not self._began_after_catch_up
        return min(self._backoff.next(), 2)

    def listed(self, version: int, size: int, now: float) -> None:
        self.version, self._size, self.page_size = version, size, _PAGE_SIZE
        self.has_listed, self.missing_since, self.failure, self._heard_at = True, None, None, now
        self._last_event, self._awaits_replay = None, False
        self.is_behind &= not self._began_after_catch_up
        if not self.is_behind:
            self.step = Step.WATCH
        elif size > QUICK_LIST:
            self.step = Step.PROBE

    def probed(self, version: int, now: float) -> None:
        self._heard_at = now
        # A watch from a version that lies in the server's future would stay silent.
        self.step = Step.LIST if version < self.version else Step.WATCH
        if self.step is Step.WATCH and self.is_behind and self._target is None:
            # The watch of a quiet kind may never reach it, and looks like one that lags.
            self._target, self._catch_up_by = version, now + _BOOKMARK_SECONDS - 1
            self._check_target()

    def watch_request(self, now: float, *, is_heartbeat: bool) -> tuple[int, int, float]:
        """Starts a watch: from which version, for how many seconds, and its longest silence."""
        start = self.version
        if self._awaits_replay and self._last_event:
            start = self._last_event.version - 1
        if self.is_behind:
            seconds = _BOOKMARK_SECONDS
        elif self.failure or self._backoff.failures:
            seconds = 1  # A watch that ends soon shows soon that all is well.
        else:
            seconds = random.randint(*(HEARTBEAT_SECONDS if is_heartbeat else WATCH_SECONDS))
            seconds = math.ceil(min(seconds, max(self._verify_at - now, 1)))
        self._watch_ends_at = now + seconds
        # The margin lets `check_silence` notice first.
        return start, seconds, seconds + SILENCE_SECONDS + 2

    def is_news(self, event: Event) -> bool:
        """Whether to apply an event. If it shows another history, the step becomes LIST."""
        if event.type == "BOOKMARK":
            return not self._awaits_replay and event.version > self.version
        if not self._awaits_replay:
            return True
        if event == self._last_event:
            # The history is proven only this far. Later bookmarks may have been of another one.
            self.version, self._awaits_replay, self._verify_at = event.version, False, math.inf
            self._check_target()
        else:
            self.step = Step.LIST
        return False

    def applied(self, event: Event, now: float) -> None:
        self.version, self._advanced_at = event.version, now
        if event.type != "BOOKMARK":
            # An event that follows an unexplained break says nothing of the history before it.
            self._last_event = event if self._verify_at == math.inf else None
            self._size += (event.type == "ADDED") - (event.type == "DELETED")
        self._check_target()

    def watch_works(self, now: float) -> None:
        """The watch has sent events, or has ended on time."""
        self.failure, self._heard_at = None, now
        self._backoff.reset()

    def failed(self, message: str, status: int, retry_after: float, now: float) -> float:
        """Returns how long to wait."""
        # One broken connection is routine, and is not worth a change to every owner's status.
        # So is what follows a change to a CRD: the watch ends, and both ways to resume it get 410.
        is_routine = self.has_listed and self._backoff.failures < (3 if status == 410 else 1)
        # A 404 is a failure only if it comes again after discovery has said that all is well.
        is_unexplained = status != 404 or self._last_status == 404
        self._last_status, self._watch_ends_at = status, min(self._watch_ends_at, now)
        if self.failure or (is_unexplained and not is_routine):
            self.failure = Failure(message, status, self.failure.since if self.failure else now)
        self.check_silence(now)
        if status == 404:
            self.step = Step.DISCOVER
        elif status == 429:
            pass  # The server is alive, and a list is the last thing that it needs.
        elif status == 403:
            # The refusal of a probe would name an object that means nothing to the operator.
            self._distrust(now)
            self.step = Step.LIST if self.step is Step.PROBE else self.step
        elif status != 410:
            self.abandoned(now)
        elif self.step is Step.LIST:
            self.page_size *= 8  # In the end there is one page, which no compaction can outrun.
        elif self._awaits_replay:
            self._last_event, self._awaits_replay = None, False
        else:
            self.step = Step.LIST
        return self._backoff.next(retry_after)

    def _distrust(self, now: float) -> None:
        self._verify_at = min(self._verify_at, now + random.uniform(*VERIFY_AFTER_SECONDS))

    def _check_target(self) -> None:
        if self._target is not None and self.version >= self._target and not self._awaits_replay:
            self.is_behind, self._target, self._catch_up_by = False, None, math.inf
