"""Patterns for paths, as in .gitignore."""

import fnmatch
import os
import re
from collections.abc import Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec


class Patterns:
    """Each pattern also matches as a shell pattern for the whole path, in which `*` spans folders.

    Settings files that were written for that meaning must keep it.
    """

    def __init__(self, patterns: Sequence[str], folder: Path) -> None:
        """The patterns are relative to `folder`."""
        self._folder = folder
        self._shell = [each.removeprefix("./").rstrip("/") for each in patterns]
        self._git = GitIgnoreSpec.from_lines(filter(_is_git_pattern, map(_anchored, patterns)))

    def match(self, path: Path) -> bool:
        if not self._shell:
            return False
        relative = Path(os.path.relpath(path, self._folder))
        if relative.parts[:1] != (os.pardir,):
            verdict = self._git.check_file(relative.as_posix()).include
            if verdict is not None:
                return verdict
        return any(
            fnmatch.fnmatchcase(part.as_posix(), pattern)
            for part in (relative, *relative.parents[:-1])
            for pattern in self._shell
        )


def _anchored(pattern: str) -> str:
    return re.sub(r"^(!?)\./", r"\1/", pattern)


def _is_git_pattern(pattern: str) -> bool:
    """Git passes over a malformed pattern, where pathspec raises."""
    try:
        GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error):
        return False
    return True
