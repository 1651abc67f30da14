"""Label selectors and node selector terms."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.reading.nodes import List, Node
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.pairs import check_key, check_labels, check_value, is_list, is_map
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.spelling import nearest
from slicekit.labels.lint.versions import Version
from slicekit.labels.selectors import OPERATORS

_NODE_OPERATORS = (*OPERATORS, "Gt", "Lt")
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")
_OTHER_SPELLINGS = {"=": "In", "==": "In", "equal": "In", "equals": "In", "!=": "NotIn"}


class Condition(NamedTuple):
    """One requirement as it is written, legal or not."""

    node: Node
    key: str
    operator: str
    values: frozenset[str]

    def holds(self, labels: dict[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (self.key in labels) == (self.operator == "Exists")
        return True  # An unknown operator has a finding of its own.

    def __str__(self) -> str:
        values = ",".join(sorted(self.values))
        if self.operator == "In" and len(self.values) == 1:
            return quoted(f"{self.key}={values}")
        return quoted(f"{self.key} {self.operator} {values}".rstrip())


def equalities(labels: Node) -> Iterator[Condition]:
    for key, value in labels.pairs():
        yield Condition(key, key.as_key(), "In", frozenset([value.string]))


def conditions(selector: Node) -> Iterator[Condition]:
    yield from equalities(selector["matchLabels"])
    for each in selector["matchExpressions"].items:
        values = frozenset(value.string for value in each["values"].items)
        if values or each["operator"].text != "In":
            yield Condition(each, each["key"].string, each["operator"].text, values)


def tolerated_before(subject: Subject, minor: int) -> str:
    since = Version(1, minor)
    return f", which servers refuse from {since} on" if subject.version < since else ""


def check_selector(subject: Subject, selector: Node, *, values_since: int = 26) -> None:
    """`values_since` is the release from which the server checks the values of expressions here."""
    if not is_map(subject, selector):
        return
    for key, _ in selector.pairs():
        if key.text not in ("matchLabels", "matchExpressions") and not subject.is_guess:
            close = nearest(key.text, ("matchLabels", "matchExpressions"))
            fix = f"write {close}" if close else "move it under matchLabels"
            problem = f"a label selector has no field {quoted(key.text)}"
            subject.report(key, Rule.SELECTOR_SHAPE, problem, fix)
    check_labels(subject, selector["matchLabels"])
    _check_expressions(subject, selector, OPERATORS, tolerated_before(subject, values_since))


def check_plain_selector(subject: Subject, selector: Node) -> None:
    """Bare pairs, as in a Service or a `nodeSelector`."""
    for name in ("matchLabels", "matchExpressions"):
        if selector[name] and not selector[name].text:
            problem = f"this selector is plain pairs, and takes no {name}"
            fix = "list the labels directly"
            subject.report(selector.key(name), Rule.SELECTOR_SHAPE, problem, fix)
            return
    check_labels(subject, selector)


def check_required_term(subject: Subject, term: Node) -> None:
    _check_node_term(subject, term, tolerated_before(subject, 33))


def check_preferred_term(subject: Subject, term: Node) -> None:
    _check_node_term(subject, term, ", so no node can have it")


def _check_node_term(subject: Subject, term: Node, tolerated: str) -> None:
    if not is_map(subject, term):
        return
    if term["matchLabels"]:
        problem = "a node selector term has no matchLabels"
        fix = "use matchExpressions"
        subject.report(term.key("matchLabels"), Rule.SELECTOR_SHAPE, problem, fix)
    _check_expressions(subject, term, _NODE_OPERATORS, tolerated)
    for field in term["matchFields"].items:
        shape = (field["key"].text, field["operator"].text, len(field["values"].items))
        if shape not in (("metadata.name", "In", 1), ("metadata.name", "NotIn", 1)):
            problem = "matchFields takes only metadata.name, with In or NotIn and one value"
            fix = "use matchExpressions for labels"
            subject.report(field, Rule.SELECTOR_OPERATOR, problem, fix)


def _check_expressions(
    subject: Subject, selector: Node, operators: tuple[str, ...], tolerated: str
) -> None:
    expressions = selector["matchExpressions"]
    if not is_list(subject, expressions):
        return
    for expression in expressions.items:
        if expression and not is_map(subject, expression):
            continue
        key, values = expression["key"], expression["values"]
        if key:
            check_key(subject, key)
        elif not subject.is_guess:
            subject.report(expression, Rule.LABEL_KEY, "the expression has no key", "add `key`")
        if is_list(subject, values):
            for value in values.items:
                check_value(subject, value, key.text, tolerated=tolerated)
        if isinstance(values, List) or not values:
            _check_operator(subject, expression, operators)
    _check_satisfiable(subject, selector)


def _check_operator(subject: Subject, expression: Node, known: tuple[str, ...]) -> None:
    node, values = expression["operator"], expression["values"].items
    operator, rule = node.string, Rule.SELECTOR_OPERATOR
    if operator not in known:
        spellings = {each.lower(): each for each in known} | _OTHER_SPELLINGS
        if close := spellings.get(operator.lower()):
            subject.report(node, rule, f"{quoted(operator)} is no operator", f"write {close}")
        elif not subject.is_guess:
            problem = f"{quoted(operator)} is no operator here" if node else "there is no operator"
            subject.report(node or expression, rule, problem, f"use one of {', '.join(known)}")
    elif operator in ("In", "NotIn"):
        if not values:
            subject.report(node, rule, f"{operator} needs values", "add them, or use Exists")
    elif operator in ("Exists", "DoesNotExist"):
        if values:
            subject.report(node, rule, f"{operator} takes no values", "remove them, or use In")
    elif len(values) != 1:
        subject.report(node, rule, f"{operator} takes exactly one value", "give it one integer")
    elif not _INTEGER.fullmatch(values[0].text):
        problem = f"{operator} compares integers, so {quoted(values[0].text)} matches no node"
        subject.report(values[0], rule, problem, "give it an integer", mild=True)


def _check_satisfiable(subject: Subject, selector: Node) -> None:
    by_key: dict[str, list[Condition]] = {}
    for condition in conditions(selector):
        by_key.setdefault(condition.key, []).append(condition)
    for key, group in by_key.items():
        if len(group) > 1 and not _is_satisfiable(group):
            problem = f"the conditions on {quoted(key)} contradict each other, so nothing matches"
            fix = "remove one: all conditions of a selector must hold at once"
            subject.report(group[-1].node, Rule.SELECTOR_CONTRADICTION, problem, fix)


def _is_satisfiable(group: list[Condition]) -> bool:
    """Whether some value of one label, or its absence, meets every condition."""

    def values_of(operator: str) -> list[frozenset[str]]:
        return [each.values for each in group if each.operator == operator]

    def integers(operator: str) -> list[int]:
        return [int(v) for values in values_of(operator) for v in values if _INTEGER.fullmatch(v)]

    if values_of("DoesNotExist"):
        return not any(each.operator in ("In", "Exists", "Gt", "Lt") for each in group)
    above, below = max(integers("Gt"), default=-(10**20)), min(integers("Lt"), default=10**20)
    if not values_of("In"):
        return below - above > 1
    allowed = frozenset.intersection(*values_of("In")) - frozenset().union(*values_of("NotIn"))
    if integers("Gt") or integers("Lt"):
        return any(_INTEGER.fullmatch(value) and above < int(value) < below for value in allowed)
    return bool(allowed)
