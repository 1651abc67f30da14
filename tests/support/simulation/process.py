"""One process: a real `Manager`, with a client for each store."""

import asyncio
import functools
import gc
import math
import types

from slicekit.controller import Controller
from slicekit.controller.runtime.manager import Manager

_CODE = {
    types.CoroutineType: "cr_code",
    types.AsyncGeneratorType: "ag_code",
    types.GeneratorType: "gi_code",
    types.FrameType: "f_code",
}
_CACHED = type(functools.cache(print))
_NOT_STATE = (type, types.ModuleType, types.CodeType, asyncio.AbstractEventLoop, Controller)


class Process:
    """It stands by until it is told to lead."""

    def __init__(self, loop, clients, controllers, settings):
        """`clients` are by the name of their cluster, which for the local one is empty."""
        self.clients = clients
        remotes = {name: client for name, client in clients.items() if name}
        self.manager = loop.call(Manager, clients[""], controllers, settings, remotes=remotes)
        self._loop = loop
        self._task = loop.create_task(self.manager.run())
        self._task.add_done_callback(self._ended)

    def link(self, kind, cluster=""):
        return self.clients[cluster].links[kind.plural]

    def lead(self, seconds=math.inf):
        self._loop.call(self.manager.lead, self._loop.now + seconds)

    def take_over(self):
        self._loop.call(self.manager.catch_up)
        self.lead()

    def follow(self):
        """Does not wait for the requests in flight."""
        self._loop.call(lambda: self._loop.create_task(self.manager.follow()))
        self._loop.run_for(0)  # A request that has been begun is sent on the loop's next turn.

    def kill(self):
        """The requests that it has sent may still land."""
        for client in self.clients.values():
            client.cut_off()
        self._task.cancel()

    def reachable(self):
        """Every object that the process keeps, short of bounded memos and the test's own."""
        seen, pending = {}, [self.manager, self._task]
        while pending:
            each = pending.pop()
            if id(each) in seen or _is_foreign(each):
                continue
            seen[id(each)] = each
            if isinstance(each, types.FunctionType):
                pending += each.__closure__ or ()
            else:
                pending += gc.get_referents(each)
                if isinstance(each, dict):  # The collector passes over keys that are strings.
                    pending += each
        return list(seen.values())

    def remembered(self, pattern):
        """The matches of a compiled pattern in all the text that the process keeps."""
        texts = (each for each in self.reachable() if isinstance(each, str))
        return set(pattern.findall("\n".join(texts)))

    def _ended(self, task):
        if not task.cancelled():
            error = AssertionError(f"the process has exited: {task.exception()!r}")
            error.__cause__ = task.exception()
            self._loop.errors.append(error)


def _is_foreign(thing):
    kind = type(thing)
    if kind in _CODE:
        return "/tests/" in getattr(thing, _CODE[kind]).co_filename
    if kind is _CACHED:
        return thing.cache_info().maxsize is not None
    module = thing.__module__ if kind is types.FunctionType else kind.__module__
    return isinstance(thing, _NOT_STATE) or str(module).startswith(("simulation", "tests", "test_"))
