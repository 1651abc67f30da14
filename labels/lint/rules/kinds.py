"""Kinds that are misspelt, in another group, or in an API version that is gone."""

import unicodedata

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.places import BUILT_IN_KINDS
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.versions import REMOVED_APIS

_BY_SPELLING = {kind.lower(): (group, kind) for group, kind in BUILT_IN_KINDS}
_BY_SPELLING["list"] = ("", "List")


def check_kind(subject: Subject) -> None:
    manifest = subject.manifest
    if removal := REMOVED_APIS.get((manifest.api_version, manifest.kind)):
        removed, successor = removal
        # A patch names the version of its target, which has the finding.
        if subject.version >= removed and not subject.origin.overlay.is_patch:
            problem = f"Kubernetes {removed} removed {manifest.kind} from {manifest.api_version}"
            fix = f"move to {successor}" if successor else "use Pod Security admission"
            subject.report(manifest.root["apiVersion"], Rule.WRONG_KIND, problem, fix)
    elif (manifest.group, manifest.kind) not in BUILT_IN_KINDS:
        _check_spelling(subject)


def _check_spelling(subject: Subject) -> None:
    """Otherwise a `deployment` would be taken for a custom kind, and pass unchecked."""
    manifest = subject.manifest
    spelling = unicodedata.normalize("NFKC", manifest.kind).strip(" .").lower()
    group, kind = _BY_SPELLING.get(spelling, ("", ""))
    # Every custom group has a dot, and may define a Service of its own.
    if kind and (manifest.group == group or "." not in manifest.group):
        problem = f"there is no kind {quoted(manifest.kind)} in {quoted(manifest.api_version)}"
        field, right = ("kind", kind) if kind != manifest.kind else ("apiVersion", f"{group}/v1")
        subject.report(manifest.root[field], Rule.WRONG_KIND, problem, f"write {right.lstrip('/')}")
