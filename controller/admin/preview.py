"""What `run` would write. The engine itself works it out, with writing forbidden."""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import chain, count

import attrs
import orjson

from slicekit.controller.api.controller import Controller
from slicekit.controller.api.reading import Problem
from slicekit.controller.engine.context import Context
from slicekit.controller.engine.publication import PAUSED, Publication
from slicekit.controller.engine.sender import Sender
from slicekit.controller.engine.settings import Settings
from slicekit.controller.errors import SlicekitError, first_leaf
from slicekit.controller.kinds import Object
from slicekit.controller.kube.client import Client
from slicekit.controller.planning.items import Entries, Group
from slicekit.controller.planning.planner import Write
from slicekit.controller.planning.shapes import Codec
from slicekit.controller.runtime.manager import Manager
from slicekit.controller.runtime.runner import Runner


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
    """False if a source failed, so that there may be more to write."""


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


async def preview(
    client: Client, controllers: Sequence[Controller], settings: Settings, timeout: float
) -> Plan:
    manager = Manager(client, controllers, attrs.evolve(settings, preview=True))
    try:
        async with asyncio.timeout(timeout), asyncio.TaskGroup() as tasks:
            running = tasks.create_task(manager.run())
            while not all(map(_has_looked, manager.runners)):
                await asyncio.sleep(0.02)
            plan = _collect(manager)
            running.cancel()
    except BaseExceptionGroup as group:
        raise first_leaf(group) from None
    except TimeoutError:
        raise SlicekitError(
            f"the cluster or a source gave no full answer in {timeout:g} s; raise --timeout"
        ) from None
    return plan


def _has_looked(runner: Runner) -> bool:
    session = runner.session
    if not session:
        return bool(runner.awaited)
    feeds = (each.feed for each in session.publications.values() if each.feed)
    return session.is_synced and session.queue.is_idle and not any(f.is_busy for f in feeds)


def _collect(manager: Manager) -> Plan:
    owners = [
        _owner_plan(session.context, publication)
        for session in manager.sessions
        for _, publication in sorted(session.publications.items())
    ]
    missing = [
        f"{runner.controller.name}: the server does not serve {kind.resource} ({kind.api_version})"
        for runner in manager.runners
        for kind in runner.awaited
    ]
    return Plan([each for each in owners if each.writes or each.problems], missing)


def _owner_plan(context: Context, publication: Publication) -> OwnerPlan:
    problems = sorted(chain.from_iterable(publication.problems.values()))
    has_answer = not publication.feed or publication.feed.is_known
    writes = []
    if publication.is_paused and publication.sender:
        problems.append(PAUSED)
    elif publication.sender and has_answer:
        writes = list(_rehearse(context, publication.sender))
    return OwnerPlan(
        context.controller.name,
        context.marks.owner_kind.name,
        publication.key,
        writes,
        problems,
        is_known=has_answer and all(each.reason != "SourceFailed" for each in problems),
    )


def _rehearse(context: Context, sender: Sender) -> Iterator[PlannedWrite]:
    """Tells the planner that each write it asks for has been made."""
    planner, codec = sender.wants.planner, context.marks.codec
    numbers = count()

    def free_key() -> str:
        assert sender.stamp
        if planner.anchor and planner.anchor not in planner.slices:
            return planner.anchor
        keys = map(sender.stamp.child_key, numbers)
        return next(key for key in keys if key not in planner.slices)

    while write := sender.plan():
        key = write.name or free_key()
        piece = planner.slices.get(key)
        is_delete = write.verb == "delete"
        header = _header(piece.pool.group) if piece else {}
        fields = [] if is_delete else _changes(header, _header(write.group))
        child = context.children.get(key)
        if piece and piece.outdated and child and sender.stamp and not is_delete:
            fields += _changes(_marks(child.metadata), _marks(sender.stamp.over(child.metadata)))
        items = _item_changes(codec, piece.stored if piece else {}, write)
        yield PlannedWrite(write.verb, codec.shape.kind.name, key, fields, items)
        planner.rotate()
        if is_delete:
            planner.gone(key)
        else:
            planner.stored(key, write.group, write.entries)


def _header(group: Group) -> Object:
    header: Object = orjson.loads(group.header)
    return header


def _marks(metadata: Object) -> Object:
    fields = {"metadata.ownerReferences": metadata.get("ownerReferences")}
    for part in ("labels", "annotations"):
        fields |= {f"metadata.{part}[{k}]": v for k, v in (metadata.get(part) or {}).items()}
    return fields


def _item_changes(codec: Codec, stored: Entries, write: Write) -> list[Change]:
    def value(entries: Entries, key: str) -> object:
        return codec.item(write.group, key, entries[key]).value if key in entries else None

    keys = sorted({key for key, _ in stored.items() ^ write.entries.items()})
    return [Change(key, value(stored, key), value(write.entries, key)) for key in keys]


def _changes(before: Object, after: Object) -> list[Change]:
    changes = (Change(key, before.get(key), after.get(key)) for key in sorted(before | after))
    return [each for each in changes if each.before != each.after]
