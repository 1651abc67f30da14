"""Finding and reading the input, and turning offsets in it into lines and columns."""

import bisect
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Self

import attrs

from slicekit.labels.lint.reading.nodes import Unreadable

MAX_BYTES = 128 * 2**20
STDIN = "-"
StrPath = str | os.PathLike[str]

_SUFFIXES = (".yaml", ".yml", ".json")
_LINE_BREAK = re.compile(r"\r\n?|\n")
_EXCERPT_REACH = 120


@attrs.frozen(slots=False, eq=False)
class Source:
    """The text of a file, of standard input or of one object."""

    name: str
    text: str = ""
    path: Path | None = None
    has_lines: bool = True
    """False for text that nobody wrote, such as that of an object from a cluster."""
    failure: Unreadable | None = None

    @classmethod
    def read(cls, path: StrPath) -> Self:
        """Never raises: a source that cannot be read holds its `failure`."""
        file = None if path == STDIN else Path(path)
        name = str(file or "<stdin>")
        try:
            return cls(name, decode(_contents(file)), file)
        except OSError as error:
            failure = Unreadable(f"cannot be read: {error.strerror}", "check the path and its mode")
        except UnicodeError as error:
            failure = Unreadable(f"is not text: {error}", "save it as UTF-8")
        except Unreadable as error:
            failure = error
        return cls(name, has_lines=False, failure=failure)

    def position(self, at: int) -> tuple[int, int]:
        """The line and column, from 1."""
        line = bisect.bisect_right(self._line_starts, at)
        return line, at - self._line_starts[line - 1] + 1

    def excerpt(self, at: int) -> tuple[str, str]:
        """The line before `at` and from it on, cut short if the line is long."""
        before = self.text[max(at - _EXCERPT_REACH, 0) : at]
        return _LINE_BREAK.split(before)[-1], _LINE_BREAK.split(
            self.text[at : at + _EXCERPT_REACH]
        )[0]

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in _LINE_BREAK.finditer(self.text))]


def decode(data: bytes) -> str:
    """Stray bytes are kept as surrogates, since kubectl lets them pass and a fix must too."""
    return data.decode(json.detect_encoding(data), "surrogateescape")


def read_all(
    paths: Iterable[StrPath], is_excluded: Callable[[Path], bool] = lambda _: False
) -> Iterator[Source]:
    """The named files, and the YAML and JSON files under the named folders, each once."""
    seen = set()
    for named in paths:
        for path in _files(Path(named)) if Path(named).is_dir() and named != STDIN else [named]:
            real = os.path.realpath(path)
            if real not in seen and (path == STDIN or not is_excluded(Path(path))):
                seen.add(real)
                yield Source.read(path)


def _files(folder: Path) -> Iterator[Path]:
    refused: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=refused.append):
        folders[:] = sorted(each for each in folders if each[0] != "." and each != "node_modules")
        for name in sorted(names):
            path = Path(parent, name)
            if name.lower().endswith(_SUFFIXES) and name[0] != "." and os.path.isfile(path):  # noqa: PTH113
                yield path
    yield from (Path(error.filename) for error in refused)  # Reading them will say why.


def _contents(file: Path | None) -> bytes:
    if file is None:
        data = sys.stdin.buffer.read(MAX_BYTES + 1)
    else:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise Unreadable(f"is larger than the limit of {MAX_BYTES // 2**20} MiB", "split it")
    return data
