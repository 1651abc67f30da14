"""Probing one backend's addresses. Each result counts when it arrives."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import attrs

from slicekit.controller import Owner
from slicekit.controller.builtin.backends.endpoints import Candidate, Key, State
from slicekit.controller.builtin.backends.fairness import FairPool, Limit
from slicekit.controller.builtin.backends.journal import Journal
from slicekit.controller.builtin.backends.probes import checks
from slicekit.controller.builtin.backends.probes.dialogues import Result
from slicekit.controller.builtin.backends.probes.secrets import filled
from slicekit.controller.builtin.backends.probes.spec import Probe
from slicekit.controller.builtin.backends.routing import Health
from slicekit.controller.builtin.backends.wakeup import Wakeup

_GATHER_SECONDS = 0.02  # Results that arrive together share a write.

Earlier = Callable[[Key, Candidate], Health]
"""What was known about an address before this process began to probe."""


@asynccontextmanager
async def _sockets() -> AsyncIterator[FairPool]:
    """One pool for all the backends of a process."""
    yield FairPool(per_queue=32, first=Limit(128, 320), others=Limit(128, 192))


@attrs.define(eq=False)
class _Target:
    address: str
    port: int
    uid: str | None
    is_healthy: bool | None = None
    """None for a new address, whose first probe decides."""
    streak: int = 0
    """How many probes in a row have said the opposite."""
    last: Result | None = None
    silent_since: float | None = None
    """When the first probe began that it has not answered, if it was healthy until then."""
    is_busy: bool = False
    is_wanted: bool = True

    def record(self, result: Result, probe: Probe, began_at: float) -> None:
        has_passed = result.failure is None
        if not result.is_silence:
            self.silent_since = None
        elif self.is_healthy and self.silent_since is None:
            self.silent_since = began_at
        self.last = result
        self.streak = 0 if has_passed == self.is_healthy else self.streak + 1
        if has_passed:
            threshold = probe.success_threshold
        else:
            threshold = (
                1 if probe.leader_only and not result.is_silence else probe.failure_threshold
            )
        if self.is_healthy is None or self.streak >= threshold:
            self.is_healthy, self.streak = has_passed, 0


class Monitor:
    def __init__(self, on_change: Callable[[], None], journal: Journal) -> None:
        self._on_change = on_change
        self._journal = journal
        self._probe: Probe | None = None
        self._targets: dict[Key, _Target] = {}
        self._is_inheriting = True
        self._passed_at = -math.inf  # When any address last passed.
        self._is_all_due = True
        self._is_gathering = False
        self._has_no_port = False
        self._secret_problem: str | None = None
        self._wakeup = Wakeup()

    @property
    def is_starting(self) -> bool:
        """Whether some address is about to have its first result."""
        return not self._secret_problem and any(not t.last for t in self._targets.values())

    @property
    def warnings(self) -> list[tuple[str, str]]:
        found = [("SecretNotUsable", self._secret_problem)] if self._secret_problem else []
        no_port = "NoProbePort", "an address is not probed: set probe.port, as no port is TCP"
        return [*found, no_port] if self._has_no_port else found

    def health(self) -> dict[Key, Health]:
        def is_cut_off(target: _Target) -> bool:
            return target.silent_since is not None and target.silent_since >= self._passed_at

        # Addresses that fall silent together reach the threshold one by one, but count together.
        has_outage = any(not t.is_healthy and is_cut_off(t) for t in self._targets.values())
        has_outage &= not (self._probe and self._probe.leader_only)

        def of(target: _Target) -> Health:
            if target.silent_since is None and target.is_healthy:
                return Health.HEALTHY
            if target.is_healthy is None:
                return Health.UNPROBED
            if has_outage and is_cut_off(target):
                return Health.CUT_OFF
            if target.is_healthy:
                return Health.SUSPECT
            return Health.FAILING if target.last and not target.last.is_silence else Health.SILENT

        return {key: of(target) for key, target in self._targets.items()}

    def failure(self, key: Key) -> str | None:
        """Why its last probe failed, unless it is healthy all the same."""
        target = self._targets.get(key)
        return target.last.failure if target and target.last and not target.is_healthy else None

    def watch(
        self,
        probe: Probe | None,
        candidates: Mapping[Key, Candidate],
        earlier: Callable[[], Earlier],
        *,
        is_final: bool,
    ) -> None:
        """Probes these from now on. With `is_final`, any further address will be a new one."""
        self._is_all_due |= probe != self._probe
        self._is_inheriting |= self._probe is None
        self._probe, self._has_no_port = probe, False
        self._secret_problem = self._secret_problem if probe and probe.secret_name else None
        earlier_health = earlier() if probe and self._is_inheriting else None
        self._is_inheriting &= not is_final
        old, self._targets = self._targets, {}
        by_socket = {(each.address, each.port, each.uid): each for each in old.values()}
        for each in old.values():
            each.is_wanted = False
        for key, candidate in candidates.items() if probe else ():
            if candidate.state not in (State.READY, State.DRAINING):
                continue
            if not (port := (probe and probe.port) or _first_tcp_port(candidate)):
                self._has_no_port = True
                continue
            uid = candidate.uid
            target = old[key] if key in old and old[key].uid == uid else None
            target = target or by_socket.get((key[0], port, uid))
            if target is None:
                target = _Target(key[0], port, uid)
                health = earlier_health(key, candidate) if earlier_health else Health.UNPROBED
                target.is_healthy = None if health is Health.UNPROBED else health is Health.HEALTHY
                target.silent_since = time.monotonic() if health is Health.CUT_OFF else None
            self._targets[key] = target
            target.port, target.is_wanted = port, True
        self._wakeup.set()

    async def run(self, backend: Owner[Any]) -> None:
        pool = await backend.shared(_sockets)
        probe: Probe | None = None
        due_at = 0.0

        async def check(target: _Target) -> None:
            # An address that has gone while it waited may be someone else's by now.
            if target.is_wanted and (asked := probe):
                began_at = time.monotonic()
                self._record(
                    target, await checks.check(asked, target.address, target.port), began_at
                )
            target.is_busy = False

        for each in self._targets.values():
            each.is_busy = False
        # Silent addresses have a queue of their own, so that they delay no other's result.
        async with (
            pool.queue(backend.namespace, check) as answering,
            pool.queue(backend.namespace, check) as silent,
        ):
            while True:
                probe, now = self._usable_probe(backend), time.monotonic()
                is_all_due, self._is_all_due = self._is_all_due or now >= due_at, False
                due_at = now + backend.spec.probe.period if is_all_due else due_at
                idle = (each for each in self._targets.values() if probe and not each.is_busy)
                due = [each for each in idle if is_all_due or not each.last]
                for each in due:
                    each.is_busy = True
                silent.add(each for each in due if each.last and each.last.is_silence)
                answering.add(each for each in due if not (each.last and each.last.is_silence))
                del due
                await self._wakeup.wait(due_at)

    def _usable_probe(self, backend: Owner[Any]) -> Probe | None:
        """Without its Secret nothing is probed, and each address keeps its health."""
        probe: Probe = backend.spec.probe
        if not probe.secret_name:
            return probe
        found = backend.observe(partial(filled, backend), self._wakeup.set)
        problem = found if isinstance(found, str) else None
        if problem != self._secret_problem:
            self._secret_problem = problem
            self._on_change()
        return found if isinstance(found, Probe) else None

    def _announce(self) -> None:
        self._is_gathering = False
        self._on_change()

    def _record(self, target: _Target, result: Result, began_at: float) -> None:
        if not (self._probe and target.is_wanted):
            return
        was_healthy, last = target.is_healthy, target.last
        target.record(result, self._probe, began_at)
        if result.failure is None:
            self._passed_at = time.monotonic()
        if result == last and target.is_healthy == was_healthy:
            return
        if not self._is_gathering:
            self._is_gathering = True
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._announce)
        if was_healthy not in (None, target.is_healthy):
            reason = "Unhealthy" if result.failure else "Healthy"
            news = f"fails its probe: {result.failure}" if result.failure else "passes its probe"
            self._journal.add(target.address, reason, f"{target.address} {news}")


def _first_tcp_port(candidate: Candidate) -> int | None:
    ports = (candidate.item.group or {}).get("ports") if candidate.item else None
    return next((each["port"] for each in ports or () if each["protocol"] == "TCP"), None)
