"""A plan as text and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence

import attrs
import orjson

from slicekit.controller.admin.preview import Change, OwnerPlan, Plan, PlannedWrite
from slicekit.controller.kinds import Object, split_key

Line = tuple[str, str | None]
"""Text and its colour."""

_WIDEST_VALUE = 200


def plan_json(plan: Plan, unready: Sequence[OwnerPlan] = ()) -> Object:
    return {
        "complete": plan.is_complete,
        "missing": plan.missing,
        "unready": [reference(owner.kind, owner.key) for owner in unready],
        "owners": [
            {
                "controller": owner.controller,
                **reference(owner.kind, owner.key),
                "complete": owner.is_known,
                "problems": [
                    {"reason": each.reason, "message": each.full_message} for each in owner.problems
                ],
                "writes": list(map(_write_json, owner.writes)),
            }
            for owner in plan.owners
        ],
    }


def _write_json(write: PlannedWrite) -> Object:
    return {
        "verb": write.verb,
        **reference(write.kind, write.key),
        "fields": [attrs.asdict(each, recurse=False) for each in write.fields],
        "items": [attrs.asdict(each, recurse=False) for each in write.items],
    }


def reference(kind: str, key: str) -> Object:
    namespace, name = split_key(key)
    return {"kind": kind, "namespace": namespace, "name": name}


def plan_lines(plan: Plan, unready: Sequence[OwnerPlan] = ()) -> Iterator[Line]:
    for owner in plan.owners:
        yield f"{owner.kind} {owner.key} ({owner.controller})", "cyan"
        for problem in owner.problems:
            yield f"  ! {problem.reason}: {problem.full_message}", "magenta"
        for write in owner.writes:
            yield f"  {write.verb} {write.kind} {write.key}", None
            for change in write.fields:
                if write.verb == "create":
                    yield f"      {change.key}: {_brief(change.after)}", None
                else:
                    yield _line(change)
            yield from map(_line, write.items)
        yield "", None
    for reason in plan.missing:
        yield f"! {reason}", "magenta"
    yield _summary(plan), None
    if unready:
        names = ", ".join(f"{owner.kind} {owner.key}" for owner in unready)
        yield f"With these files, not Ready: {names}.", "magenta"


def _line(change: Change) -> Line:
    if change.before is None:
        return f"    + {change.key}: {_brief(change.after)}", "green"
    if change.after is None:
        return f"    - {change.key}", "red"
    return f"    ~ {change.key}: {', '.join(_differences(change.before, change.after))}", "yellow"


def _differences(before: object, after: object, path: tuple[str, ...] = ()) -> Iterator[str]:
    """Only the fields that differ, by their dotted paths."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name in sorted(before | after):
            yield from _differences(before.get(name), after.get(name), (*path, name))
    elif before != after:
        yield f"{'.'.join(path)} {_brief(before)} -> {_brief(after)}".lstrip()


def _brief(value: object) -> str:
    text = orjson.dumps(value).decode()
    return text if len(text) <= _WIDEST_VALUE else text[: _WIDEST_VALUE - 3] + "..."


def _summary(plan: Plan) -> str:
    verbs = Counter(write.verb for write in plan.writes)
    counts = ", ".join(f"{verbs[verb]} to {verb}" for verb in ("create", "update", "delete"))
    if not plan.is_complete:
        return f"Incomplete, for the reasons marked with !. Of what could be read: {counts}."
    return f"Slices: {counts}." if verbs else "No changes."
