"""Decoding only the fields of an object that are in use."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypedDict, cast

import msgspec
import orjson

from slicekit.controller.kinds import Kind, Object, Path

Encoded = bytes | msgspec.Raw
Decoder = Callable[[Encoded], Object]
Fields = frozenset[Path] | None
"""The paths that are kept of an object. None keeps it whole."""

_ALWAYS = [
    ("metadata", name) for name in ("name", "namespace", "uid", "labels", "deletionTimestamp")
]
_VERSION = ("metadata", "resourceVersion")
_SCALAR = str | int | float | bool | None


def fields_of(kind: Kind) -> Fields:
    """What a cache keeps of `kind`. A version would make every write look like a change."""
    return None if kind.fields is None else frozenset([*_ALWAYS, *kind.fields]) - {_VERSION}


def includes(fields: Fields, others: Fields) -> bool:
    if fields is None or others is None:
        return fields is None
    return all(any(path[: n + 1] in fields for n in range(len(path))) for path in others)


def union(fields: Fields, others: Fields) -> Fields:
    return None if fields is None or others is None else fields | others


def decoder(kind: Kind) -> Decoder:
    """What turns an encoded object into its `kind.fields` and its version."""
    return decoder_of(with_version(fields_of(kind)))


def with_version(fields: Fields) -> Fields:
    return union(fields, frozenset([_VERSION]))


@cache  # A decoder is made of classes, which only the cycle collector would free.
def decoder_of(fields: Fields) -> Decoder:
    """What turns an encoded object into `fields`. The rest is skipped, not built."""
    if fields is None:
        return _decode_whole
    return msgspec.json.Decoder(_typed_dict(sorted(fields))).decode


def _decode_whole(encoded: Encoded) -> Object:
    obj: Object = orjson.loads(memoryview(encoded))
    # Lists leave out these two where watches have them, which must not look like a change.
    obj.pop("apiVersion", None)
    obj.pop("kind", None)
    obj["metadata"].pop("managedFields", None)
    return obj


def _typed_dict(paths: Iterable[Path]) -> Any:
    below: dict[str, list[Path]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    fields = {name: _container(rest) if all(rest) else Any for name, rest in below.items()}
    return cast(Any, TypedDict)("Fields", fields, total=False)


def _container(paths: list[Path]) -> Any:
    """A path goes through lists as through objects, and stops at whatever else it meets."""
    one = _typed_dict(paths) | _SCALAR
    return one | cast(Any, list)[one | list[Any]]
