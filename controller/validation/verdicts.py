"""Having each wanted version of the server judge the objects."""

import re
from collections.abc import Sequence

from slicekit.controller.kinds import CRD
from slicekit.controller.localcluster.programs import server_folder
from slicekit.controller.validation.fieldpaths import locate
from slicekit.controller.validation.objects import Entry, Reading
from slicekit.controller.validation.remarks import Remark
from slicekit.controller.validation.server import ask, is_kind
from slicekit.labels.lint.findings import Finding
from slicekit.labels.lint.reading.templates import has_placeholder

_QUOTED = re.compile(r'value: "([^"]*)"')


def judge(
    reading: Reading, versions: Sequence[str], flags: Sequence[str], *, allow_missing_crds: bool
) -> list[str]:
    """Fills in the findings of the entries, and returns the exact versions that gave them."""
    entries = reading.entries
    wanted: Sequence[str | None] = versions or [None]
    for version in wanted:
        server_folder(version)  # One that cannot be had is refused before any starts.
    every = [*entries, *reading.crds]
    conflicts = [*_conflicting_crds(entries), *[[]] * len(reading.crds)]
    for version in wanted:
        # CRDs of the input come first, so that they are the ones that are installed.
        exact, remarks = ask(version, [entry.data for entry in every], flags)
        for entry, own, conflict in zip(every, remarks, conflicts, strict=True):
            if any(each.lacks_crd for each in own):
                entry.lacks_crd.add(exact)
                own = [] if allow_missing_crds else own
            if entry.is_template or reading.flux_fills_in_variables:
                literal = [each for each in own if not _is_about_placeholder(entry, each)]
                entry.has_variables |= len(literal) < len(own)
                own = literal
            entry.findings[exact] = [_finding(entry, each) for each in (*conflict, *own)]
    return list(entries[0].findings)


def _conflicting_crds(entries: list[Entry]) -> list[list[Remark]]:
    """For each entry, a remark if it is a CRD that differs from the first of its name."""
    firsts: dict[str, Entry] = {}
    remarks: list[list[Remark]] = []
    for entry in entries:
        is_crd = is_kind(entry.data, CRD)
        first = firsts.setdefault(entry.manifest.name, entry) if is_crd else entry
        remarks.append([])
        if first is not entry and first.data.get("spec") != entry.data.get("spec"):
            source, at, *_ = first.place(first.manifest.root)
            message = (
                f"a different CRD of this name is at {source.name}:{source.position(at)[0]}, and "
                "objects were judged by that one; keep one of the two, or exclude the other"
            )
            remarks[-1].append(Remark("warning", message, "metadata.name"))
    return remarks


def _is_about_placeholder(entry: Entry, remark: Remark) -> bool:
    """The server quotes a bad value. For one of the wrong type, it names only the field."""
    node = locate(entry.manifest.root, remark.field, remark.message)
    if not entry.is_template:
        return "${" in remark.message + node.text
    return has_placeholder(node.text) or any(map(has_placeholder, _QUOTED.findall(remark.message)))


def _finding(entry: Entry, remark: Remark) -> Finding:
    place = entry.place(locate(entry.manifest.root, remark.field, remark.message))
    return Finding(
        rule="server",
        severity=remark.severity,
        message=remark.message,
        object=str(entry.manifest),
        build=entry.overlay.build.name_beside(place.source),
    ).at(place)
