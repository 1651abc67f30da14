"""Which plain files are deployed together, and which are for different clusters or set-ups."""

import os
from collections import Counter
from functools import cache, cached_property

from slicekit.labels.lint.rules.subject import Origin, Subject

_Path = tuple[str, ...]
"""The parts of a path, which are far faster to compare."""


class Alternatives:
    """A build's objects are all deployed together. For plain files, there are only signs."""

    def __init__(self) -> None:
        self._files: dict[str, set[_Path]] = {}
        """The files that define each object."""
        self._definitions_under = cache(self._count_definitions)
        self._share_an_object = cache(self._compare)

    def add(self, subject: Subject) -> None:
        origin = subject.origin
        # Files that belong together often each repeat their Namespace.
        if origin.source.real_path and subject.manifest.kind != "Namespace":
            self._files.setdefault(origin.object, set()).add(_parts(origin))

    def are_together(self, one: Origin, other: Origin, within: int | None = None) -> bool:
        """`within` is how many folders up and down the two files may be apart."""
        if one.source is other.source or one.overlay.build.folder:
            return True
        a, b = _parts(one), _parts(other)
        if not a or not b:
            return True
        common = tuple(os.path.commonprefix([a[:-1], b[:-1]]))  # noqa: RUF071 (these are parts)
        distance = len(a) + len(b) - 2 * len(common) - 2
        if within is not None and distance > within:
            return False
        # Another definition of either is as near, so nothing says that this is the pair.
        if any(self._definitions_under(each.object)[common] > 1 for each in (one, other)):
            return False
        return not self._share_an_object(*((a[:-1], b[:-1]) if distance else (a, b)))

    def _count_definitions(self, name: str) -> Counter[_Path]:
        files = self._files.get(name, ())
        return Counter(file[:length] for file in files for length in range(len(file)))

    def _compare(self, one: _Path, other: _Path) -> bool:
        return not self._repeated.get(one, set()).isdisjoint(self._repeated.get(other, ()))

    @cached_property
    def _repeated(self) -> dict[_Path, set[str]]:
        """For each file and folder, those of its objects that several files define."""
        found: dict[_Path, set[str]] = {}
        for name, files in self._files.items():
            for file in files if len(files) > 1 else ():
                for place in (file, file[:-1]):
                    found.setdefault(place, set()).add(name)
        return found


def _parts(origin: Origin) -> _Path:
    return origin.source.real_path.parts if origin.source.real_path else ()
