"""An event loop that never waits: its clock jumps to the next timer."""

import asyncio
import time
from contextlib import contextmanager

# Reading the clock takes time, so that code which works until its turn is over does stop.
_READ_SECONDS = 1e-6
_MOST_TURNS_WITHOUT_REST = 100_000


class VirtualLoop(asyncio.BaseEventLoop):
    """It runs only within `run_for` and `complete`. Meanwhile `time.monotonic` is its clock."""

    def __init__(self):
        super().__init__()
        self.now = 1000.0
        self.errors = []
        """What no task or callback has caught. The next run raises the first."""
        self.resumed = asyncio.Event()
        self._selector = self
        self._busy_turns = 0
        self.set_exception_handler(self._record_error)

    def time(self):
        return self.now

    def run_for(self, seconds):
        self.resumed.set()
        self.resumed.clear()
        self.call_later(seconds, self.stop)
        with self._as_the_clock():
            self.run_forever()

    def complete(self, coroutine):
        with self._as_the_clock():
            return self.run_until_complete(coroutine)

    def call(self, function, *arguments, **options):
        """Calls a function that needs a running loop or its clock. No time passes."""

        async def calling():
            return function(*arguments, **options)

        return self.complete(calling())

    def select(self, timeout):
        """As the loop's selector."""
        assert timeout is not None, "every task waits, and there is no timer"
        self._busy_turns = 0 if timeout else self._busy_turns + 1
        assert self._busy_turns < _MOST_TURNS_WITHOUT_REST, "the event loop never rests"
        self.now += timeout
        return ()

    @contextmanager
    def _as_the_clock(self):
        real, time.monotonic = time.monotonic, self._read
        try:
            yield
        finally:
            time.monotonic = real
        if self.errors:
            error, self.errors = self.errors[0], []
            raise error

    def _read(self):
        self.now += _READ_SECONDS
        return self.now

    def _record_error(self, _, context):
        self.errors.append(context.get("exception") or AssertionError(context["message"]))

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


async def until_resumed():
    """Returns when the test next lets time pass, having perhaps changed something."""
    await asyncio.get_running_loop().resumed.wait()


async def forever():
    await asyncio.Event().wait()
