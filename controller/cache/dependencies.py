"""Remembering what each call of a controller's function read, so as to repeat only that call."""

from collections.abc import Callable
from contextvars import ContextVar

from slicekit.controller.problems import Problem

current_call: ContextVar["Call | None"] = ContextVar("current_call", default=None)


class Call:
    """One call of a controller's function. Inside `run`, reads and warnings are put down to it."""

    __slots__ = ("_topics", "is_waiting", "warnings")

    def __init__(self) -> None:
        self.is_waiting = False
        """Whether it has needed a cache that is not complete. Then its outcome means nothing."""
        self.warnings: list[Problem] | None = None
        # Most calls read one thing or none, so a list is made only for the second.
        self._topics: Topic | list[Topic] | None = None

    def invalidate(self) -> None:
        """Something that it read has changed."""
        raise NotImplementedError

    def warn(self, problem: Problem) -> None:
        if self.warnings is None:
            self.warnings = []
        self.warnings.append(problem)

    def record_waiting(self) -> None:
        self.is_waiting = True

    def check_answered(self) -> None:
        """Call it before using a result, since the function may have caught NotCached."""
        if self.is_waiting:
            raise NotCached

    def depend_on(self, topic: "Topic") -> None:
        if self in topic.calls:
            return
        topic.calls[self] = None
        if self._topics is None:
            self._topics = topic
        elif isinstance(self._topics, list):
            self._topics.append(topic)
        else:
            self._topics = [self._topics, topic]

    def reset(self) -> None:
        """Forgets its reads and warnings, before it runs again or when it is no longer needed."""
        topics, self._topics, self.warnings = self._topics, None, None
        self.is_waiting = False
        for topic in topics if isinstance(topics, list) else (topics,) if topics else ():
            topic.remove(self)


class Observation(Call):
    """A call that `Owner.observe` has made. Nothing is repeated or held back for it."""

    __slots__ = ("_on_change",)

    def __init__(self, on_change: Callable[[], None]) -> None:
        super().__init__()
        self._on_change = on_change

    def invalidate(self) -> None:
        self._on_change()


class Topic:
    """Something that can be read, and the calls that have read it."""

    __slots__ = ("_key", "_topics", "calls")

    def __init__(self, topics: "Topics", key: object) -> None:
        self.calls: dict[Call, None] = {}
        self._topics = topics
        self._key = key

    def remove(self, call: Call) -> None:
        del self.calls[call]
        if not self.calls:
            self._topics.drop(self._key)


class Topics:
    """The topics that some call depends on. `on_drop` hears when one has lost its last call."""

    __slots__ = ("_by_key", "_on_drop")

    def __init__(self, on_drop: Callable[[object], None] | None = None) -> None:
        self._by_key: dict[object, Topic] = {}
        self._on_drop = on_drop

    def __contains__(self, key: object) -> bool:
        return key in self._by_key

    def record(self, key: object, call: Call) -> None:
        topic = self._by_key.get(key) or self._by_key.setdefault(key, Topic(self, key))
        call.depend_on(topic)

    def invalidate(self, *keys: object) -> None:
        for key in keys:
            if topic := self._by_key.get(key):
                for call in list(topic.calls):
                    call.invalidate()

    def drop(self, key: object) -> None:
        del self._by_key[key]
        if self._on_drop:
            self._on_drop(key)


class NotCached(BaseException):
    """A lookup needs a cache that is not complete yet. The call is repeated once it is.

    It is no Exception, so that `except Exception` in a controller's function does not go on with
    work whose result would be discarded.
    """
