"""One ExternalBackend's addresses: which drain, and which SRV records serve. No I/O or clock."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Mapping
from functools import cache
from typing import NamedTuple

from slicekit.controller.builtin.backends.endpoints import family_of_address
from slicekit.controller.builtin.backends.probes.health import HEALTHY, State

MAX_DRAINING = 1000


class Target(NamedTuple):
    """What tells one of the backend's endpoints from another."""

    address: str
    port: tuple[str, int] | None = None
    """The name and number of its one port, if an SRV record gives it other than the backend's."""

    @property
    def family(self) -> str:
        return family_of_address(self.address)


class Details(NamedTuple):
    zone: str | None = None
    hostname: str | None = None
    srv_name: str | None = None
    srv_priority: int = 0


class Drain(NamedTuple):
    details: Details
    is_serving: bool
    since: float | None = None
    """None in what a slice stores. Beginning again after a restart never cuts a drain short."""


class Roster:
    def __init__(self, active: Mapping[Target, Drain], draining: Mapping[Target, Drain]) -> None:
        """`active` has the drain that each published address would begin if it were removed."""
        self.draining = dict(draining)
        self._active = active

    def update(
        self,
        wanted: Container[Target],
        seconds: float,
        now: float,
        is_allowed: Callable[[str], bool],
    ) -> list[float]:
        """Begins and ends drains. Returns when those that are under way will end."""
        candidates = [
            (target, drain)
            for target, drain in (*self.draining.items(), *self._active.items())
            if target not in wanted
        ]
        self.draining, ends = {}, []
        for target, drain in candidates[-MAX_DRAINING:]:
            since = now if drain.since is None else drain.since
            if now < since + seconds and is_allowed(target.address):
                self.draining[target] = drain._replace(since=since)
                ends.append(since + seconds)
        self._active = {key: each for key, each in self._active.items() if key in wanted}
        return ends

    def record_published(
        self, active: Mapping[Target, Details], healthy_and_serving: Container[Target]
    ) -> None:
        """An address that only served by failing open does not go on serving as it drains."""
        shared_drain = cache(Drain)  # Most addresses have the same.
        self._active = {
            target: shared_drain(details, target in healthy_and_serving)
            for target, details in active.items()
        }


def rank_srv_targets(
    wanted: Mapping[Target, Details], states: Mapping[Target, State], serving: Collection[Target]
) -> tuple[dict[Target, State], bool]:
    """The states that the priorities of SRV records change, and whether a handover is under way.

    Among the records of one name, the lowest priority with a healthy address serves. Records may
    be in different slices, so those that are stored as `serving` go on until a successor is.
    """
    groups = defaultdict(list)
    for target, details in wanted.items():
        if details.srv_name is not None:
            groups[details.srv_name, target.family].append(target)
    changed, is_handing_over = {}, False
    for targets in groups.values():
        healthy = {each for each in targets if states[each] in HEALTHY}
        best = min(wanted[each].srv_priority for each in healthy or targets)
        chosen = [each for each in healthy if wanted[each].srv_priority == best]
        must_wait = bool(chosen) and not any(each in serving for each in chosen)
        for each in targets:
            if wanted[each].srv_priority == best:
                continue
            if must_wait and each in serving:
                changed[each], is_handing_over = State.PRESUMED, True
            else:
                changed[each] = State.RESERVE if each in healthy else State.DOWN
    return changed, is_handing_over
