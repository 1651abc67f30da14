"""A few seeded histories, and proof that the checker can fail. `tests/histories/` runs many."""

import math

import pytest
from simulation.checker import Lateness
from simulation.history import broken_promise, check_history

from slicekit.controller.engine import status
from slicekit.controller.sources.removals import Removals
from slicekit.controller.writing import writer
from slicekit.controller.writing.children import Children
from slicekit.controller.writing.retention import Retention

ONE_PLACE = {"shared": 1, "reserved": 1, "total": 1}
CATALOG_OF_MEMBERS = 6
"""A seed whose three owners have a few items, each under a name of its own."""


@pytest.mark.parametrize("seed", range(5))
def test_a_history_keeps_every_promise(seed):
    check_history(seed)


@pytest.mark.parametrize(
    ("promise", "fault", "steps"),
    [
        (
            "Ready is true",
            (status, "READY_DELAY", math.inf),
            [("toggle_writes", 2, 0), ("churn", 0, 0)],
        ),
        (
            "trouble delays no other owner",
            (writer, "FairQueue", lambda queue=writer.FairQueue, **_: queue(**ONE_PLACE)),
            [("toggle_writes", 2, 0), ("churn", 0, 0)],
        ),
        (
            "gone names are forgotten",
            (Children, "_drop_if_empty", lambda *_: None),
            [("pass_names", 2, 0)],
        ),
        (
            "removal needs evidence",
            (Retention, "retain", lambda *_: False),
            [("lose_data", 0, 2)],
        ),
        (
            "removal needs evidence",
            (Removals, "record_flaws", lambda *_: None),
            [("change_calm", 0, 11), ("spoil", 0, 2)],
        ),
    ],
    ids=["ready", "delay", "memory", "service", "malformed"],
)
@pytest.mark.long
def test_the_checker_notices_a_broken_promise(promise, fault, steps, monkeypatch):
    assert broken_promise(CATALOG_OF_MEMBERS, steps) is None
    monkeypatch.setattr(*fault)
    assert broken_promise(CATALOG_OF_MEMBERS, steps) == promise


def test_an_item_is_as_late_as_its_stored_value_is_old():
    lateness = Lateness()
    for second in range(10):
        lateness.update(second, desired={"key": frozenset([second])})
    assert lateness.since == {"key": 0}
    lateness.update(10, stored={"key": frozenset([3])})
    assert lateness.since == {"key": 4}
    lateness.update(11, stored={"key": frozenset([9])})
    assert lateness.since == {}
