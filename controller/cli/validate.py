"""`slicekit validate`."""

import json
import re
from collections.abc import Iterable, Sequence

import attrs
import click

from slicekit.controller.cli.lint import paths_argument, show, strict_option
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Object
from slicekit.labels.lint.findings import Finding, counted
from slicekit.labels.lint.linter import NO_MANIFESTS
from slicekit.labels.lint.output import formats
from slicekit.labels.lint.reading.fieldpaths import locate
from slicekit.labels.lint.reading.manifests import Manifest, documents, lacks_header, manifests
from slicekit.labels.lint.reading.nodes import Unreadable
from slicekit.labels.lint.reading.sources import Source, read_all
from slicekit.labels.lint.rules import Rule
from slicekit.labels.text import printable


@attrs.define
class _Entry:
    """An object of the input, and what each version said of it."""

    source: Source
    manifest: Manifest
    data: Object
    findings: dict[str, list[Finding]] = attrs.Factory(dict)

    def verdict(self, version: str) -> str:
        severities = {each.severity for each in self.findings[version]}
        return "refused" if "error" in severities else "warned" if severities else "accepted"

    def merged(self) -> Iterable[Finding]:
        """Each finding once, with the versions that gave it in the place of a rule."""
        versions: dict[Finding, list[str]] = {}
        for version, findings in self.findings.items():
            for finding in dict.fromkeys(findings):
                versions.setdefault(finding, []).append(version)
        for finding in sorted(versions, key=lambda each: (each.line, each.column)):
            yield attrs.evolve(finding, rule=", ".join(versions[finding]))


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
@click.option("--allow-missing-crds", is_flag=True, help="Only warn of kinds that no CRD defines.")
def command(
    paths: tuple[str, ...],
    versions: tuple[str, ...],
    form: str,
    strict: bool,
    allow_missing_crds: bool,
) -> None:
    """Dry-run manifests on a real, local API server. Never uses your kubeconfig.

    PATH is a file, a folder, or - for standard input.
    """
    if not paths:
        raise click.UsageError("give files, folders, or - for standard input")
    entries, unreadable = _read(paths)
    if not entries and not unreadable:
        raise SlicekitError(NO_MANIFESTS)
    servers = _judge(entries, versions, allow_missing_crds) if entries else []
    findings = [*unreadable, *(each for entry in entries for each in entry.merged())]
    if form == "json":
        show(_as_json(entries, unreadable, servers))
    else:
        render = formats.finding_as_text if form == "text" else formats.finding_as_command
        table = _table(entries, servers) if len(servers) > 1 else []
        show(
            "\n".join(
                [*map(render, findings), *table, *(_summary(entries, each) for each in servers)]
            )
        )
    raise SystemExit(int(any(strict or each.severity == "error" for each in findings)))


def _read(paths: Sequence[str]) -> tuple[list[_Entry], list[Finding]]:
    entries, unreadable = [], []

    def refuse(source: Source, error: Unreadable) -> None:
        finding = Finding(rule=str(Rule.UNREADABLE), severity="error", message=str(error))
        unreadable.append(finding.at(source, error.at))

    for source in read_all(paths):
        for document in documents(source):
            if isinstance(document, Unreadable):
                refuse(source, document)
                continue
            if headless := lacks_header(document):
                refuse(source, headless)
            for manifest in manifests(document):
                try:
                    entries.append(_Entry(source, manifest, _as_sent(manifest)))
                except Unreadable as error:
                    refuse(source, error)
    return entries, unreadable


def _as_sent(manifest: Manifest) -> Object:
    """As by `kubectl create`, which also takes objects that were exported from a cluster."""
    data: Object = manifest.root.data() | {
        "apiVersion": manifest.api_version,
        "kind": manifest.kind,
    }
    if isinstance(data.get("metadata"), dict):
        data["metadata"].pop("resourceVersion", None)
    return data


def _judge(entries: list[_Entry], versions: Sequence[str], allow_missing_crds: bool) -> list[str]:
    """Fills in the findings of `entries`, and returns the exact versions that gave them."""
    # Imported here because a control plane needs POSIX, and `slicekit --help` does not.
    from slicekit.controller.cli.validate_server import ask
    from slicekit.controller.localcluster.programs import server_folder

    wanted: Sequence[str | None] = versions or [None]
    for version in wanted:
        server_folder(version)  # One that cannot be had is refused before any starts.
    objects = [entry.data for entry in entries]
    for version in wanted:
        exact, remarks = ask(version, objects, needs_crds=not allow_missing_crds)
        for entry, own in zip(entries, remarks, strict=True):
            entry.findings[exact] = [
                Finding(
                    rule="server",
                    severity=each.severity,
                    message=each.message,
                    object=str(entry.manifest),
                ).at(entry.source, locate(entry.manifest.root, each.field, each.message))
                for each in own
            ]
    return list(entries[0].findings)


def _summary(entries: list[_Entry], version: str) -> str:
    verdicts = [entry.verdict(version) for entry in entries]
    warned = f", and warned of {verdicts.count('warned'):,}" if "warned" in verdicts else ""
    refused = f"{verdicts.count('refused'):,}" if "refused" in verdicts else "none"
    return f"Kubernetes {version} refused {refused} of {counted(len(entries), 'object')}{warned}."


def _table(entries: list[_Entry], versions: list[str]) -> list[str]:
    remarked = [entry for entry in entries if any(entry.findings.values())]
    rows = [["OBJECT", *versions]]
    rows += [[printable(str(each.manifest)), *map(each.verdict, versions)] for each in remarked]
    if rest := len(entries) - len(remarked):
        rows.append(
            [counted(rest, "other object" if remarked else "object"), *["accepted"] * len(versions)]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), ""]


def _as_json(entries: list[_Entry], unreadable: list[Finding], versions: list[str]) -> str:
    def brief(finding: Finding) -> Object:
        return {
            name: getattr(finding, name)
            for name in ("severity", "message", "file", "line", "column")
        }

    objects = [
        {
            "object": str(entry.manifest),
            "file": entry.source.name,
            "line": entry.source.position(entry.manifest.root.at)[0],
            "verdicts": {version: entry.verdict(version) for version in versions},
            "findings": [
                brief(each) | {"kubernetesVersion": version}
                for version, findings in entry.findings.items()
                for each in findings
            ],
        }
        for entry in entries
    ]
    document = {
        "kubernetesVersions": versions,
        "objects": objects,
        "unreadable": list(map(brief, unreadable)),
    }
    return json.dumps(document, indent=2)
