"""The objects that `validate` sends, and what each server said of them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import attrs

from slicekit.controller.kinds import Object
from slicekit.labels.lint.findings import Finding, counted, listed, some
from slicekit.labels.lint.inputs.collection import Inputs
from slicekit.labels.lint.inputs.overlays import Overlay
from slicekit.labels.lint.linter import PASSED_OVER_TEMPLATES
from slicekit.labels.lint.reading.manifests import (
    Manifest,
    Unrendered,
    documents,
    fills_in_variables,
    lacks_header,
    manifests,
)
from slicekit.labels.lint.reading.nodes import Node, Unreadable
from slicekit.labels.lint.reading.sources import Place, Source, place_of
from slicekit.labels.lint.rules import Rule, Severity


@attrs.define
class Entry:
    """An object of the input, and what each version said of it."""

    source: Source
    manifest: Manifest
    data: Object
    overlay: Overlay
    is_template: bool
    """Its file is named as a template, so placeholders are to be expected."""
    findings: dict[str, list[Finding]] = attrs.Factory(dict)
    lacks_crd: set[str] = attrs.Factory(set)
    """The versions that could not judge it."""
    has_variables: bool = False
    """A server refused a placeholder that will have been replaced."""

    def place(self, node: Node) -> Place:
        return place_of(node, Place(self.source, self.manifest.root.at, True)).written()

    def verdict(self, version: str) -> str:
        severities = {each.severity for each in self.findings[version]}
        if not severities:
            return "unchecked" if version in self.lacks_crd or self.has_variables else "accepted"
        return "refused" if "error" in severities else "warned"

    def merged(self) -> Iterable[Finding]:
        """Each finding once, with the versions that gave it in the place of a rule."""
        versions: dict[Finding, list[str]] = {}
        for version, findings in self.findings.items():
            for finding in dict.fromkeys(findings):
                versions.setdefault(finding, []).append(version)
        for finding in sorted(versions, key=lambda each: (each.line, each.column)):
            yield attrs.evolve(finding, rule=", ".join(versions[finding]))


class Reading(NamedTuple):
    entries: list[Entry]
    unreadable: list[Finding]
    notes: list[str]
    """What was passed over, and why."""
    flux_fills_in_variables: bool
    crds: Sequence[Entry] = ()
    """Those that are installed for the entries' sake, and are not counted."""


def read(inputs: Inputs) -> Reading:
    entries: list[Entry] = []
    unreadable: list[Finding] = []
    encrypted: list[str] = []
    patched: list[str] = []
    templates: dict[str, None] = {}
    flux_fills_in_variables = False
    for source, overlays in inputs:
        is_template = inputs.may_be_template(source, is_yaml=True)
        for document in documents(source):
            if isinstance(document, Unrendered) and inputs.may_be_template(source, is_yaml=False):
                templates[source.name] = None
                continue
            errors = [document if isinstance(document, Unreadable) else lacks_header(document)]
            if overlays[0].is_patch and isinstance(document, Node):
                errors = []  # With a target, a patch needs no header.
            for manifest in manifests(document) if isinstance(document, Node) else ():
                flux_fills_in_variables |= fills_in_variables(manifest)
                may_be_excluded = source.origins and inputs.policy.exclude
                place = Place(source, manifest.root.at, is_container=True)
                if may_be_excluded and inputs.policy.excludes(place.written().source.path):
                    continue
                whole = [e for e in overlays if not e.is_patch and not e.hides(manifest)]
                if manifest.is_encrypted:
                    encrypted.append(place.written().source.name)
                    continue
                if len(whole) < len(overlays):
                    patched.append(source.name)
                try:
                    entries += _distinct(source, manifest, whole, is_template)
                except Unreadable as error:
                    errors.append(error)
            for each in filter(None, errors):
                is_unrendered = isinstance(each, Unrendered)
                rule = Rule.UNRENDERED_TEMPLATE if is_unrendered else Rule.UNREADABLE
                severity: Severity = "warning" if is_unrendered else "error"
                finding = Finding(rule=str(rule), severity=severity, message=str(each))
                unreadable.append(finding.at(Place(source, each.at).written()))
    notes = list(inputs.notes)
    if templates:
        notes.append(PASSED_OVER_TEMPLATES.format(some(list(templates), "template")))
    for files, what in (
        (encrypted, "that SOPS has encrypted"),
        (patched, "that no build includes" if inputs.render else "that only --render can complete"),
    ):
        if files:
            where = listed(dict.fromkeys(files), 3)
            notes.append(f"Passed over {counted(len(files), 'object')} {what}, in {where}.")
    return Reading(entries, unreadable, notes, flux_fills_in_variables)


def _distinct(
    source: Source, written: Manifest, overlays: Sequence[Overlay], is_template: bool
) -> list[Entry]:
    entries: list[Entry] = []
    for overlay in overlays:
        manifest = overlay.apply(written)
        data = _as_sent(manifest)
        if all(data != each.data for each in entries):
            entries.append(Entry(source, manifest, data, overlay, is_template))
    return entries


def _as_sent(manifest: Manifest) -> Object:
    """As by `kubectl create`, which also takes objects that were exported from a cluster."""
    data: Object = manifest.root.data() | {
        "apiVersion": manifest.api_version,
        "kind": manifest.kind,
    }
    if isinstance(data.get("metadata"), dict):
        data["metadata"].pop("resourceVersion", None)
    return data
