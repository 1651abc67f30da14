"""For a selector that matches nothing, the target that it was most likely meant to match.

Most such selectors are right: an operator makes their Pods. So a near miss needs evidence.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.rules.expressions import Condition
from slicekit.labels.lint.rules.registry import NAME_KEYS, NAMESPACE_NAME
from slicekit.labels.lint.rules.selections import Selection, Use
from slicekit.labels.lint.rules.targets import Clause, Index, Target
from slicekit.labels.lint.spelling import Spellings

_KIND_SUFFIX = re.compile(r"[-.](?:svc|service|headless|pdb|deploy|deployment|sts|monitor)$")
_SYNONYMS = dict.fromkeys([*NAME_KEYS, NAMESPACE_NAME], "name") | {"release": "instance"}
# Patroni, Vault and their like label their own Pods while they run.
_SET_AT_RUN_TIME = re.compile(r"role|leader|master|primary|active|standby", re.IGNORECASE)
_MAX_CONDITIONS = 20


class NearMiss(NamedTuple):
    target: Target
    condition: Condition
    """The first that fails."""
    difference: str
    fix: str
    is_sure: bool = False
    """No other target can be meant, such as one that an operator makes."""


class NearMisses:
    def __init__(self, targets: Sequence[Target], index: Index) -> None:
        self._index = index
        self._beside = Index((each, each.labels | each.beside) for each in targets if each.beside)
        lasting = (each for each in targets if not each.passing)
        self._named = Index((each, {"": _stem(each.origin.name)}) for each in lasting)
        keys = {key for each in targets for key in each.labels}
        self._keys_like = cache(Spellings(keys).like)
        self._values_like = cache(Spellings({v for t in targets for v in t.labels.values()}).like)
        self._by_meaning: dict[str, list[str]] = {}
        for key in keys:
            self._by_meaning.setdefault(_meaning(key), []).append(key)

    def of(self, selection: Selection, served: set[Target]) -> Iterator[NearMiss]:
        """The likeliest first. Other selectors of the same use match those in `served`."""
        conditions, scope, home = selection.conditions, selection.scope, selection.origin.home
        use, own = selection.use, selection.own
        if len(conditions) > _MAX_CONDITIONS:
            return

        def differing(targets: Iterable[Target], is_sure: bool = False) -> Iterator[NearMiss]:
            failing = (e for e in targets if not all(each.holds(e.labels) for each in conditions))
            return (_differing(selection, each)._replace(is_sure=is_sure) for each in failing)

        if own and (use is Use.SPREAD or (use is Use.ANTI_AFFINITY and _resembles(selection, own))):
            yield from differing([own])
        yield from map(_misplaced, differing(self._beside.matching(home, scope, conditions)))
        slips = [self._slips_of(each) for each in conditions if each.operator == "In"]
        others = [each for each in conditions if each.operator != "In"]
        yield from differing(self._index.matching(home, scope, others, *slips), True)
        if selection.kind in ("Namespace", "ClusterRole", "PersistentVolume"):
            return  # Most of these are not in any one repository.
        if use is Use.OTHER:  # Such as the monitors that no Prometheus beside them selects.
            beside = (e for e in self._index.matching(home, scope, ()) if e.origin.home == home)
            yield from differing(each for each in beside if each not in served)
        if use is not Use.PEER and not own:
            named = Clause([("", _stem(selection.origin.name))])
            namesakes = differing(self._named.matching(home, scope, (), named), True)
            yield from filter(_stays_so, namesakes)
        yield from filter(_stays_so, differing(self._siblings(selection, served)))
        for target in self._index.matching(home, None, conditions) if scope and slips else ():
            is_near = target.origin.build is selection.origin.build or use is Use.MONITOR
            if is_near and target not in served:
                yield _elsewhere(selection, target)

    def _slips_of(self, condition: Condition) -> Clause:
        """The label itself, with another spelling of its value, or under another key."""
        key, values = condition.key, condition.values
        keys = {key, *self._keys_like(key), *self._by_meaning.get(_meaning(key), ())[:50]}
        labels = {(each, value) for each in keys for value in values}
        labels.update((key, like) for value in values for like in self._values_like(value))
        return Clause(labels)

    def _siblings(self, selection: Selection, served: set[Target]) -> Iterator[Target]:
        """Those with the application's name and one difference."""
        conditions, scope = selection.conditions, selection.scope
        for dropped in conditions:
            rest = [each for each in conditions if each is not dropped]
            if any(each.key in NAME_KEYS and each.operator == "In" for each in rest):
                for each in self._index.matching(selection.origin.home, scope, rest):
                    # With another value and a selector of its own, it is another component.
                    is_sibling = each in served and dropped.key in each.labels
                    if not is_sibling and not each.passing:
                        yield each


def _stem(name: str) -> str:
    """The name that `cart-svc` and `cart-deployment` share."""
    return _KIND_SUFFIX.sub("", name)


def _resembles(selection: Selection, own: Target) -> bool:
    """Whether an anti-affinity is meant for its own Pods, rather than for another application's."""
    condition = next((each for each in selection.conditions if not each.holds(own.labels)), None)
    if not condition or condition.operator != "In":
        return False
    if condition.values & {own.origin.name, *own.labels.values()}:
        return True
    has = own.labels.get(condition.key, "")
    agrees = any(e.operator == "In" and e.holds(own.labels) for e in selection.conditions)
    return agrees and any(has in value or value in has for value in condition.values)


def _meaning(key: str) -> str:
    return _SYNONYMS.get(key) or key.rpartition("/")[2]


def _stays_so(miss: NearMiss) -> bool:
    _, key, _, values = miss.condition
    return key in miss.target.labels or not any(map(_SET_AT_RUN_TIME.search, (key, *values)))


def _misplaced(miss: NearMiss) -> NearMiss:
    target, condition, *_ = miss
    if target.kind == "Service":
        difference = f"has {condition} in its selector, not among its labels"
        return NearMiss(target, condition, difference, "add the label to the Service's metadata")
    difference = f"has {condition} on itself, not on its Pods"
    return NearMiss(target, condition, difference, "add the label to the Pod template", True)


def _differing(selection: Selection, target: Target) -> NearMiss:
    condition = next(each for each in selection.conditions if not each.holds(target.labels))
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
    can_reach = selection.use not in (Use.SERVICE, Use.BACKEND, Use.BUDGET, Use.POLICY, Use.SPREAD)
    fix = "name that namespace in a namespaceSelector" if can_reach else "put both in one namespace"
    difference = f"has these labels, but is in the namespace {quoted(target.origin.namespace)}"
    return NearMiss(target, selection.conditions[0], difference, fix)
