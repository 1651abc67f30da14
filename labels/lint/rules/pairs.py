"""The type and syntax of label keys and values."""

import re
from functools import lru_cache
from typing import Literal

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.reading import templates
from slicekit.labels.lint.reading.nodes import ABSENT, List, Map, Node, Scalar
from slicekit.labels.lint.reading.scalars import resolve
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.syntax import MAX_NAME, key_problem, value_problem

FLUX_VARIABLE = "variable"
"""What a finding is about if Flux can fill the placeholder in."""
# Cilium, Kyverno, Argo and others extend labels with sources, wildcards and variables.
_DIALECT = re.compile(r"[:*?$({<]")


def check_labels(subject: Subject, labels: Node) -> None:
    """A mapping of labels, or a selector that is written as one."""
    if not is_map(subject, labels):
        return
    written: dict[str, Scalar] = {}
    for key, value in labels.pairs():
        if key.text not in written and _is_plainly_legal(key.text, value.text):
            written[key.text] = key
            subject.keys.setdefault(key.text, []).append(key)
            continue
        name = key.as_key()
        if not key:
            subject.report(key, Rule.LABEL_TYPE, "a label key is null", "quote it or name it")
            continue
        if name != key.text:
            text = key.text[:80]
            problem = f"the key {text} is read as {key.type_name} and stored as {quoted(name)}"
            subject.report(key, Rule.REWRITTEN_KEY, problem, f'quote it: "{text}"')
        if name in written:
            _duplicate(subject, written[name], key)
        written[name] = key
        _check_key_text(subject, key, name)
        # An alias leads back to its anchor, but the mistake is where it is used.
        check_value(subject, value, name, where=value if value and value.at > key.at else key)


@lru_cache(4096)
def _is_plainly_legal(key: str, value: str) -> bool:
    """Whether both are legal strings even without quotes, as nearly all labels are."""
    are_strings = isinstance(resolve(key), str) and isinstance(resolve(value), str)
    return are_strings and not key_problem(key) and not value_problem(value)


def check_key(subject: Subject, key: Node, *, tolerated: str = "") -> None:
    """A key that is the value of a field, such as `topologyKey`."""
    if not key or _is_string(subject, key, key, "a label key"):
        _check_key_text(subject, key, key.string, tolerated)


def check_value(
    subject: Subject, value: Node, key: str, *, where: Node = ABSENT, tolerated: str = ""
) -> None:
    """`tolerated` says why the server accepts illegal text here, if it does."""
    where = value if where is ABSENT else where
    if not value:
        if not subject.is_fragment:  # In a patch, null removes the label.
            problem = f"{quoted(key)} is null, which `create` stores as empty and `apply` drops"
            subject.report(where, Rule.NULL_VALUE, problem, 'give it a value, or write ""')
        return
    is_string = _is_string(subject, value, where, f"the value of {quoted(key)}")
    problem_with_text = value_problem(value.text)
    if problem_with_text and not _is_no_literal(subject, value):
        problem = f"the value {quoted(value.text)} {problem_with_text}{tolerated}"
        mild = bool(tolerated) and is_string
        subject.report(where, Rule.LABEL_VALUE, problem, _repair(value.text), mild=mild)


def is_map(subject: Subject, node: Node) -> bool:
    """Whether there is a mapping to look into. Reports anything else but null, and lost keys."""
    # A missing `---` repeats every field of an object, and is one mistake.
    for lost, winner in [e for e in node.shadowed if e[0].text == "kind"] or node.shadowed:
        _duplicate(subject, lost, winner)
    fix = "write `key: value` lines, with a space after ':'"
    return isinstance(node, Map) or _refuse(subject, node, "a mapping", fix)


def is_list(subject: Subject, node: Node) -> bool:
    fix = "put it in [ ], or start each item with '- '"
    return isinstance(node, List) or _refuse(subject, node, "a list", fix)


def _refuse(subject: Subject, node: Node, wanted: str, fix: str) -> Literal[False]:
    if node and not subject.is_guess and not _is_no_literal(subject, node):
        subject.report(node, Rule.LABEL_TYPE, f"{node.type_name} stands where {wanted} must", fix)
    return False


def _is_string(subject: Subject, node: Node, where: Node, what: str) -> bool:
    if not isinstance(node, Scalar):
        if not subject.is_guess:
            problem = f"{what} is {node.type_name}, not a string"
            subject.report(where, Rule.LABEL_TYPE, problem, "give it one string")
        return False
    if isinstance(node.value, str):
        return True
    problem = f"{what} is read as {node.type_name}, not a string"
    is_reported = subject.report(where, Rule.LABEL_TYPE, problem, f'quote it: "{node.text[:80]}"')
    if is_reported and not subject.is_guess:
        subject.unquoted.append(node)
    return False


def _check_key_text(subject: Subject, node: Node, key: str, tolerated: str = "") -> None:
    problem = key_problem(key)
    if not problem:
        subject.keys.setdefault(key, []).append(node)
    elif not _is_no_literal(subject, node):
        fix = "write a name of up to 63 characters, alone or after a prefix as in example.com/name"
        problem = f"the key {quoted(key)} {problem}{tolerated}"
        subject.report(node, Rule.LABEL_KEY, problem, fix, mild=bool(tolerated))


def _is_no_literal(subject: Subject, node: Node) -> bool:
    """Whether illegal text stands for other text. Reports a placeholder that was never filled."""
    if subject.is_guess:
        return bool(_DIALECT.search(node.text))
    if subject.manifest.is_encrypted and node.text.startswith("ENC["):
        return True
    if advice := templates.variable_advice(node.text):
        if not (subject.origin.overlay.has_variables and "$(" in node.text):
            problem = f"{quoted(node.text)} holds a variable, which a server would refuse"
            about = FLUX_VARIABLE * ("${" in node.text)
            subject.origin.report(node, Rule.UNRENDERED_TEMPLATE, problem, advice, about=about)
        return True
    if "{" in node.text and templates.has_placeholder(node.text):
        problem = f"{templates.PROBLEM}: a server would refuse {quoted(node.text)}"
        subject.report(node, Rule.UNRENDERED_TEMPLATE, problem, templates.FIX)
        return True
    return False


def _repair(value: str) -> str:
    if len(value) > MAX_NAME:
        return "shorten it, or move it to an annotation"
    legal = re.sub(r"[^-A-Za-z0-9_.]+", "_", value).strip("-_.")
    return f"write {quoted(legal)}, or move it to an annotation" if legal else "use an annotation"


def _duplicate(subject: Subject, lost: Scalar, winner: Scalar) -> None:
    name = quoted(lost.as_key())
    if winner.text == "<<":
        problem = f"kubectl lets the << below override {name}"
        subject.report(lost, Rule.DUPLICATE_KEY, problem, "move the << above the key")
    else:
        problem = f"{name} is given twice, and kubectl keeps only the last"
        fix = "put --- between the objects" if lost.text == "kind" else "keep one"
        subject.report(winner, Rule.DUPLICATE_KEY, problem, fix)
