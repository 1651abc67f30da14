"""A report as text for people, and as JSON, SARIF or workflow commands for machines.

SARIF has help texts and fingerprints, and places a finding that has no file at `stdin` or `input`.
"""

import hashlib
import json
import re
import tomllib
import unicodedata
from collections import Counter
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

import attrs
from click import style

from slicekit.labels.lint.findings import Finding, Report, counted
from slicekit.labels.lint.reading.sources import STDIN_NAME, in_repository
from slicekit.labels.lint.rules import BY_NAME
from slicekit.labels.text import printable


def as_text(report: Report) -> str:
    """Copies of a mistake follow the first, a line each. `click.echo` drops colours in a pipe."""
    alike: dict[object, list[str]] = {}
    for each in report.findings:
        lines = alike.setdefault((each.severity, _message(each), "".join(each.excerpt).strip()), [])
        brief = attrs.evolve(each, message="the same", build="", excerpt=("", ""))
        lines.append(finding_as_text(brief if lines else each))
    return "\n".join(chain(*alike.values(), _closing_lines(report)))


def finding_as_text(finding: Finding) -> str:
    colour = "red" if finding.severity == "error" else "yellow"
    place = printable(finding.location or finding.object)
    heading = (
        (style(f"{place}: ", bold=True) if place else "")
        + style(f"{finding.severity}: ", fg=colour, bold=True)
        + printable(_message(finding))
        + style(f" [{finding.rule}]", dim=True)
    )
    before, after = (printable(part.replace("\t", "    ")) for part in finding.excerpt)
    if not before and not after:
        return heading
    number = f"{finding.line:>5}"
    width = sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in before)
    caret = " " * width + style("^", fg=colour, bold=True)
    return f"{heading}\n{number} | {before}{after}\n{' ' * len(number)} | {caret}"


def as_json(report: Report) -> str:
    document = {
        "kubernetesVersion": report.kubernetes_version,
        "objects": report.objects,
        "unchecked": report.unchecked,
        "errors": len(report.errors),
        "warnings": len(report.warnings),
        "notes": report.notes,
        "findings": [
            attrs.asdict(each, recurse=False, filter=attrs.filters.exclude("excerpt"))
            | {"fingerprint": each.fingerprint._asdict()}
            for each in report.findings
        ],
    }
    return json.dumps(document, indent=2)


def as_statistics(report: Report) -> str:
    counts = Counter((each.severity, each.rule) for each in report.findings)
    lines = (f"{n:>6}  {severity:<8} {rule}" for (severity, rule), n in counts.most_common())
    return "\n".join([*lines, *_closing_lines(report)])


def as_sarif(report: Report) -> str:
    advice = tomllib.loads(Path(__file__).with_name("help.toml").read_text())
    seen: Counter[str] = Counter()

    def fingerprint(finding: Finding) -> str:
        digest = hashlib.sha256(json.dumps(finding.fingerprint).encode()).hexdigest()[:32]
        seen[digest] += 1
        return f"{digest}:{seen[digest]}"

    rules = [
        {
            "id": name,
            "shortDescription": {"text": rule.summary},
            "fullDescription": {"text": f"{rule.summary} {advice[name]}"},
            "help": {"text": f"{advice[name]} To accept it, add `# slicekit: ignore[{name}]`."},
            "defaultConfiguration": {"level": rule.severity},
        }
        for name, rule in BY_NAME.items()
    ]
    notes = [{"level": "note", "message": {"text": note}} for note in report.notes]
    run = {
        "tool": {"driver": {"name": "slicekit", "version": version("slicekit"), "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notes}],
        "columnKind": "unicodeCodePoints",
        "properties": {"kubernetesVersion": report.kubernetes_version},
        "results": [
            {
                "ruleId": each.rule,
                "level": each.severity,
                "message": {"text": _message(each)},
                "locations": [_sarif_location(each)],
                "partialFingerprints": {"slicekit/v1": fingerprint(each)},
            }
            for each in report.findings
        ],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


def as_github(report: Report) -> str:
    return "\n".join([*map(finding_as_command, report.findings), *_closing_lines(report)])


def finding_as_command(finding: Finding) -> str:
    """A workflow command of GitHub Actions."""

    def escaped(text: object, reserved: str = "%") -> str:
        return re.sub(f"[{reserved}]", lambda each: f"%{ord(each[0]):02X}", printable(str(text)))

    fields = {
        "file": finding.file and in_repository(finding.file),
        "line": finding.line,
        "col": finding.column,
        "title": finding.rule,
    }
    properties = ",".join(f"{k}={escaped(v, '%:,')}" for k, v in fields.items() if v)
    about = f"{finding.object}: " if finding.object else ""
    return f"::{finding.severity} {properties}::{escaped(about + _message(finding))}"


FORMATS = {"text": as_text, "json": as_json, "sarif": as_sarif, "github": as_github}


def _closing_lines(report: Report) -> list[str]:
    counts = f"{counted(len(report.errors), 'error')}, {counted(len(report.warnings), 'warning')}"
    summary = (
        f"Checked {counted(report.objects, 'object')} by the rules of Kubernetes "
        f"{report.kubernetes_version}: {counts if report.findings else 'no findings'}."
    )
    if unchecked := [counted(count, kind) for kind, count in sorted(report.unchecked.items())]:
        summary += f" Not checked: {', '.join(unchecked)}."
    if fixable := sum(each.fixable for each in report.findings):
        summary += f" --fix repairs {fixable:,}."
    return [*map(printable, report.notes), summary]


def _message(finding: Finding) -> str:
    return finding.message + (finding.build and f" (in the build of {finding.build})")


def _sarif_location(finding: Finding) -> dict[str, Any]:
    """GitHub refuses a whole upload if one result has no file, so each is given one and a line."""
    path = in_repository({"": "input", STDIN_NAME: "stdin"}.get(finding.file, finding.file))
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="replace")
    region = {"startLine": finding.line or 1, "startColumn": finding.column or 1}
    physical = {"artifactLocation": {"uri": uri}, "region": region}
    logical = [{"fullyQualifiedName": finding.object, "kind": "resource"}] if finding.object else []
    return {"physicalLocation": physical, "logicalLocations": logical}
