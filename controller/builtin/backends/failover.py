"""Which of a Service's backends get its traffic. No I/O and no clock.

A client uses one IP family, so everything here is about one family. Each backend makes an `Offer`,
all of them `choose` alike from the same offers, and each one's `Failover` says what it publishes.

1. Traffic goes to the lowest priority that has a healthy address.
2. Nothing fails open while there is a healthy address, a draining one included. Then the lowest
   priority that may fail open does.
3. A backend stops serving only when the slices of those that take over are stored as serving.
4. While it is not known who should serve, as after a restart, what is published stays.
"""

import enum
import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import attrs

HANDOVER_SECONDS = 40
"""How long a backend waits for its successors' writes. The API server allows a write 34 s."""


@attrs.frozen(kw_only=True)
class Offer:
    priority: int
    has_healthy: bool = False
    is_presumed: bool = False
    """Its healthy addresses are only presumed to be: it may have been failing open."""
    has_draining: bool = False
    can_fail_open: bool = False
    is_delayed: bool = False
    """It has not been healthy for long enough to take traffic from another."""


class Choice(NamedTuple):
    priority: int | None
    """None if no backend gets traffic."""
    backends: tuple[str, ...] = ()
    is_failing_open: bool = False
    is_presumed: bool = False
    """None of the backends is known to be healthy. They may have been failing open."""


class Mode(enum.Enum):
    """What a backend publishes as serving."""

    SERVE = enum.auto()
    """Its healthy addresses, if it has any."""
    FAIL_OPEN = enum.auto()
    """Those too that only fail their probe."""
    HOLD = enum.auto()
    """Those that serve now, healthy or not, until another backend has taken over."""
    STAND_BY = enum.auto()
    """None."""


class Progress(enum.Enum):
    """How many of the addresses that take over are stored as serving."""

    NONE = enum.auto()
    SOME = enum.auto()
    ALL = enum.auto()


def choose(offers: Mapping[str, Offer]) -> Choice:
    healthy = {name: offer for name, offer in offers.items() if offer.has_healthy}
    if healthy:
        prompt = [offer for offer in healthy.values() if not offer.is_delayed]
        priority = min(offer.priority for offer in prompt or healthy.values())
        chosen = _at(priority, healthy)
        return Choice(priority, chosen, is_presumed=all(offers[n].is_presumed for n in chosen))
    willing = {name: offer for name, offer in offers.items() if offer.can_fail_open}
    if not willing or any(offer.has_draining for offer in offers.values()):
        return Choice(None)
    priority = min(offer.priority for offer in willing.values())
    return Choice(priority, _at(priority, willing), is_failing_open=True)


def is_final(choice: Choice, unheard: Collection[int]) -> bool:
    """Whether no offer from backends of the `unheard` priorities could overturn the choice."""
    if choice.priority is None or choice.is_failing_open:
        return not unheard
    return all(priority >= choice.priority for priority in unheard)


def _at(priority: int, offers: Mapping[str, Offer]) -> tuple[str, ...]:
    return tuple(sorted(name for name, offer in offers.items() if offer.priority == priority))


class Failover:
    """What one backend remembers between decisions."""

    def __init__(self, name: str, *, is_serving: bool, is_new: bool) -> None:
        self._name = name
        self._is_serving = is_serving
        # Slices do not say since when a backend is healthy, so a restart begins a delay again.
        self._may_skip_delay = is_serving or is_new
        self._was_ever_healthy = False  # For certain, since this process began to judge it.
        self._healthy_since: float | None = None
        self._delayed_until = -math.inf
        self._handover_ends = math.inf

    def deadline(self, now: float) -> float:
        """When to decide again, though nothing else has changed."""
        ends = (self._delayed_until, self._handover_ends)
        return min((each for each in ends if each > now), default=math.inf)

    def record(self, offer: Offer, failback_seconds: float, now: float) -> Offer:
        """Takes in the backend's own offer, and returns it with `is_delayed` set."""
        self._was_ever_healthy |= offer.has_healthy and not offer.is_presumed
        if not offer.has_healthy:
            self._healthy_since = None
        elif self._healthy_since is None:
            self._healthy_since = now
        if self._healthy_since is None or self._may_skip_delay:
            self._delayed_until = -math.inf
        else:
            self._delayed_until = self._healthy_since + failback_seconds
        return attrs.evolve(offer, is_delayed=now < self._delayed_until)

    def keep(self, offer: Offer) -> Mode:
        """The mode that moves no traffic, for a choice that is not final."""
        if not self._is_serving:
            return Mode.STAND_BY
        return Mode.SERVE if offer.has_healthy else Mode.HOLD

    def decide(
        self, offers: Mapping[str, Offer], progress: Callable[[Choice], Progress], now: float
    ) -> Mode:
        """`progress` is called only during a handover."""
        mine, choice = offers[self._name], choose(offers)
        self._may_skip_delay = is_chosen = self._name in choice.backends
        if is_chosen:
            self._is_serving, self._handover_ends = True, math.inf
            return Mode.FAIL_OPEN if choice.is_failing_open else Mode.SERVE
        if self._is_serving and choice.backends:
            is_failing = mine.can_fail_open and not (mine.has_healthy or self._was_ever_healthy)
            if is_failing and choice.is_presumed:
                return Mode.FAIL_OPEN  # All of them may have been, before a restart.
            self._handover_ends = min(self._handover_ends, now + HANDOVER_SECONDS)
            if not self._may_stop(mine, progress(choice), now):
                return self.keep(mine)
        self._is_serving, self._handover_ends = False, math.inf
        return Mode.SERVE if choice.priority in (None, mine.priority) else Mode.STAND_BY

    def _may_stop(self, mine: Offer, progress: Progress, now: float) -> bool:
        if now < self._handover_ends:
            return progress is Progress.ALL
        # The successors' writes are refused or paused. Healthy addresses never give way to none.
        return progress is not Progress.NONE or not mine.has_healthy
