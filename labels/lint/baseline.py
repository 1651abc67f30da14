"""Findings that a team has accepted for now, so that only new ones fail."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

import attrs
import msgspec

from slicekit.labels.lint.findings import FAILURE, Finding, Report, counted
from slicekit.labels.lint.reading.sources import Source

# A message can give the file and line of another object.
_PLACE = re.compile(r" \((?:(?! \().)*?:[0-9]+\)")
_REWORDED = ("selects-too-much", "selects-nothing", "target-port", "duplicate-identity")
"""The rules whose messages have changed since format 1, or may name another object."""


class _Entry(msgspec.Struct, frozen=True, order=True, omit_defaults=True):
    """A fingerprint. Format 1 had the start of the message instead of `field` and `about`."""

    file: str
    object: str
    rule: str
    field: str = ""
    about: str = ""
    problem: str = ""


class _File(msgspec.Struct):
    findings: list[_Entry]
    format: Literal[1, 2] = 1


class Baseline(NamedTuple):
    folder: Path
    """What the files of the entries are relative to."""
    entries: Counter[_Entry]
    format: int = 2

    @classmethod
    def load(cls, path: Path) -> "Baseline":
        """Raises ValueError."""
        source = Source.read(path)
        try:
            stored = msgspec.json.decode(source.text, type=_File)
        except (msgspec.DecodeError, UnicodeError) as error:
            cause = source.failure.problem if source.failure else f"is no baseline ({error})"
            raise ValueError(f"{path} {cause}; make one with --write-baseline") from None
        return cls(path.parent, Counter(map(_comparable, stored.findings)), stored.format)

    @classmethod
    def of(cls, report: Report, folder: Path) -> "Baseline":
        new = cls(folder, Counter())
        new.entries.update(new._entry(e) for e in report.findings if _is_acceptable(e, report))
        return new

    def save(self, path: Path) -> None:
        """Sorted, with one finding a line, so that a change to it is easy to review and merge."""
        lines = (json.dumps(msgspec.to_builtins(each)) for each in sorted(self.entries.elements()))
        path.write_text('{"format": 2, "findings": [\n' + ",\n".join(lines) + "\n]}\n")

    def subtract_from(self, report: Report) -> Report:
        left, new = self.entries.copy(), []
        for finding in report.findings:
            entry = self._entry(finding)
            if self.format == 1 and not left[entry]:  # It may be listed at the other of a pair.
                pair = (finding.fingerprint.about, finding.rule)
                entry = next((e for e in +left if (e.object, e.rule) == pair and pair[0]), entry)
            if left[entry] and _is_acceptable(finding, report):
                left[entry] -= 1
            else:
                new.append(finding)
        accepted = counted(len(report.findings) - len(new), "finding")
        note = f"The baseline accepts {accepted}, of {self.entries.total():,} that it lists."
        return attrs.evolve(report, findings=tuple(new), notes=(*report.notes, note))

    def _entry(self, finding: Finding) -> _Entry:
        file = finding.file
        if os.path.lexists(file):
            file = Path(os.path.relpath(os.path.realpath(file), self.folder.resolve())).as_posix()
        problem = _PLACE.sub("", finding.message).rpartition("; ")[0]
        old = (finding.object, finding.rule, "", "", problem)
        texts = (file, *(old if self.format == 1 else finding.fingerprint[1:]))
        return _comparable(_Entry(*(each.encode(errors="replace").decode() for each in texts)))


def _comparable(entry: _Entry) -> _Entry:
    return msgspec.structs.replace(entry, problem="") if entry.rule in _REWORDED else entry


def _is_acceptable(finding: Finding, report: Report) -> bool:
    """Not what says that a whole source, or all of them, went unchecked."""
    return bool(report.objects) and finding.fingerprint.about != FAILURE
