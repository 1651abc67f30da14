"""The checks that a policy asks for."""

from collections.abc import Iterable

from slicekit.labels.identity import BUILT_IN_MANAGERS, DEFAULT_PREFIX
from slicekit.labels.lint.findings import listed, quoted
from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.catalog import controller_of, pod_templates
from slicekit.labels.lint.rules.registry import is_under
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.spelling import nearest
from slicekit.labels.syntax import is_reserved, value_problem


def check_required(subject: Subject) -> None:
    required, manifest = subject.policy.required_labels, subject.manifest
    metadata = manifest.root["metadata"]
    if not required or subject.is_fragment or controller_of(metadata):
        return
    keys = dict.fromkeys((*required.get("*", ()), *required.get(manifest.kind, ())))
    _require(subject, manifest.root, keys, f"a {manifest.kind}", "metadata.labels")
    for template in pod_templates(manifest) if manifest.kind != "Pod" else ():
        _require(subject, template.node, required.get("Pod", ()), "a Pod", "the template's labels")


def _require(subject: Subject, holder: Node, keys: Iterable[str], what: str, place: str) -> None:
    metadata = holder["metadata"]
    for key in keys:
        problem = f"the policy requires the label {key} on {what}"
        if not (value := metadata["labels"][key]):
            where = metadata.key("labels") if metadata["labels"] else holder.key("metadata")
            subject.report(where, Rule.REQUIRED_LABEL, problem, f"add it to {place}", about=key)
        elif value.type_name == "a string" and not value.text:
            problem += ", and it is empty"
            subject.report(value, Rule.REQUIRED_LABEL, problem, "give it a value")


def check_own_labels(subject: Subject, labels: Node) -> None:
    """Labels that are given to something. Selectors may name other people's."""
    prefixes, patterns = subject.policy.allowed_prefixes, subject.policy.value_patterns
    if prefixes is None and not patterns:
        return
    for key, value in labels.pairs():
        prefix = key.text.rpartition("/")[0]
        is_allowed = is_reserved(prefix) or is_under(prefix, (DEFAULT_PREFIX, *(prefixes or ())))
        if prefixes is not None and prefix and not is_allowed:
            problem = f"the policy does not allow the prefix {quoted(prefix)}"
            fix = f"use {listed(prefixes) or 'no prefix'}, or add it to allowed-prefixes"
            subject.report(key, Rule.ALLOWED_PREFIX, problem, fix)
        pattern = patterns.get(key.text)
        if pattern and not value_problem(value.string) and not pattern.fullmatch(value.string):
            problem = f"the policy does not allow {quoted(value.string)} for {key.text}"
            fix = f"make it match {quoted(pattern.pattern)}"
            subject.report(value or key, Rule.VALUE_PATTERN, problem, fix)


def check_known_identity(subject: Subject, node: Node, identity: str) -> None:
    known = subject.policy.known_identities
    if known is not None and identity not in known and identity not in BUILT_IN_MANAGERS:
        close = nearest(identity, known, 85)
        fix = f"{f'write {close}' if close else 'correct it'}, or add it to known-identities"
        problem = f"the policy does not know the identity {quoted(identity)}"
        subject.report(node, Rule.UNKNOWN_IDENTITY, problem, fix)
