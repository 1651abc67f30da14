"""Quoting values in place, with every other byte left as it is."""

import codecs
import json
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from slicekit.labels.lint.reading.nodes import Node, Scalar
from slicekit.labels.lint.reading.sources import Source, decode
from slicekit.labels.syntax import value_problem


def quotable(source: Source, document: Node, unquoted: list[Scalar]) -> list[Scalar]:
    """The values that quotes repair. Not one that an alias also uses as, say, `replicas`."""
    if not unquoted:
        return []
    uses = Counter(document.walk())
    whole = (value for value, count in Counter(unquoted).items() if count >= uses[value])
    return [each for each in whole if _is_bare(source, each) and not value_problem(each.text)]


def _is_bare(source: Source, value: Scalar) -> bool:
    """A tag, as in `!!int 1`, would outweigh the quotes."""
    written = source.text[value.at : value.end]
    return written.endswith(value.text) and "!" not in written


def add_quotes(path: Path, source: Source, values: list[Scalar]) -> None:
    """Raises OSError, and then the file is as it was."""
    target = path.resolve()
    data = target.read_bytes()
    if decode(data) != source.text:
        raise OSError("it has changed since it was read")
    if not os.access(target, os.W_OK):
        raise OSError("it is read-only")
    edges = sorted(edge for each in values for edge in (each.end - len(each.text), each.end))
    text = '"'.join(source.text[a:b] for a, b in zip([0, *edges], [*edges, None], strict=True))
    # Python would write UTF-16 in this machine's byte order.
    is_big_endian = data.startswith(codecs.BOM_UTF16_BE)
    encoding = "utf-16-be" if is_big_endian else json.detect_encoding(data)
    _replace(target, ("\ufeff" * is_big_endian + text).encode(encoding, "surrogateescape"))


def _replace(target: Path, data: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".slicekit-") as folder:
        draft = Path(folder, target.name)
        draft.write_bytes(data)
        shutil.copymode(target, draft)
        if hasattr(os, "geteuid") and os.geteuid() == 0:  # As in a container, on a user's files.
            os.chown(draft, target.stat().st_uid, target.stat().st_gid)
        draft.replace(target)
