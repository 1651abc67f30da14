"""Findings that a team has accepted for now, so that only new ones fail."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import attrs
import msgspec

from slicekit.labels.lint.findings import Finding, Report, counted
from slicekit.labels.lint.reading.sources import Source
from slicekit.labels.lint.rules import Rule

# A message can give the file and line of another object.
_PLACE = re.compile(r" \((?:(?! \().)*?:[0-9]+\)")


class _Entry(msgspec.Struct, frozen=True, order=True):
    """A finding without its line, its severity and its advice, which may all change."""

    file: str
    object: str
    rule: str
    problem: str


class _File(msgspec.Struct):
    findings: list[_Entry]


class Baseline(NamedTuple):
    folder: Path
    """What the files of the entries are relative to."""
    entries: Counter[_Entry]

    @classmethod
    def load(cls, path: Path) -> "Baseline":
        """Raises ValueError."""
        source = Source.read(path)
        try:
            stored = msgspec.json.decode(source.text, type=_File)
        except (msgspec.DecodeError, UnicodeError) as error:
            cause = source.failure.problem if source.failure else f"is no baseline ({error})"
            raise ValueError(f"{path} {cause}; make one with --write-baseline") from None
        return cls(path.parent, Counter(stored.findings))

    @classmethod
    def of(cls, report: Report, folder: Path) -> "Baseline":
        accepted = (each for each in report.findings if each.rule != str(Rule.NO_MANIFESTS))
        return cls(folder, Counter(_entry(each, folder) for each in accepted))

    def save(self, path: Path) -> None:
        """Sorted, with one finding a line, so that a change to it is easy to review and merge."""
        lines = (json.dumps(msgspec.to_builtins(each)) for each in sorted(self.entries.elements()))
        path.write_text('{"findings": [\n' + ",\n".join(lines) + "\n]}\n")

    def subtract_from(self, report: Report) -> Report:
        left, new = self.entries.copy(), []
        for finding in report.findings:
            entry = _entry(finding, self.folder)
            if left[entry]:
                left[entry] -= 1
            else:
                new.append(finding)
        accepted = counted(len(report.findings) - len(new), "finding")
        note = f"The baseline accepts {accepted}, of {self.entries.total():,} that it lists."
        return attrs.evolve(report, findings=tuple(new), notes=(*report.notes, note))


def _entry(finding: Finding, folder: Path) -> _Entry:
    file = finding.file
    if os.path.lexists(file):
        file = Path(os.path.relpath(os.path.realpath(file), folder.resolve())).as_posix()
    problem = _PLACE.sub("", finding.message).rpartition("; ")[0]
    texts = (file, finding.object, finding.rule, problem)
    return _Entry(*(each.encode(errors="replace").decode() for each in texts))
