import signal
from pathlib import Path

import pytest

from slicekit.controller.localcluster.ports import reserved_port

# By itself, pytest shows the values of a failed `assert` only in test files, not in their helpers.
_SUPPORT = [each.stem for each in (Path(__file__).parent / "support").iterdir()]
pytest.register_assert_rewrite(*_SUPPORT, "tests.alerts", "tests.traffic", "tests.upgrade")

# A script's background job starts with SIGINT ignored. The processes that tests start would inherit
# that, and never see their Ctrl-C. A handler is not inherited, so with one they get the default.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def idle_port():
    """A loopback port that refuses connections, unless the test itself listens on it."""
    with reserved_port() as port:
        yield port
