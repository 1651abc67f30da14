"""The files that credentials come from, and whether any has changed since it was read."""

import os
import stat
from pathlib import Path

_Stamp = tuple[int, int, int] | None


class WatchedFiles:
    def __init__(self) -> None:
        self._stamps: dict[Path, _Stamp] = {}
        self._piped: dict[Path, bytes] = {}

    def exists(self, path: Path) -> bool:
        """A file that is missing is watched too, since it may come."""
        self._stamps[path] = _stamp(path)
        return os.path.lexists(path)

    def read(self, path: Path) -> bytes:
        """Raises OSError."""
        if path in self._piped:
            return self._piped[path]
        # The stamp comes first, so that a write during the read shows as a change.
        self._stamps[path] = _stamp(path)
        content = path.read_bytes()
        if self._stamps[path] is None and not path.is_file():
            # A pipe, as in `--kubeconfig <(command)`, gives its content only once.
            self._piped[path] = content
        return content

    def poll(self) -> bool:
        """Whether any file has changed since it was last read or polled."""
        before, self._stamps = self._stamps, {path: _stamp(path) for path in self._stamps}
        return before != self._stamps


def _stamp(path: Path) -> _Stamp:
    """None unless it is a regular file."""
    try:
        found = path.stat()
    except OSError:
        return None
    return (found.st_ino, found.st_mtime_ns, found.st_size) if stat.S_ISREG(found.st_mode) else None
