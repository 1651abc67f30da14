"""The objects in the files that `migrate` and `plan` are given."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Kind, Object
from slicekit.labels.lint.reading.manifests import documents, lacks_header, manifests
from slicekit.labels.lint.reading.nodes import Unreadable
from slicekit.labels.lint.reading.sources import Source

_SUFFIXES = ".yaml", ".yml", ".json"


class Written(NamedTuple):
    kind: Kind
    object: Object
    place: str


def objects_in(paths: Iterable[str], kinds: Iterable[Kind]) -> Iterator[Written]:
    """Those of `kinds`, read as kubectl would. A path is a file, a folder or `-`."""
    wanted = {(each.group, each.name): each for each in kinds}
    for source in map(Source.read, _files(paths)):
        try:
            for document in documents(source):
                if isinstance(document, Unreadable):
                    raise document
                if error := lacks_header(document):
                    raise error
                for each in manifests(document):
                    if kind := wanted.get((each.group, each.kind)):
                        place = f"{_place(source, each.root.at)}: {each}"
                        yield Written(kind, each.root.data(), place)
        except Unreadable as error:
            raise SlicekitError(f"{_place(source, error.at)}: {error}") from None


def _files(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        if Path(path).is_dir():
            yield from sorted(str(e) for e in Path(path).rglob("*") if e.suffix in _SUFFIXES)
        else:
            yield path


def _place(source: Source, at: int) -> str:
    return f"{source.name}:{source.position(at)[0]}" if source.has_lines else source.name
