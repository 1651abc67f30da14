"""The health of addresses, from the results of their probes. No I/O and no clock."""

import enum
from collections.abc import Collection, Hashable, Mapping
from typing import Generic, TypeVar

import attrs

from slicekit.controller.builtin.backends.probes.spec import Probe

Key = TypeVar("Key", bound=Hashable)


class State(enum.Enum):
    """What one endpoint is fit for."""

    UP = enum.auto()
    PRESUMED = enum.auto()
    """It was published as serving and has not passed a probe since. It may have failed open."""
    FAILING = enum.auto()
    """Only its probe speaks against it, so it may fail open."""
    DOWN = enum.auto()
    """It must not serve, even if nothing else can."""
    DRAINING = enum.auto()
    """Healthy and terminating."""
    RESERVE = enum.auto()
    """Healthy, but an SRV record of a lower priority is healthy too."""


HEALTHY = frozenset({State.UP, State.PRESUMED})


@attrs.define
class _History:
    is_healthy: bool | None = None
    """None for a new address, whose first probe decides."""
    streak: int = 0
    """How many probes in a row have said the opposite."""
    has_passed: bool = False
    failure: str | None = None
    """Of the last probe."""

    @property
    def state(self) -> State:
        if self.is_healthy:
            return State.UP if self.has_passed else State.PRESUMED
        return State.DOWN if self.is_healthy is None else State.FAILING


class Health(Generic[Key]):
    """Starts from what is published, so that a restart changes nothing."""

    def __init__(self, published: Mapping[Key, bool]) -> None:
        self._histories = {key: _History(is_serving) for key, is_serving in published.items()}

    def want(self, keys: Collection[Key]) -> None:
        """Forgets the others."""
        self._histories = {key: self._histories.get(key) or _History() for key in keys}

    def state(self, key: Key) -> State:
        return self._histories[key].state

    def failure(self, key: Key) -> str | None:
        """Why its last probe failed, unless it is known to be healthy all the same."""
        history = self._histories[key]
        return None if history.state is State.UP else history.failure

    @property
    def unprobed(self) -> list[Key]:
        return [k for k, each in self._histories.items() if not (each.has_passed or each.failure)]

    def record(self, failures: Mapping[Key, str | None], probe: Probe) -> list[Key]:
        """Takes in a round of probes, and returns the keys whose health it has turned."""
        turned = []
        for key, failure in failures.items():
            history, passed = self._histories.get(key), failure is None
            if history is None:  # It was removed during the round.
                continue
            history.failure, history.has_passed = failure, history.has_passed or passed
            history.streak = 0 if passed == history.is_healthy else history.streak + 1
            threshold = probe.success_threshold if passed else probe.failure_threshold
            if history.is_healthy is None or history.streak >= threshold:
                if history.is_healthy is not None or not passed:
                    turned.append(key)
                history.is_healthy, history.streak = passed, 0
        return turned

    def summary(self) -> list[tuple[State, str | None]]:
        """Equal for as long as `state` and `failure` give the same answers."""
        return [(self.state(key), self.failure(key)) for key in self._histories]
