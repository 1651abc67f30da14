"""A survey as text and as JSON."""

from collections.abc import Iterator, Sequence

import attrs

from slicekit.controller.admin.diff import Line, reference
from slicekit.controller.admin.health import Manager, Readiness
from slicekit.controller.admin.leases import Leadership
from slicekit.controller.admin.survey import Finding, Holding, SliceUse, Survey
from slicekit.controller.kinds import Object, split_key
from slicekit.labels.text import printable

_HEADINGS = ("NAMESPACE", "OWNER", "SLICES", "ITEMS", "FILL", "READY", "MESSAGE")


def survey_json(survey: Survey, managers: Sequence[Manager]) -> Object:
    return {
        "managers": list(map(_manager_json, managers)),
        "owners": [
            _holding_json(holding, manager.readiness(holding))
            for manager in managers
            for holding in manager.holdings
        ],
        "orphans": list(map(_finding_json, survey.orphans)),
        "conflicts": list(map(_finding_json, survey.conflicts)),
        "emptyServices": [reference("Service", key) for key in survey.empty_services],
        "deleting": list(map(_finding_json, survey.deleting)),
        "denied": survey.denied,
    }


def _manager_json(manager: Manager) -> Object:
    return {
        "name": manager.name,
        "absent": manager.is_absent,
        "leases": manager.leases and list(map(_lease_json, manager.leases)),
        "problems": manager.problems(),
    }


def _lease_json(lease: Leadership) -> Object:
    facts = {"state": lease.state, "holder": lease.holder, "renewed": lease.renewed}
    return reference("Lease", lease.key) | facts


def _holding_json(holding: Holding, readiness: Readiness | None) -> Object:
    owner = holding.owner
    return {
        "manager": holding.manager,
        **(reference(owner.kind.name, owner.key) if owner else reference("", "")),
        "ready": holding.ready,
        "health": readiness and attrs.asdict(readiness),
        "items": holding.items,
        "fill": round(holding.fill, 3),
        "slices": list(map(_slice_json, holding.slices)),
    }


def _slice_json(use: SliceUse) -> Object:
    fill = use.fill and round(use.fill, 3)
    return {**reference(use.kind, use.key), "items": use.items, "fill": fill}


def _finding_json(finding: Finding) -> Object:
    return {**reference(finding.kind, finding.key), "message": finding.message}


def survey_lines(survey: Survey, managers: Sequence[Manager]) -> Iterator[Line]:
    """Like kubectl's, the columns are never wrapped or cut, so that grep finds whole names."""
    tables = [[_row(own, each.readiness(own)) for own in each.holdings] for each in managers]
    rows = [row for table in tables for row in table]
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    for manager, table in zip(managers, tables, strict=True):
        yield from _heading(manager)
        for row in (_HEADINGS, *table):
            yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip(), None
        yield "", None
    by_word = {"orphan": survey.orphans, "conflict": survey.conflicts, "deleting": survey.deleting}
    for word, findings in by_word.items():
        for each in findings:
            yield f"{word}: {each.kind} {each.key}: {each.message}", "yellow"
    for denial in survey.denied:
        yield f"not read: {denial}", "magenta"
    slices = sum(len(each.slices) for each in survey.holdings)
    counts = f"orphans: {len(survey.orphans)}, conflicts: {len(survey.conflicts)}"
    yield f"Owners: {len(rows)}, slices: {slices}, {counts}.", None


def _heading(manager: Manager) -> Iterator[Line]:
    if manager.is_absent:
        hint = f"; did you mean {manager.similar_name}?" if manager.similar_name else ""
        yield f"Asking for {manager.name}, but no controller answers to that name{hint}", "yellow"
        return
    yield f"Managed by {manager.name or 'nobody'}", "cyan"
    for lease in manager.leases or ():
        words = {
            "held": f"held by {lease.holder}",
            "expired": f"expired; {lease.holder} last renewed it at {lease.renewed}",
            "released": "released, and no replica has taken it",
        }
        yield f"  Lease {lease.key}: {words[lease.state]}", None if lease.state == "held" else "red"
    if manager.is_slicekit and manager.leases is None:
        yield "  Its Lease may not be read; try --lease-namespace", "magenta"
    elif manager.is_slicekit and not manager.leases:
        yield "  No Lease: it has been removed, or runs with --no-leader-elect or --node", "yellow"


def _row(holding: Holding, readiness: Readiness | None) -> tuple[str, ...]:
    namespace, owner = "-", "-"
    if holding.owner:
        namespace, name = split_key(holding.owner.key)
        owner = f"{holding.owner.kind.name}/{name}"
    ready, reason, message = attrs.astuple(readiness or Readiness("-"))
    if ready != "True" and reason:
        ready += f" ({reason})"
    counts = str(len(holding.slices)), str(holding.items), f"{holding.fill:.0%}"
    return namespace or "-", printable(owner), *counts, printable(ready), printable(message)
