"""Selectors, and the two indexes against a plain scan."""

import random

import pytest

from slicekit.controller.cache.matching import SelectorIndex
from slicekit.controller.cache.store import Store
from slicekit.controller.encoding import canonical
from slicekit.labels import Selector

KEYS, VALUES, NAMESPACES = "abc", ["x", "y", ""], ["one", "two"]


def selector(*expressions):
    fields = ("key", "operator", "values")
    return Selector.from_spec(
        {"matchExpressions": [dict(zip(fields, each, strict=False)) for each in expressions]}
    )


def some_selector(chance):
    def expression():
        operator = chance.choice(["In", "In", "NotIn", "Exists", "DoesNotExist"])
        values = chance.sample(VALUES, chance.randint(1, 2)) if operator.endswith("In") else []
        return chance.choice(KEYS), operator, values

    return selector(*(expression() for _ in range(chance.randint(0, 3))))


def some_labels(chance):
    return {key: chance.choice(VALUES) for key in KEYS if chance.random() < 0.7}


@pytest.mark.parametrize(
    ("expression", "text", "verdicts"),
    [
        (("a", "In", ["x"]), "a=x", [True, False, False]),
        (("a", "In", ["y", "x"]), "a in (x,y)", [True, True, False]),
        (("a", "NotIn", ["x"]), "a!=x", [False, True, True]),
        (("a", "Exists"), "a", [True, True, False]),
        (("a", "DoesNotExist"), "!a", [False, False, True]),
    ],
)
def test_each_operator(expression, text, verdicts):
    assert str(selector(expression)) == text
    assert list(map(selector(expression).matches, [{"a": "x"}, {"a": "y"}, {}])) == verdicts


@pytest.mark.parametrize(
    "expression",
    [("a", "In", ["x),b"]), ("a,b", "Exists"), ("a", "In"), ("a", "Exists", ["x"]), ("a", "Gt")],
)
def test_what_would_change_the_meaning_of_the_text_is_refused(expression):
    with pytest.raises(ValueError, match=r"selector|operator"):
        selector(expression)


@pytest.mark.parametrize("seed", range(5))
def test_the_selector_index_finds_each_match_once(seed):
    chance, index, held = random.Random(seed), SelectorIndex(), {}
    for _ in range(400):
        holder = chance.randrange(40)
        if holder in held:
            index.remove(holder, *held.pop(holder))
        else:
            held[holder] = chance.choice(["", *NAMESPACES]), some_selector(chance)
            index.add(holder, *held[holder])
        namespace, labels = chance.choice(NAMESPACES), some_labels(chance)
        assert sorted(index.matching(namespace, labels)) == [
            holder
            for holder, (scope, each) in sorted(held.items())
            if scope in ("", namespace) and each.matches(labels)
        ]


@pytest.mark.parametrize("seed", range(5))
def test_the_stores_label_index_misses_no_match_whenever_it_is_first_used(seed):
    chance, store, held = random.Random(seed), Store(), {}
    for step in range(400):
        key = f"{chance.choice(NAMESPACES)}/{chance.randrange(3 + 5 * seed)}"
        if chance.random() < 0.4:
            held.pop(key, None)
            store.remove(key)
        else:
            held[key] = some_labels(chance)
            obj = {"metadata": {"labels": held[key]}}
            store.put(key, canonical(obj), obj)
        if step >= 20 * seed:
            scope, wanted = chance.choice(["", *NAMESPACES]), some_selector(chance)
            demands = Selector(tuple(r for r in wanted.requirements if r.operator == "In"))
            assert store.candidates(scope, wanted) == {
                key for key in held if key.startswith(scope) and demands.matches(held[key])
            }
