"""For a selector that matches nothing, the target that it was most likely meant to match.

Most such selectors are right: an operator makes their Pods. So a near miss needs evidence.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.rules.expressions import Condition
from slicekit.labels.lint.rules.selections import Selection, Use
from slicekit.labels.lint.rules.targets import NAMESPACE_NAME, Clause, Index, Target, stem
from slicekit.labels.lint.spelling import Spellings

_NAME_KEYS = ("app", "name", "k8s-app", "app-name", "application", "run", "app.kubernetes.io/name")
_SYNONYMS = dict.fromkeys([*_NAME_KEYS, NAMESPACE_NAME], "name") | {"release": "instance"}
# Patroni, Vault and their like label their own Pods while they run.
_SET_AT_RUN_TIME = re.compile(r"role|leader|master|primary|active|standby", re.IGNORECASE)
_MAX_CONDITIONS = 20


class NearMiss(NamedTuple):
    target: Target
    condition: Condition
    """The first that fails."""
    difference: str
    fix: str


class NearMisses:
    def __init__(self, targets: Sequence[Target], index: Index) -> None:
        self._index = index
        self._beside = Index((each, each.labels | each.beside) for each in targets if each.beside)
        self._named = Index((each, {"": stem(each.name)}) for each in targets if not each.passing)
        keys = {key for each in targets for key in each.labels}
        self._keys_like = cache(Spellings(keys).like)
        self._values_like = cache(Spellings({v for t in targets for v in t.labels.values()}).like)
        self._by_meaning: dict[str, list[str]] = {}
        for key in keys:
            self._by_meaning.setdefault(_meaning(key), []).append(key)

    def of(self, selection: Selection, served: set[Target]) -> Iterator[NearMiss]:
        """The likeliest first. Other selectors of the same use match those in `served`."""
        conditions, scope = selection.conditions, selection.scope
        if not conditions or len(conditions) > _MAX_CONDITIONS:
            return

        def failing(targets: Iterable[Target]) -> Iterator[Target]:
            return (e for e in targets if not all(each.holds(e.labels) for each in conditions))

        if selection.own:
            yield from (_differing(selection, each) for each in failing([selection.own]))
            return
        for target in failing(self._beside.matching(scope, conditions)):
            yield _misplaced(selection, target)
        wanted = [each for each in conditions if each.operator == "In"]
        others = [each for each in conditions if each.operator != "In"]
        for target in failing(self._index.matching(scope, others, [*map(self._slips_of, wanted)])):
            yield _differing(selection, target)
        if selection.use is Use.PEER_NAMESPACE:
            return
        for target in failing(self._related(selection, served)):
            if not _may_be_set_later(miss := _differing(selection, target)):
                yield miss
        for target in self._index.matching(None, conditions) if scope and wanted else ():
            if target not in served:
                yield _elsewhere(selection, target)

    def _slips_of(self, condition: Condition) -> Clause:
        """The label itself, with another spelling of its value, or under another key."""
        key, values = condition.key, condition.values
        keys = {key, *self._keys_like(key), *self._by_meaning.get(_meaning(key), ())[:50]}
        labels = {(each, value) for each in keys for value in values}
        labels.update((key, like) for value in values for like in self._values_like(value))
        return Clause(frozenset(labels))

    def _related(self, selection: Selection, served: set[Target]) -> Iterator[Target]:
        """Those with the selector's own name, or with the application's name and one difference."""
        conditions, scope = selection.conditions, selection.scope
        if selection.use is not Use.PEER:
            namesake = Clause(frozenset([("", stem(selection.name))]))
            yield from self._named.matching(scope, (), [namesake])
        for dropped in conditions:
            rest = [each for each in conditions if each is not dropped]
            if any(each.key in _NAME_KEYS and each.operator == "In" for each in rest):
                for each in self._index.matching(scope, rest):
                    # With another value and a selector of its own, it is another component.
                    is_sibling = each in served and dropped.key in each.labels
                    if not is_sibling and not each.passing:
                        yield each


def _meaning(key: str) -> str:
    return _SYNONYMS.get(key) or key.rpartition("/")[2]


def _failing(selection: Selection, target: Target) -> Condition:
    return next(each for each in selection.conditions if not each.holds(target.labels))


def _may_be_set_later(miss: NearMiss) -> bool:
    _, key, _, values = miss.condition
    return key not in miss.target.labels and any(map(_SET_AT_RUN_TIME.search, (key, *values)))


def _misplaced(selection: Selection, target: Target) -> NearMiss:
    condition = _failing(selection, target)
    if selection.use.selects == "Service":
        difference = f"has {condition} in its selector, not among its labels"
        return NearMiss(target, condition, difference, "add the label to the Service's metadata")
    difference = f"has {condition} on itself, not on its Pods"
    return NearMiss(target, condition, difference, "add the label to the Pod template")


def _differing(selection: Selection, target: Target) -> NearMiss:
    condition = _failing(selection, target)
    key, labels = condition.key, target.labels
    if key not in labels:
        same_value = [each for each in labels if labels[each] in condition.values]
        asked = {each.key for each in selection.conditions}
        key = next((each for each in same_value if each not in asked), key)
    if key in labels:
        difference = f"has {quoted(f'{key}={labels[key]}')} where {condition} is wanted"
    else:
        difference = f"lacks {condition}"
    return NearMiss(target, condition, difference, "make the selector and the labels agree")


def _elsewhere(selection: Selection, target: Target) -> NearMiss:
    can_reach = selection.use in (Use.PEER, Use.POD_MONITOR, Use.SERVICE_MONITOR)
    fix = "name that namespace in a namespaceSelector" if can_reach else "put both in one namespace"
    difference = f"has these labels, but is in the namespace {quoted(target.namespace)}"
    return NearMiss(target, selection.conditions[0], difference, fix)
