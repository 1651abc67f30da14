"""What Git knows: which files count, and what they were at an earlier commit."""

import io
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.inputs.programs import run
from slicekit.labels.lint.reading.nodes import Unreadable
from slicekit.labels.lint.reading.sources import is_file, real

_MANIFEST = re.compile(r"(?!\._)(?is:.*\.(ya?ml|json))|Kustomization")  # ._ is macOS metadata.
_FILE_MODES = (b"100644", b"100755")
_IGNORED = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]


def files_under(folder: Path) -> Iterator[Path]:
    """The YAML and JSON files, hidden or not, without those that Git ignores.

    An ignored folder is read if it is the one that is named.
    """
    refused: list[OSError] = []
    skipped = set(_ignored_in(folder))
    for parent, folders, names in os.walk(folder, onerror=refused.append):
        if ".git" in (*folders, *names) and parent != str(folder):  # As in a submodule.
            skipped.update(_ignored_in(Path(parent)))
        if "go.mod" in names:
            skipped.add(Path(parent, "vendor"))
        own = sorted({*folders} - {".git", "node_modules"})
        folders[:] = [each for each in own if Path(parent, each) not in skipped]
        for name in filter(_MANIFEST.fullmatch, sorted(names)):
            if (path := Path(parent, name)) not in skipped and is_file(path):
                yield path
    yield from (Path(error.filename) for error in refused)  # Reading them will say why.


def _ignored_in(folder: Path) -> list[Path]:
    with suppress(Unreadable):  # Outside a repository, or without Git, every file counts.
        names = run(["git", "-c", "core.fsmonitor=false", *_IGNORED], cwd=folder)
        return [folder / os.fsdecode(each) for each in names.split(b"\0")[:-1]]
    return []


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
    top = run(["git", "rev-parse", "--show-toplevel"], cwd=inside)
    repository = real(os.fsdecode(top).rstrip("\n"))
    try:
        command = ["git", "rev-parse", "--verify", "--end-of-options", f"{ref}^{{tree}}"]
        tree = run(command, cwd=repository).decode().strip()
    except Unreadable:
        fix = "check its name, and fetch it if the clone is shallow"
        raise Unreadable(f"the repository has no commit {quoted(ref)}", fix) from None
    blobs: dict[Path, bytes] = {}
    for entry in run(["git", "ls-tree", "-rz", tree], cwd=repository).split(b"\0")[:-1]:
        header, _, name = entry.partition(b"\t")
        (mode, _, blob), path = header.split(), Path(os.fsdecode(name))
        is_inside = not path.is_absolute() and os.pardir not in path.parts
        if mode in _FILE_MODES and is_inside and (everything or _MANIFEST.fullmatch(path.name)):
            blobs[path] = blob
    wanted = b"".join(each + b"\n" for each in blobs.values())
    contents = io.BytesIO(run(["git", "cat-file", "--batch"], cwd=repository, stdin=wanted))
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
