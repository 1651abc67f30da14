"""Finding and reading the input, and turning offsets in it into lines and columns."""

import bisect
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import attrs

from slicekit.labels.lint.reading.nodes import Node, Scalar, Unreadable

MAX_BYTES = 128 * 2**20
STDIN = "-"
STDIN_NAME = "<stdin>"
StrPath = str | os.PathLike[str]

LINE_BREAK = re.compile(r"\r\n?|\n")
_EXCERPT_REACH = 120
_RELEASE = re.compile(r"(?<![\d.])(\d{1,3})[._](\d+)[._](\d+)(?!\.?\d)(-?(alpha|beta|_?rc)\.?\d+)?")


@attrs.frozen(slots=False, eq=False)
class Source:
    """The text of a file, of standard input or of one object."""

    name: str
    text: str = ""
    path: Path | None = None
    real_path: Path | None = None
    has_lines: bool = True
    """False for text that nobody wrote, such as that of an object from a cluster."""
    failure: Unreadable | None = None
    origins: Callable[["Place"], "Place | None"] | None = None
    """For the output of helm or Kustomize: where the text at a place was written."""

    @classmethod
    def read(cls, path: StrPath, real_path: Path | None = None) -> Self:
        """Never raises: a source that cannot be read holds its `failure`."""
        file = None if path == STDIN else path if isinstance(path, Path) else Path(path)
        name = str(file or STDIN_NAME)
        try:
            return cls(name, decode(_contents(file)), file, file and (real_path or real(file)))
        except OSError as error:
            failure = Unreadable(f"cannot be read: {error.strerror}", "check the path and its mode")
        except UnicodeError as error:
            failure = Unreadable(f"is not text: {error}", "save it as UTF-8")
        except Unreadable as error:
            failure = error
        return cls(name, has_lines=False, failure=failure)

    @property
    def identity(self) -> "Path | Source":
        """The same for two readings of one file."""
        return self.real_path or self

    @cached_property
    def folder(self) -> str:
        return os.path.dirname(self.real_path or "")  # noqa: PTH120 (text is faster to compare)

    def position(self, at: int) -> tuple[int, int]:
        """The line and column, from 1."""
        line = bisect.bisect_right(self._line_starts, at)
        return line, at - self._line_starts[line - 1] + 1

    def excerpt(self, at: int) -> tuple[str, str]:
        """The line before `at` and from it on, cut short if the line is long."""
        before = self.text[max(at - _EXCERPT_REACH, 0) : at]
        after = self.text[at : at + _EXCERPT_REACH]
        return LINE_BREAK.split(before)[-1], LINE_BREAK.split(after)[0]

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in LINE_BREAK.finditer(self.text))]


class Place(NamedTuple):
    source: Source
    at: int = 0
    is_container: bool = False
    """It is that of a mapping or a list, and not of the key that may start at the same offset."""
    is_exact: bool = True
    """False if it is only near to what a program has made, such as an `include` in a template."""

    def written(self) -> "Place":
        """The place that a person would edit."""
        return (self.source.origins and self.source.origins(self)) or self


class Borrowed(Scalar):
    """Text that a kustomization puts into an object of another file."""

    def __init__(self, node: Node, source: Source) -> None:
        super().__init__(node.string, True, node.at, node.at)
        self.source = source


def place_of(node: Node, whole: Place) -> Place:
    """`whole` is the place of the object, which stands in for a node that nobody wrote."""
    source = node.source if isinstance(node, Borrowed) else whole.source
    return Place(source, node.at, not isinstance(node, Scalar)) if node.at else whole


def decode(data: bytes) -> str:
    """Stray bytes are kept as surrogates, since kubectl lets them pass and a fix must too."""
    return data.decode(json.detect_encoding(data), "surrogateescape")


def real(path: StrPath) -> Path:
    return Path(os.path.realpath(path))


def shown(path: Path) -> str:
    """Relative to the working folder, if it is in that folder or in its repository."""
    is_near = path.is_relative_to(repository_of(Path.cwd()))
    return os.path.relpath(path) if is_near else str(path)


def repository_of(folder: Path) -> Path:
    """The top of the Git repository that holds `folder`, or else `folder`."""
    tops = (each for each in (folder, *folder.parents) if os.path.lexists(each / ".git"))
    return next(tops, folder)


def in_repository(file: str) -> Path:
    """From the top of the repository, wherever in it the linter runs."""
    if not os.path.lexists(file):
        return Path(file)
    path, top = Path(os.path.abspath(file)), repository_of(Path.cwd())  # noqa: PTH100
    return path.relative_to(top) if path.is_relative_to(top) else path


def superseded(files: Iterable[Path]) -> dict[Path, str]:
    """The files of each release like `v1.2.3` beside which a later one stands, with its series."""
    found = []
    for file in files:
        for each in _RELEASE.finditer(str(file)):
            series = f"{each.string[: each.start()]}*{each.string[each.end() :].partition('/')[0]}"
            found.append(((*map(int, each.group(1, 2, 3)), each[4] or "~"), series, file))
    latest = {series: release for release, series, _ in sorted(found)}
    return {file: series for release, series, file in found if release < latest[series]}


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file can raise)


def _contents(file: Path | None) -> bytes:
    if file is None:
        data = sys.stdin.buffer.read(MAX_BYTES + 1)
    else:
        with file.open("rb") as stream:
            # Asking for the limit would reserve that much. A pipe has no size to ask for.
            data = stream.read(min(os.fstat(stream.fileno()).st_size or MAX_BYTES, MAX_BYTES) + 1)
    if len(data) > MAX_BYTES:
        raise Unreadable(f"is larger than the limit of {MAX_BYTES // 2**20} MiB", "split it")
    return data
