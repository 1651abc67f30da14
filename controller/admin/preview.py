"""What `run` would write. The engine itself works it out, with writing forbidden."""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import attrs
import orjson

from slicekit.controller.api.controller import Controller
from slicekit.controller.engine.context import Context
from slicekit.controller.engine.finalizer import FINALIZING
from slicekit.controller.engine.intent import Phase
from slicekit.controller.engine.reconciler import PAUSED, Reconciler
from slicekit.controller.engine.settings import Settings
from slicekit.controller.errors import SlicekitError, first_leaf
from slicekit.controller.kinds import Kind, Object, field_at, object_key, split_key
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.items import Entries, Group
from slicekit.controller.problems import Problem
from slicekit.controller.runtime.manager import Manager
from slicekit.controller.writing.childset import ChildSet
from slicekit.controller.writing.rehearsal import Rehearsal, RehearsedWrite

_MISTAKES = (
    "SourceFailed",
    "ItemSkipped",
    "BadTemplate",
    "ChildInOtherNamespace",
    "InvalidSpec",
    "ClusterNotAvailable",
)
"""The reasons for which items that were meant to be published are missing from a plan."""
_STAGED = "ServiceIsExternalName"
"""The reason of a backend that is prepared as it should be, before its Service is switched."""


@attrs.frozen
class Change:
    """Of one item or field. None stands for its absence."""

    key: str
    before: object
    after: object


@attrs.frozen
class PlannedWrite:
    verb: str
    kind: str
    key: str
    fields: list[Change]
    """Of the header and, in an update, the metadata."""
    items: list[Change]


@attrs.frozen
class OwnerPlan:
    controller: str
    kind: str
    key: str
    writes: list[PlannedWrite]
    problems: list[Problem]
    is_known: bool
    """False if a source failed or an item is bad, so that there may be more to write."""
    service: str
    """The key of the Service that its spec names, if it names one."""


@attrs.frozen
class Plan:
    owners: list[OwnerPlan]
    """Those with a write or a problem."""
    missing: list[str]
    """Why whole controllers are left out."""

    @property
    def writes(self) -> list[PlannedWrite]:
        return [write for owner in self.owners for write in owner.writes]

    @property
    def is_complete(self) -> bool:
        return not self.missing and all(owner.is_known for owner in self.owners)

    def unready(self, drafts: Collection[tuple[str, str]]) -> list[OwnerPlan]:
        """The owners with a problem that are among `drafts`, by kind and key, or whose Service is.

        A problem elsewhere in the cluster says nothing about the drafts.
        """
        return [
            owner
            for owner in self.owners
            if (owner.kind, owner.key) in drafts or ("Service", owner.service) in drafts
            if any(problem.reason != _STAGED for problem in owner.problems)
        ]


async def preview(
    client: Client,
    remotes: Mapping[str, Client],
    controllers: Sequence[Controller],
    settings: Settings,
    timeout: float,
) -> Plan:
    manager = Manager(
        client, controllers, attrs.evolve(settings, is_planning=True), remotes=remotes
    )
    try:
        async with asyncio.timeout(timeout), asyncio.TaskGroup() as tasks:
            running = tasks.create_task(manager.run())
            while not _has_looked(manager):
                await asyncio.sleep(0.02)
            await manager.check_fields()
            while not _has_looked(manager):  # A poll may have begun meanwhile.
                await asyncio.sleep(0.02)
            # The copies are made in one go, since sources go on changing what is desired.
            drafts = [
                _draft(engine.context, reconciler)
                for engine in manager.engines
                for _, reconciler in sorted(engine.owners.items())
            ]
            missing = _missing(manager)
            running.cancel()
            rehearsal = Rehearsal(partial(_exists, client))
            owners = [await _rehearse(rehearsal, *draft) for draft in drafts]
    except BaseExceptionGroup as group:
        raise first_leaf(group) from None
    except TimeoutError:
        raise SlicekitError(
            f"the cluster or a source gave no full answer in {timeout:g} s; raise --timeout"
        ) from None
    return Plan([each for each in owners if each.writes or each.problems], missing)


def _has_looked(manager: Manager) -> bool:
    now = time.monotonic()
    return manager.has_started() and all(engine.is_idle(now) for engine in manager.engines)


def _missing(manager: Manager) -> list[str]:
    reasons = []
    for each in manager.lifecycles:
        reasons += [
            f"{each.controller.name}: the server does not serve {kind.resource} "
            f"({kind.api_version})"
            for kind in each.awaited
        ] or each.unready()
    return reasons


def _draft(context: Context, reconciler: Reconciler) -> tuple[OwnerPlan, list[ChildSet]]:
    """An owner's plan without its writes, and copies of the sets of children to work them out."""
    faults, children = reconciler.faults(), reconciler.children
    problems = sorted([*faults, *reconciler.warnings()])
    problems += [wait.problem for wait in reconciler.waits()]
    has_answer = not (reconciler.feed and reconciler.feed.hold)
    has_answer &= reconciler.intent.phase not in (Phase.UNREAD, Phase.WAITING)
    sets = []
    if reconciler.intent.phase is Phase.FINALIZING:
        problems.append(FINALIZING)
    if reconciler.is_paused and children:
        problems.append(PAUSED.problem)
    elif children and has_answer and all(lag.is_usable for lag in reconciler.holding_lags):
        sets = [each.copy() for each in children.sets()]
    has_answer &= not any(part.problem for part in reconciler.intent.parts)
    is_known = has_answer and not faults and all(p.reason not in _MISTAKES for p in problems)
    kind, key = context.caches.owner_kind.name, reconciler.key
    name = field_at(reconciler.owner or {}, "spec.serviceName")
    service = object_key(split_key(key)[0], name) if name else ""
    return OwnerPlan(context.controller.name, kind, key, [], problems, is_known, service), sets


async def _rehearse(rehearsal: Rehearsal, plan: OwnerPlan, sets: list[ChildSet]) -> OwnerPlan:
    writes, taken = await rehearsal.owner_writes(sets)
    problems = [*plan.problems, *(Problem("NameTaken", message) for message in taken)]
    return attrs.evolve(plan, writes=list(map(_planned, writes)), problems=problems)


async def _exists(client: Client, kind: Kind, key: str) -> bool:
    try:
        await client.get(kind.path(*split_key(key)))
    except ApiError as error:
        if error.status in (403, 404):
            return False
        raise
    return True


def _planned(step: RehearsedWrite) -> PlannedWrite:
    cache, stamp, write = step.children.cache, step.children.blueprint.stamp, step.write
    fields = []
    if write.verb != "delete":
        before = _header(step.group_before) if step.group_before else {}
        fields = _changes(before, _header(write.group))
        child = cache.get(step.key)
        old, new = (
            cache.marks.codec.tally_fields(each)
            for each in (child.tally if child else None, step.tally)
        )
        fields += [Change(".".join(p), old.get(p), n) for p, n in new.items() if old.get(p) != n]
        if step.is_outdated and stamp and child:
            fields += _changes(_marks(child.metadata), _marks(stamp.over(child.metadata)))
    items = _item_changes(cache.marks.codec, step.entries_before, write.entries)
    if cache.marks.codec.is_secret:
        fields = [each for each in fields if "metadata.annotations" not in each.key]
    return PlannedWrite(write.verb, cache.kind.name, step.key, fields, items)


def _header(group: Group) -> Object:
    header: Object = orjson.loads(group.header)
    return header


def _marks(metadata: Object) -> Object:
    fields = {"metadata.ownerReferences": metadata.get("ownerReferences")}
    for part in ("labels", "annotations"):
        fields |= {f"metadata.{part}[{k}]": v for k, v in (metadata.get(part) or {}).items()}
    return fields


def _item_changes(codec: Codec, before: Entries, after: Entries) -> list[Change]:
    def value(entries: Entries, key: str, secret: str) -> object:
        if key not in entries:
            return None
        return secret if codec.is_secret else codec.value(entries[key])

    keys = sorted({key for key, _ in before.items() ^ after.items()})
    return [
        Change(key, value(before, key, "(old secret)"), value(after, key, "(new secret)"))
        for key in keys
    ]


def _changes(before: Object, after: Object) -> list[Change]:
    changes = (Change(key, before.get(key), after.get(key)) for key in sorted(before | after))
    return [each for each in changes if each.before != each.after]
