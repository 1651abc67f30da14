import signal

import pytest

from slicekit.controller.localcluster.ports import reserved_port

pytest.register_assert_rewrite("waiting")

# A script's background job starts with SIGINT ignored. The processes that tests start would inherit
# that, and never see their Ctrl-C. A handler is not inherited, so with one they get the default.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def idle_port():
    """A loopback port that refuses connections, unless the test itself listens on it."""
    with reserved_port() as port:
        yield port
