"""Finding the Services of one Pod."""

import pytest

from slicekit.controller.cache.matching import SelectorIndex
from slicekit.labels import Selector


def labels_of(number):
    """As Helm charts label: all share one pair, and a tenth share another."""
    return {
        "app.kubernetes.io/component": f"tier-{number % 10}",
        "app.kubernetes.io/instance": "shop",
        "app.kubernetes.io/name": f"web-{number}",
    }


@pytest.mark.parametrize("selectors", [100, 10_000])
def test_matching(benchmark, selectors):
    index = SelectorIndex()
    for number in range(selectors):
        index.add(number, "shop", Selector.from_labels(labels_of(number)))
    labels = labels_of(42) | {"pod-template-hash": "7d9c8b6f54", "version": "1.4.2"}
    found = benchmark.pedantic(index.matching, ["shop", labels], rounds=200, iterations=100)
    assert found == [42]
