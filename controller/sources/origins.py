"""The note on a child that says which of its items come from which source.

It is a list such as `a1b2c3d4e5f6,0f9e8d7c6b5a=1c`. A name alone stands for all the child's items.
A number after it is hexadecimal: a 1, and then one bit for each key, in sorted order.

A stored value that was merged, or chosen among several, does not show what each source gave. So a
semicolon and a JSON object may follow, with each name's own values for such keys.
"""

from collections.abc import Iterable, KeysView, Set
from typing import Any

import orjson

from slicekit.controller.encoding import canonical

Values = dict[str, dict[str, Any]]
"""By the name of a source, and then by key."""

_MOST_BYTES = 64_000  # All of an object's annotations share 256 KiB.


def write_note(
    keys: KeysView[str], sources: Iterable[tuple[str, Set[str]]], values: Values | None = None
) -> str | None:
    """`sources` are names, each with the keys that it has. None if there is nothing to say."""
    parts = []
    for name, own in sources:
        if own >= keys:
            parts.append(name)
        elif not own.isdisjoint(keys):
            bits = "".join(["1" if key in own else "0" for key in sorted(keys)])
            parts.append(f"{name}={int('1' + bits, 2):x}")
    note = ",".join(sorted(parts))
    if values and len(note) + len(encoded := canonical(values)) < _MOST_BYTES:
        note += f";{encoded.decode()}"
    return note if keys and 0 < len(note) <= _MOST_BYTES else None


def read_note(keys: Iterable[str], note: str) -> dict[str, list[str]]:
    """The keys that each name has. A part that does not fit them, as after an edit, is left out."""
    found, in_order = {}, sorted(keys)
    for part in filter(None, note.partition(";")[0].split(",")):
        name, has_bits, number = part.partition("=")
        try:
            bits = f"{int(number, 16):b}"[1:] if has_bits else "1" * len(in_order)
            found[name] = [key for key, bit in zip(in_order, bits, strict=True) if bit == "1"]
        except ValueError:
            continue
    return found


def read_values(note: str) -> Values:
    """Anyone who can edit the child may have written them, so they have yet to be checked."""
    try:
        found = orjson.loads(note.partition(";")[2] or "{}")
    except orjson.JSONDecodeError:
        return {}
    pairs = found.items() if isinstance(found, dict) else ()
    return {name: values for name, values in pairs if isinstance(values, dict)}
