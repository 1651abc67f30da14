"""What there is to say about an owner, and the status that says it. No I/O."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import attrs

from slicekit.controller.crd.resources import status_patch
from slicekit.controller.kinds import Object
from slicekit.controller.problems import Problem

READY_DELAY = 5
"""The seconds for which a change may be unwritten before its owner stops being Ready."""
_MAX_MESSAGE = 2000


class Condition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str


PUBLISHED = Condition("Ready", "True", "Published", "every item is published")
BEHIND = Problem(
    "Behind", f"a change has waited for over {READY_DELAY} s for its turn to be written"
)


@attrs.frozen
class Report:
    ready: Condition
    items: int
    slices: int
    generation: int | None
    fields: Object | None = None
    conditions: tuple[Condition, ...] = ()


def not_ready(problems: Collection[Problem]) -> Condition:
    # A skipped item matters less than whatever stops all the others.
    reason, message = min(problems, key=lambda each: (each.reason == "ItemSkipped", each))
    more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
    return Condition("Ready", "False", reason, message[:_MAX_MESSAGE] + more)


def merge(reports: Sequence[Report | None]) -> Report | None:
    """Of the controllers that serve one owner. None stands for one that has nothing to say yet."""
    known = [each for each in reports if each]
    troubled = [each for each in known if each.ready != PUBLISHED]
    if not troubled and len(known) < len(reports):
        return None
    fields = [each.fields for each in known if each.fields]
    return attrs.evolve(
        (troubled or known)[0],
        items=sum(each.items for each in known),
        slices=sum(each.slices for each in known),
        fields={k: v for each in fields for k, v in each.items()} if fields else None,
        conditions=tuple({c.type: c for each in known for c in each.conditions}.values()),
    )


def stored_ready(status: Object) -> Object:
    return next((c for c in status.get("conditions") or () if c.get("type") == "Ready"), {})


def patch_for(report: Report, status: Object, timestamp: str) -> Object:
    """The merge patch that makes a stored status say this. Empty if it does already."""
    counts = {
        "observedGeneration": report.generation,
        "items": report.items,
        "slices": report.slices,
    }
    patch = status_patch(report.fields, status) if report.fields else {}
    patch |= {field: value for field, value in counts.items() if status.get(field) != value}
    stored = {each.get("type"): each for each in status.get("conditions") or ()}
    ours = {}
    for condition in (report.ready, *report.conditions):
        last = stored.get(condition.type, {})
        since = last.get("lastTransitionTime") if last.get("status") == condition.status else None
        ours[condition.type] = {
            **condition._asdict(),
            "message": condition.message[: _MAX_MESSAGE + 30],
            "lastTransitionTime": since or timestamp,
            "observedGeneration": report.generation,
        }
    if any(stored.get(type_) != condition for type_, condition in ours.items()):
        others = [condition for type_, condition in stored.items() if type_ not in ours]
        patch["conditions"] = [*ours.values(), *others]
    return patch


def patch_to_clear(status: Object, last: Report | None) -> Object:
    """The merge patch that takes back what we wrote, and keeps other people's conditions."""
    types = {"Ready", *(each.type for each in (last.conditions if last else ()))}
    others = [each for each in status.get("conditions") or () if each.get("type") not in types]
    fields = ("observedGeneration", "items", "slices", *((last and last.fields) or ()))
    return {**dict.fromkeys(fields), "conditions": others or None}
