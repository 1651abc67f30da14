"""The files of an earlier commit."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.inputs.programs import run
from slicekit.labels.lint.reading.nodes import Unreadable
from slicekit.labels.lint.reading.sources import is_manifest_name, real

_FILE_MODES = (b"100644", b"100755")


class Checkout(NamedTuple):
    repository: Path
    folder: Path
    """The copy of the repository, as it was."""
    removed: list[Path]
    """The files of the copy that the repository no longer has."""

    def then(self, path: Path) -> Path:
        """Where a path of the repository is in the copy. One outside of it stays."""
        return _moved(real(path), self.repository, self.folder)

    def now(self, path: Path) -> Path:
        return _moved(path, self.folder, self.repository)


@contextmanager
def checked_out(ref: str, inside: Path, *, everything: bool) -> Iterator[Checkout]:
    """A temporary copy of the manifests at `ref`, or of all files. Raises Unreadable.

    `git archive` would leave out what is marked export-ignore, and a checkout would run filters.
    """
    top = run(["git", "rev-parse", "--show-toplevel"], folder=inside)
    repository = real(os.fsdecode(top).rstrip("\n"))
    try:
        command = ["git", "rev-parse", "--verify", "--end-of-options", f"{ref}^{{tree}}"]
        tree = run(command, folder=repository).decode().strip()
    except Unreadable:
        fix = "check its name, and fetch it if the clone is shallow"
        raise Unreadable(f"the repository has no commit {quoted(ref)}", fix) from None
    blobs: dict[Path, bytes] = {}
    for entry in run(["git", "ls-tree", "-rz", tree], folder=repository).split(b"\0")[:-1]:
        header, _, name = entry.partition(b"\t")
        (mode, _, blob), path = header.split(), Path(os.fsdecode(name))
        is_inside = not path.is_absolute() and os.pardir not in path.parts
        if mode in _FILE_MODES and is_inside and (everything or is_manifest_name(path.name)):
            blobs[path] = blob
    wanted = b"".join(each + b"\n" for each in blobs.values())
    contents = io.BytesIO(run(["git", "cat-file", "--batch"], folder=repository, stdin=wanted))
    with tempfile.TemporaryDirectory(prefix="slicekit-") as temporary:
        folder = real(temporary)
        for path in blobs:
            fields = contents.readline().split()
            if fields[-1] == b"missing":
                raise Unreadable(f"the clone lacks {path} at {quoted(ref)}", "fetch it")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(contents.read(int(fields[-1]) + 1)[:-1])
        removed = [folder / each for each in blobs if not os.path.lexists(repository / each)]
        yield Checkout(repository, folder, removed)


def _moved(path: Path, old: Path, new: Path) -> Path:
    return new / path.relative_to(old) if path.is_relative_to(old) else path
