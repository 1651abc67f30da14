"""Explaining the items of any owner: which child stores each, or why none does."""

from collections.abc import Iterator, Sequence

import attrs

from slicekit.controller.admin.inventory import Inventory, OwnerName, child_shapes
from slicekit.controller.admin.preview import OwnerPlan, preview
from slicekit.controller.api.controller import Controller
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.engine.settings import Settings
from slicekit.controller.errors import SlicekitError
from slicekit.controller.explaining.causes import cause
from slicekit.controller.explaining.explanation import Cause, Entry, Explanation
from slicekit.controller.explaining.reading import Reader
from slicekit.controller.kinds import SECRET, Kind, Object, key_of
from slicekit.controller.planning.codecs import codec_for
from slicekit.controller.planning.objects import APPLIED_ANNOTATION
from slicekit.controller.writing.marks import SHAPE_LABEL
from slicekit.labels.identity import manager_label

_TIMEOUT = 300


async def explain_items(
    reader: Reader, kind: Kind, name: str, wanted: str | None, controllers: Sequence[Controller]
) -> Explanation:
    """With `controllers`, their sources are asked too, as by `plan`."""
    owner = await reader.get(kind, name)
    if owner is None:
        where = f" in namespace {reader.namespace}" if kind.namespaced else ""
        raise SlicekitError(f"there is no {kind.name} {name}{where}")
    subject = f"{kind.name}/{name}"
    controllers = [each for each in controllers if kind_of(each.owner).resource == kind.resource]
    stored = await _stored(reader, kind, owner, controllers)
    names = {each.manager or "" for each in stored} | {each.identity for each in controllers}
    troubles = await reader.troubles([(kind, owner, each) for each in sorted(names) or [""]])
    problems = list(dict.fromkeys(filter(None, troubles)))
    events = await reader.warnings(owner)
    plans = await _plans(reader, kind, owner, controllers)
    said = {each.message for each in problems}
    problems += [cause(*each) for plan in plans for each in plan.problems if each[1] not in said]

    def blamed(key: str) -> Cause | None:
        """A problem that names the item, or else one that could keep anything back."""
        naming = (each for each in (*problems, *events) if key in each.message)
        return next(naming, None) or next(iter(problems), None)

    entries = {(each.key, each.child): each for each in stored}
    keys = {each.key for each in stored}
    for key, child, words in _pending(plans):
        why = blamed(key) or cause("NotStored")
        why = attrs.evolve(why, message=f"{words}; {why.message}")
        if key not in keys:
            entries[key, None] = Entry(key=key, is_served=False, cause=why, owner=subject)
        elif entry := entries.get((key, child)):
            entries[key, child] = attrs.evolve(entry, cause=why)
    # The key of an endpoint is its address, and then its Pod and hostname.
    shown = [each for each in entries.values() if wanted in (None, each.key, *each.key.split())]
    if wanted and not shown:
        is_sure = bool(controllers) and all(each.is_known for each in plans)
        naming = next((each for each in (*problems, *events) if wanted in each.message), None)
        why = naming or (cause("NotGiven") if is_sure else blamed(wanted) or cause("NotInChildren"))
        shown = [Entry(key=wanted, is_served=False, cause=why, owner=subject)]
    return Explanation(
        subject=f"{kind.name} {key_of(owner)}",
        is_service=False,
        entries=sorted(shown, key=lambda each: (not each.is_served, each.key)),
        problems=[
            *((subject, each) for each in problems),
            *((f"Event on {subject}", each) for each in events),
        ],
        unread=list(dict.fromkeys(reader.unread)),
    )


async def _stored(
    reader: Reader, kind: Kind, owner: Object, controllers: Sequence[Controller]
) -> list[Entry]:
    inventory = Inventory(reader.client, [reader.namespace] if kind.namespaced else [])
    declared = {(shape.kind, shape.name): shape for each in controllers for shape in each.shapes}
    entries = []
    for usual in child_shapes(controllers):
        label = manager_label(usual.label_domain)
        async for child in inventory.objects(usual.kind, label):
            metadata = child["metadata"]
            named: OwnerName | None = await inventory.owner_name(metadata)
            if not named or (named.kind.resource, named.key) != (kind.resource, key_of(owner)):
                continue
            shape = declared.get((usual.kind, metadata["labels"].get(SHAPE_LABEL)), usual)
            if APPLIED_ANNOTATION in metadata.get("annotations", {}):
                keys = [metadata["name"]]
            elif usual.kind == SECRET:
                reader.unread.append(f"the keys of Secret {key_of(child)}")
                continue
            else:
                keys = list(codec_for(shape, None).decode(child)[1])
            place, manager = f"{usual.kind.name}/{metadata['name']}", metadata["labels"][label]
            entries += [Entry(key=k, is_served=True, manager=manager, child=place) for k in keys]
    reader.unread += inventory.denied
    return entries


async def _plans(
    reader: Reader, kind: Kind, owner: Object, controllers: Sequence[Controller]
) -> list[OwnerPlan]:
    if not controllers:
        return []
    settings = Settings(namespaces=(reader.namespace,) if kind.namespaced else ())
    plan = await preview(reader.client, {}, controllers, settings, _TIMEOUT)
    reader.unread += plan.missing
    return [each for each in plan.owners if each.key == key_of(owner)]


def _pending(plans: Sequence[OwnerPlan]) -> Iterator[tuple[str, str, str]]:
    """The key, the child and a phrase for each item that differs from what its source gives."""
    for write in (write for plan in plans for write in plan.writes):
        child = f"{write.kind}/{write.key.rpartition('/')[2]}"
        for change in write.items:
            if change.after is None:
                yield change.key, child, "the source no longer gives it"
            elif change.before is None:
                yield change.key, child, "the source gives it"
            else:
                yield change.key, child, "the source gives another value"
