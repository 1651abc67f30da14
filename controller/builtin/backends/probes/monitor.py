"""Probing one backend's addresses in rounds."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic

from slicekit.controller import Object, Owner
from slicekit.controller.builtin.backends.alarm import Alarm
from slicekit.controller.builtin.backends.probes.health import Health, Key, State
from slicekit.controller.builtin.backends.probes.probing import Prober, Socket
from slicekit.controller.builtin.backends.probes.spec import Probe

_NOTES_PER_ROUND = 5


class Monitor(Generic[Key]):
    """`on_change` is called after a periodic round whose results are new."""

    def __init__(self, prober: Prober, on_change: Callable[[], None]) -> None:
        self._prober = prober
        self._on_change = on_change
        self._health: Health[Key] = Health({})
        self._probe: Probe | None = None
        self._sockets: dict[Key, Socket] = {}
        self._round_at = math.inf
        self._round_is_due = Alarm()
        self.has_probed = False
        """Whether its first round has ended. Until then it only knows what was published."""

    def watch(
        self,
        backend: Owner[Any],
        candidates: Iterable[tuple[Key, str, Sequence[Object]]],
        published: Callable[[], Mapping[Key, bool]],
    ) -> None:
        """The only way to be probed. Each candidate has a key, an address and its ports.

        `published` says which were serving, and is called when probing begins.
        """
        probe: Probe | None = backend.spec.probe
        sockets = dict(_sockets(backend, probe, candidates)) if probe else {}
        now = time.monotonic()
        if probe and not self._probe:  # The first round is that of `probe_new`.
            self._health, self.has_probed = Health(published()), False
            self._schedule(now + probe.period_seconds)
        elif probe != self._probe or any(
            self._sockets.get(key, each) != each for key, each in sockets.items()
        ):
            self._schedule(now)
        self._probe, self._sockets = probe, sockets
        self._health.want(sockets)

    def state(self, key: Key) -> State:
        """What is not probed is taken to be healthy."""
        return self._health.state(key) if key in self._sockets else State.UP

    def results(self) -> Iterator[tuple[str, str | None]]:
        """Each address, with the reason if it fails."""
        return ((each.address, self._health.failure(key)) for key, each in self._sockets.items())

    async def probe_new(self, backend: Owner[Any]) -> bool:
        """Probes the addresses that this process has not probed yet. True if that is news."""
        unprobed = {key: self._sockets[key] for key in self._health.unprobed}
        is_news = await self._round(backend, unprobed) or not self.has_probed
        self.has_probed = True
        return is_news

    async def run(self, backend: Owner[Any]) -> None:
        while True:
            self._round_is_due.ring_at(self._round_at if self._probe else math.inf)
            await self._round_is_due.wait()
            if self._probe and (due := self._round_at) <= time.monotonic():
                period = self._probe.period_seconds
                if await self._round(backend, self._sockets):
                    self._on_change()
                if self._round_at == due:  # Otherwise the probe has changed meanwhile.
                    self._round_at = time.monotonic() + period

    def _schedule(self, when: float) -> None:
        self._round_at = when
        self._round_is_due.ring()

    async def _round(self, backend: Owner[Any], sockets: Mapping[Key, Socket]) -> bool:
        probe = self._probe
        if not (probe and sockets):
            return False
        # A round can be long, and an address that has gone meanwhile may be someone else's by now.
        failures = await self._prober.round(
            backend.namespace, probe, sockets, is_wanted=lambda key: key in self._sockets
        )
        before = self._health.summary()
        for key in self._health.record(failures, probe)[:_NOTES_PER_ROUND]:
            if failure := failures[key]:
                backend.note("Unhealthy", f"{sockets[key].address} fails its probe: {failure}")
            else:
                backend.note("Healthy", f"{sockets[key].address} passes its probe again")
        return self._health.summary() != before


def _sockets(
    backend: Owner[Any], probe: Probe, candidates: Iterable[tuple[Key, str, Sequence[Object]]]
) -> Iterator[tuple[Key, Socket]]:
    is_any_skipped = False
    for key, address, ports in candidates:
        tcp_ports = (each["port"] for each in ports if each["protocol"] == "TCP")
        if port := probe.port or next(tcp_ports, None):
            yield key, Socket(address, port)
        else:
            is_any_skipped = True
    if is_any_skipped:
        backend.warn("NoProbePort", "an address is not probed: set probe.port, as no port is TCP")
