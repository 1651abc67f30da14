import gc

import pytest

QUICK_SEEDS = 1

# At the default of 700, collections go through pytest's own objects again and again.
gc.set_threshold(20_000)


def pytest_itemcollected(item):
    """Of a property test's seeds, `make test-pure` runs only the first."""
    seed = item.callspec.params.get("seed") if hasattr(item, "callspec") else None
    if isinstance(seed, int) and seed >= QUICK_SEEDS:
        item.add_marker(pytest.mark.long)
