"""One process: real engines, with stand-ins for the watches, the writer and the event loop."""

import contextvars
import math
from collections import Counter

import orjson

from slicekit.controller.cache.dependencies import current_call
from slicekit.controller.cache.views import Lag
from slicekit.controller.engine.engine import Engine
from slicekit.controller.kinds import split_key
from slicekit.controller.kube.fields import decoder
from slicekit.controller.writing.batching import BUSY_PROCESS, Activity

LISTING = Lag("listing", is_usable=False)
CATCHING_UP = Lag("catching up", is_usable=False)


class Watch:
    """Follows one kind's log, an event at a time. It starts with a list, in two steps."""

    def __init__(self, store, kind, on_lag):
        self.kind, self._store, self._on_lag = kind, store, on_lag
        self._log, self._decode = store.logs[kind.plural], decoder(kind)
        self.is_silent = False
        """If so it delivers nothing, and nobody notices."""
        self._position = None
        self._listed = None
        self._catch_up_to = 0
        self._has_listed = False
        self._failing_since = None

    @property
    def has_news(self):
        is_behind = self._position is None or self._position < len(self._log)
        return is_behind and self._failing_since is None and not self.is_silent

    def lag(self, namespace="", name=""):
        is_behind = self._catch_up_to and (self._position or 0) < self._catch_up_to
        if self._failing_since is not None:
            return Lag("the watch fails", self._has_listed and not is_behind, self._failing_since)
        return LISTING if not self._has_listed else CATCHING_UP if is_behind else None

    def lags(self):
        return filter(None, [self.lag()])

    def deliver(self):
        before = self.lag()
        if self._position is not None:
            key, encoded, is_deletion = self._log[self._position]
            self._position += 1
            (self._remove if is_deletion else self._put)(key, self._decode(encoded), encoded)
        elif self._listed is None:
            held = self._list_started()
            self._listed = len(self._log), dict(self._store.objects[self.kind.plural]), held
        else:
            (self._position, objects, held), self._listed = self._listed, None
            for key, obj in objects.items():
                self._put(key, self._decode(encoded := orjson.dumps(obj)), encoded)
            self._has_listed = True
            self._list_ended(held - objects.keys())
        if self.lag() != before:
            self._on_lag()

    def deliver_part(self, count):
        """The first pages of a list, which then has to start again."""
        for key, obj in list(self._store.objects[self.kind.plural].items())[:count]:
            self._put(key, self._decode(encoded := orjson.dumps(obj)), encoded)

    def expire(self):
        self._position = self._listed = None

    def catch_up(self):
        self._catch_up_to = len(self._log)
        self._on_lag()

    def set_failing(self, since):
        self._failing_since = since
        self._on_lag()

    def close(self):
        self._failing_since = math.inf


class View(Watch):
    def __init__(self, store, kind, on_change, on_lag):
        super().__init__(store, kind, on_lag)
        self.objects = {}
        self.claims = Counter()
        self.on_change = on_change

    def acquire(self, namespace, name=""):
        self.claims[namespace, name] += 1

    def release(self, namespace, name=""):
        self.claims -= Counter([(namespace, name)])

    def get(self, key):
        return self.objects.get(key)

    def keys(self, namespace):
        return [key for key in self.objects if namespace in ("", split_key(key)[0])]

    def candidates(self, namespace, selector):
        return self.keys(namespace)

    def _put(self, key, obj, encoded):
        old, self.objects[key] = self.objects.get(key), obj
        if old != obj:
            self.on_change(key, old, obj)

    def _remove(self, key, *_):
        if old := self.objects.pop(key, None):
            self.on_change(key, old, None)

    def _list_started(self):
        return set(self.objects)

    def _list_ended(self, gone):
        for key in sorted(gone):
            self._remove(key)


class ChildWatch(Watch):
    """It ignores the label selector, which only spares the cache what it would ignore anyway."""

    def __init__(self, store, kind, sink, on_lag):
        super().__init__(store, kind, on_lag)
        self._sink, self._put = sink, sink.put

    def _remove(self, key, obj, encoded):
        self._sink.remove(key, obj)

    def _list_started(self):
        return self._sink.list_started("")

    def _list_ended(self, gone):
        self._sink.list_ended("", gone)


class Pending:
    """What a simulated feed or trigger awaits while it has nothing to give."""

    def __await__(self):
        yield


class Job:
    """A poll or a generator. `advance` runs it to its next value, and applies that."""

    def __init__(self, jobs, values, call, on_value, on_end):
        self._jobs, self._values, self._on_value, self._on_end = jobs, values, on_value, on_end
        self._context = contextvars.Context()
        self._context.run(current_call.set, call)
        self._awaited = None
        jobs.append(self)

    def cancel(self):
        if self in self._jobs:
            self._jobs.remove(self)

    def advance(self):
        """False if it is waiting."""
        try:
            return self._context.run(self._advance)
        except BaseException as error:
            if isinstance(error, AssertionError):
                raise
            self.cancel()
            self._on_end(None if isinstance(error, StopAsyncIteration) else error)
            return True

    def _advance(self):
        self._awaited = self._awaited or anext(self._values)
        try:
            self._awaited.send(None)
        except StopIteration as given:
            self._awaited = None
            for _ in self._on_value(given.value):
                pass
            return True
        return False


class Process:
    """Implements `Caches`, `Outbox` and `Runner`. Nothing happens until the test makes it."""

    def __init__(self, store, controllers, settings):
        self.watches, self.jobs, self.engines = [], [], []
        self.waiting = {}
        """The requesters in the queue, and whether each is urgent."""
        self.is_leading = False
        self._store = store
        self._activity = Activity(*BUSY_PROCESS)
        for controller in controllers:
            parts = {"caches": self, "outbox": self, "runner": self, "shared": None}
            self.engines.append(
                Engine(
                    controller, settings, **parts, peers=lambda: self.engines, on_work=lambda: None
                )
            )

    def set_leading(self, is_leading):
        self.is_leading = is_leading
        for watch in self.watches if is_leading else ():
            watch.catch_up()
        for engine in self.engines:
            engine.set_leading(is_leading)

    def watch_of(self, kind):
        return next(watch for watch in self.watches if watch.kind == kind)

    def view(self, kind, on_change, on_lag, *, cluster=""):
        self.watches.append(View(self._store, kind, on_change, on_lag))
        return self.watches[-1]

    def feed(self, kind, selector, sink, on_lag):
        self.watches.append(ChildWatch(self._store, kind, sink, on_lag))
        return self.watches[-1]

    def submit(self, requester, namespace, *, is_urgent):
        self.waiting[requester] = is_urgent

    def withdraw(self, requester):
        self.waiting.pop(requester, None)

    def is_waiting(self, requester):
        return requester in self.waiting

    def is_busy(self, now):
        return self._activity.is_busy(now)

    def record_child_write(self, now):
        self._activity.record(now)

    def poll(self, source, owner, call, on_items, on_end, *, is_retry):
        async def answer():
            yield await source.fetch(owner)

        return Job(self.jobs, answer(), call, on_items, on_end).cancel

    def iterate(self, generator, owner, call, on_value, on_end):
        return Job(self.jobs, generator(owner), call, on_value, on_end).cancel
