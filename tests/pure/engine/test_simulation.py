"""Seeded histories through the real engine. SIMULATED_HISTORIES sets how many."""

import logging
import os

import pytest
from simulation.history import fails, random_steps, replay, shorten

HISTORIES = int(os.environ.get("SIMULATED_HISTORIES", "1000"))
PARTS = 10


@pytest.mark.parametrize("part", range(PARTS))
def test_the_promises_hold_in_any_history(part, caplog):
    caplog.set_level(logging.ERROR, "slicekit")
    for seed in range(part, HISTORIES, PARTS):
        if fails(seed, random_steps(seed)):
            steps = shorten(seed, random_steps(seed))
            print(f"To see it again, call simulation.history.replay({seed}, {steps})")
            replay(seed, steps)
            pytest.fail(f"history {seed} failed, but not when it was replayed")
