"""Many seeded histories. `HISTORIES=5000 pytest tests/histories` looks further."""

import logging
import os

import pytest
from simulation.history import check_history


@pytest.mark.parametrize("seed", range(5, 5 + int(os.environ.get("HISTORIES", "350"))))
def test_a_history_keeps_every_promise(seed, caplog):
    caplog.set_level(logging.ERROR, "slicekit")
    check_history(seed)
