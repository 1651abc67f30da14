"""`external-backends`: machines outside the cluster, behind an ordinary Service."""

import math
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing
from functools import partial

from slicekit.controller import (
    Controller,
    EndpointSlices,
    Item,
    Owner,
    Snapshot,
    Streamed,
    Template,
)
from slicekit.controller.builtin.backends.allowlist import Allowlist
from slicekit.controller.builtin.backends.dns.nameserver import Nameserver
from slicekit.controller.builtin.backends.dns.resolution import Names
from slicekit.controller.builtin.backends.dns.resolver import Question, Resolver
from slicekit.controller.builtin.backends.endpoints import Key, State, address_of, family_of
from slicekit.controller.builtin.backends.external_spec import ExternalBackend
from slicekit.controller.builtin.backends.external_targets import Drains, Inheritance, Wanted
from slicekit.controller.builtin.backends.member import Member, member_of
from slicekit.controller.builtin.backends.probes.secrets import SECRETS
from slicekit.controller.builtin.backends.reporting import Outlook
from slicekit.controller.builtin.backends.routing import Offer
from slicekit.controller.builtin.backends.spec import CONTROLLER_NAMES, EXTERNAL_BACKEND
from slicekit.controller.builtin.backends.table import Tables
from slicekit.controller.builtin.backends.target_service import service_of, template
from slicekit.controller.builtin.backends.wakeup import Wakeup

_Backend = Owner[ExternalBackend]


def external_backends(
    identity: str, allowlist: Allowlist, tables: Tables, nameservers: Iterable[Nameserver]
) -> Controller:
    resolver = Resolver(nameservers)

    def member(backend: _Backend) -> _Machines:
        return member_of(backend, lambda _: _Machines(backend, tables, allowlist, resolver))

    return Controller(
        identity,
        name=CONTROLLER_NAMES[EXTERNAL_BACKEND],
        owner=ExternalBackend,
        when=lambda backend: backend.spec.controller_name == identity,
        template=lambda backend: member(backend).prepare(backend),
        children=EndpointSlices(fill_items=50),
        # The feed has no connection that could die, and an empty snapshot is the table's decision.
        source=Streamed(
            lambda backend: member(backend).feed(backend), empty_wait=0, max_silence=None
        ),
        reads=[*tables.reads, SECRETS],
    )


class _Machines(Member):
    def __init__(
        self, backend: _Backend, tables: Tables, allowlist: Allowlist, resolver: Resolver
    ) -> None:
        super().__init__(backend, tables.joined)
        self._allowlist = allowlist
        self._resolver = resolver
        self._names = Names()
        self._drains = Drains()
        self._inheritance: Inheritance | None = None
        self._wakeup = Wakeup()

    def permits(self, stored: Item) -> bool:
        return self._allowlist.allows(address_of(stored))

    def prepare(self, backend: _Backend) -> Template:
        with self.withdrawing():
            self.update(backend, service_of(backend))
        self._wakeup.set()
        for warning in self.warnings:
            backend.warn(*warning)
        return template(backend, self.service)

    def decided(self, offer: Offer, outlook: Outlook, *, has_new_warnings: bool) -> None:
        if has_new_warnings:  # A feed cannot take a warning back, but `template` can.
            self.backend.refresh()

    async def feed(self, backend: _Backend) -> AsyncIterator[Snapshot]:
        self.begin()
        self._inheritance = self._inheritance or Inheritance(self.candidates)
        follow = partial(self._follow, backend, self._inheritance)
        async with aclosing(self.changes(backend, follow)) as changes:
            async for _ in changes:
                yield Snapshot({"": self.items()})

    async def _follow(self, backend: _Backend, inheritance: Inheritance) -> None:
        """Follows the names, the Service and the drains. A new spec starts it again."""
        spec, names, service, drain_ends = backend.spec, self._names, None, math.inf
        while True:
            is_changed = service != self.service or time.monotonic() >= drain_ends
            service = self.service
            srv_names = [each.name for each in spec.srv_names]
            names.want(spec.dns_names, srv_names, service["spec"]["ipFamilies"])
            if not is_changed:
                is_changed = await self._look_up(backend, names.expired(time.monotonic()))
            while questions := names.unasked():  # SRV records bring new names.
                is_changed |= await self._look_up(backend, questions)
            if is_changed:
                drain_ends = self._tell(spec, inheritance)
            await self._wakeup.wait(min(names.deadline, drain_ends))

    async def _look_up(self, backend: _Backend, questions: list[Question]) -> bool:
        if not questions:
            return False
        results = await self._resolver.ask_all(backend.namespace, questions)
        return self._names.record(results, time.monotonic())

    def _tell(self, spec: ExternalBackend, inheritance: Inheritance) -> float:
        """Returns when the next drain ends."""
        wanted = Wanted(spec, self.service["spec"], self._names, self._allowlist)
        candidates = wanted.candidates | inheritance.unexplained(wanted.candidates, self._names)
        # Only SRV records can give one address several sets of ports.
        addresses = set() if spec.srv_names else {address for address, _ in candidates}

        def is_over(key: Key) -> bool:
            is_back = key in candidates or key[0] in addresses
            return is_back or family_of(key[0]) not in self.service["spec"]["ipFamilies"]

        removed = {
            key: each.item
            for key, each in self.candidates.items()
            if key not in candidates and each.item
            if self.given.get(key) in (State.READY, State.DRAINING)
        }
        draining, ends = self._drains.update(removed, is_over, spec.drain_seconds, time.monotonic())
        self.source_warnings = wanted.warnings
        self.set_candidates(candidates | draining, is_answer=True)
        return min(ends, default=math.inf)
