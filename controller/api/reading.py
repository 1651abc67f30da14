"""Remembering what each call of a controller's function read, so as to repeat only that call."""

from collections.abc import Hashable
from contextvars import ContextVar
from typing import NamedTuple


class Problem(NamedTuple):
    """Why an owner is not Ready."""

    reason: str
    message: str

    @classmethod
    def of(cls, *words: object) -> "Problem":
        """From a controller's own words, which may be an exception or hold stray bytes."""
        return cls(*(str(each).encode(errors="backslashreplace").decode() for each in words))


Problems = dict[Hashable, tuple[Problem, ...]]
"""An owner's problems, by whatever is responsible for clearing them."""

current_reader: ContextVar["Reader"] = ContextVar("current_reader")


class Reader:
    """One repeatable call. Inside `with reader:`, reads and warnings are put down to it."""

    __slots__ = ("_problems", "_reads", "_token")

    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._reads: tuple[_Readers, ...] = ()

    def stale(self) -> None:
        """Something that it read has changed."""
        raise NotImplementedError

    def warn(self, reason: str, message: str) -> None:
        self._problems[self] = (*self._problems.get(self, ()), Problem.of(reason, message))

    def forget(self) -> None:
        self._problems.pop(self, None)
        for readers in self._reads:
            del readers[self]
            if not readers:
                del readers.index[readers.topic]
        self._reads = ()

    def __enter__(self) -> None:
        self.forget()
        self._token = current_reader.set(self)

    def __exit__(self, *exception: object) -> None:
        current_reader.reset(self._token)
        del self._token


class _Readers(dict[Reader, None]):
    __slots__ = ("index", "topic")
    index: dict[str, "_Readers"]
    topic: str


class Readership:
    """Who has read which topics of one store."""

    def __init__(self) -> None:
        self._index: dict[str, _Readers] = {}

    def record(self, topic: str) -> None:
        reader = current_reader.get()
        readers = self._index.get(topic)
        if readers is None:
            readers = self._index[topic] = _Readers()
            readers.index, readers.topic = self._index, topic
        if reader not in readers:
            readers[reader] = None
            reader._reads += (readers,)

    def changed(self, *topics: str) -> None:
        for topic in topics if self._index else ():
            for reader in list(self._index.get(topic, ())):
                reader.stale()
