"""`slicekit validate`."""

import json
import re
from collections import Counter
from pathlib import Path

import attrs
import click

from slicekit.controller.cli.lint import (
    config_option,
    load_policy,
    paths_argument,
    render_option,
    show,
    strict_option,
    within_memory,
)
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import CRD, Object
from slicekit.controller.validation.objects import Entry, Reading, read
from slicekit.labels.lint.findings import Finding, counted
from slicekit.labels.lint.inputs.collection import Inputs
from slicekit.labels.lint.output import formats
from slicekit.labels.lint.policy import Policy
from slicekit.labels.text import printable


def _switches(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    """The API server's flag of the same name, if the option is given."""
    switches = [each for text in texts for each in text.replace(",", " ").split()]
    for switch in switches:
        if not re.fullmatch(r"[-./A-Za-z0-9]+=(true|false)", switch):
            raise click.BadParameter(f"{switch!r} is not NAME=true or NAME=false")
    return [f"{option.opts[0]}={','.join(switches)}"] if switches else []


def _versions(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    versions = [each.removeprefix("v") for text in texts for each in text.replace(",", " ").split()]
    for version in versions:
        if not re.fullmatch(r"[0-9]+\.[0-9]+(\.[0-9]+)?", version):
            raise click.BadParameter(f"{version!r} is not a version, such as 1.31 or 1.31.4")
    return tuple(dict.fromkeys(versions))


@click.command("validate")
@paths_argument
@click.option(
    "--kubernetes-version",
    "versions",
    multiple=True,
    metavar="VERSION",
    callback=_versions,
    help="The server to start, such as 1.31. Repeatable. Default: that of `slicekit demo`.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "github"]),
    default="text",
    show_default=True,
)
@strict_option
@render_option
@config_option
@click.option(
    "--feature-gates",
    multiple=True,
    metavar="NAME=BOOL,...",
    callback=_switches,
    help="As on kube-apiserver, such as HPAScaleToZero=true.",
)
@click.option(
    "--runtime-config",
    multiple=True,
    metavar="API=BOOL,...",
    callback=_switches,
    help="As on kube-apiserver, such as admissionregistration.k8s.io/v1beta1=true.",
)
@click.option(
    "--crds",
    multiple=True,
    type=click.Path(exists=True),
    help="A file or folder whose CRDs are installed first. Repeatable.",
)
@click.option("--allow-missing-crds", is_flag=True, help="Pass over kinds that no CRD defines.")
@within_memory()
def command(
    paths: tuple[str, ...],
    versions: tuple[str, ...],
    form: str,
    strict: bool,
    render: bool,
    config: Path | None,
    feature_gates: list[str],
    runtime_config: list[str],
    crds: tuple[str, ...],
    allow_missing_crds: bool,
) -> None:
    """Dry-run manifests on a real, local API server. Never uses your kubeconfig.

    PATH is a file, a folder, or - for standard input. Default: the working folder.
    """
    # Imported here because a control plane needs POSIX, and `slicekit --help` does not.
    from slicekit.controller.validation.verdicts import judge

    # Charts are rendered once, for the newest of the versions.
    newest = max(versions, key=lambda each: [*map(int, each.split("."))], default=None)
    inputs = Inputs(paths or ["."], load_policy(config), newest, render=render)
    reading = read(inputs)._replace(crds=[each for path in crds for each in _crds_at(path)])
    entries, unreadable, notes = reading.entries, reading.unreadable, reading.notes
    flags = [*feature_gates, *runtime_config]
    servers = (
        judge(reading, versions, flags, allow_missing_crds=allow_missing_crds) if entries else []
    )
    if count := sum(each.has_variables for each in entries):
        notes.append(f"Passed over the placeholders in {counted(count, 'object')}.")
    refused = [e for e in reading.crds if any(e.verdict(each) == "refused" for each in servers)]
    findings = [*unreadable, *_findings([*refused, *entries])]
    has_failed = any(strict or each.severity == "error" for each in findings)
    is_checked = any(e.verdict(each) != "unchecked" for e in entries for each in servers)
    if form == "json":
        show(_as_json(reading._replace(entries=[*refused, *entries]), servers))
    else:
        as_text = formats.finding_as_text if form == "text" else formats.finding_as_command
        lines = [*map(as_text, findings), *(_table(entries, servers) if len(servers) > 1 else [])]
        lines += map(printable, notes)
        lines += (
            printable(f"Not checked, for want of a CRD: {counted(count, 'object')} of kind {kind}.")
            for kind, count in _without_crd(entries).items()
            if allow_missing_crds
        )
        show("\n".join([*lines, *(_summary(entries, each) for each in servers)]))
    if not (has_failed or is_checked):
        advice = "give their CRDs with --crds, or fill them in" if entries else inputs.advice
        raise SlicekitError(f"no object was checked; {advice}")
    raise SystemExit(int(has_failed))


def _crds_at(path: str) -> list[Entry]:
    reading = read(Inputs([path], Policy()))
    for each in (each for each in reading.unreadable if each.severity == "error"):
        raise click.UsageError(str(each))
    crds = [each for each in reading.entries if each.manifest.kind == CRD.name]
    if not crds:
        raise click.UsageError(printable(f"--crds {path} holds no CustomResourceDefinition"))
    return crds


def _kind(entry: Entry) -> str:
    return f"{entry.manifest.kind} in {entry.manifest.api_version}"


def _without_crd(entries: list[Entry]) -> Counter[str]:
    return Counter(_kind(each) for each in entries if each.lacks_crd)


def _findings(entries: list[Entry]) -> list[Finding]:
    """A missing CRD is reported at the first object of its kind, with the number of the others."""
    findings: list[Finding] = []
    unreported = _without_crd(entries)
    for entry in entries:
        if len(entry.lacks_crd) < len(entry.findings):
            findings += entry.merged()
        elif count := unreported.pop(_kind(entry), 0):
            more = f" ({counted(count, 'object')})" if count > 1 else ""
            findings += (attrs.evolve(each, message=each.message + more) for each in entry.merged())
    return list(dict.fromkeys(findings))


def _summary(entries: list[Entry], version: str) -> str:
    verdicts = Counter(entry.verdict(version) for entry in entries)
    refused = f"{verdicts['refused']:,}" if verdicts["refused"] else "none"
    checked = counted(len(entries) - verdicts["unchecked"], "object")
    warned = f", and warned of {verdicts['warned']:,}" if verdicts["warned"] else ""
    unchecked = (
        f" Not checked: {counted(verdicts['unchecked'], 'object')}."
        if verdicts["unchecked"]
        else ""
    )
    return f"Kubernetes {version} refused {refused} of {checked}{warned}.{unchecked}"


def _table(entries: list[Entry], versions: list[str]) -> list[str]:
    entries = [each for each in entries if each.verdict(versions[0]) != "unchecked"]
    remarked = [entry for entry in entries if any(entry.findings.values())]
    rows = [["OBJECT", *versions]]
    rows += [[printable(str(each.manifest)), *map(each.verdict, versions)] for each in remarked]
    if rest := len(entries) - len(remarked):
        rows.append(
            [counted(rest, "other object" if remarked else "object"), *["accepted"] * len(versions)]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), ""]


def _as_json(reading: Reading, versions: list[str]) -> str:
    def brief(finding: Finding) -> Object:
        return {
            name: getattr(finding, name)
            for name in ("severity", "message", "file", "line", "column")
        }

    objects = [
        {
            "object": str(entry.manifest),
            "file": source.name,
            "line": source.position(at)[0],
            "verdicts": {version: entry.verdict(version) for version in versions},
            "findings": [
                brief(each) | {"kubernetesVersion": version}
                for version, findings in entry.findings.items()
                for each in findings
            ],
        }
        for entry in reading.entries
        for source, at, *_ in [entry.place(entry.manifest.root)]
    ]
    document = {
        "kubernetesVersions": versions,
        "objects": objects,
        "unreadable": list(map(brief, reading.unreadable)),
        "kindsWithoutCrd": _without_crd(reading.entries),
        "notes": reading.notes,
    }
    return json.dumps(document, indent=2)
