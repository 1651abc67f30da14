"""Comparing a stored object with a manifest, and the merge patch between them.

The fields that a manifest names are its own, and all others are left to the server and to other
clients. A list is one field, and so is a map whose keys only make sense together.
"""

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from slicekit.controller.encoding import canonical
from slicekit.controller.kinds import Object
from slicekit.labels.identity import digest

Fields = dict[str, Any]
"""The names in a manifest, as a tree without values.

The leaf for a list or an atomic map is a hash of the names within it. Any other is empty.
"""

_MOST_FIELD_BYTES = 16_000
_QUANTITY = re.compile(r"([-+]?[0-9.]{1,40}(?:[eE][-+]?\d{1,2})?)([KMGTPE]i|[numkMGTPE]?)")
_MULTIPLES = {
    **{unit: Fraction(1000) ** n for n, unit in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{unit}i": Fraction(1024) ** n for n, unit in enumerate("KMGTPE", 1)},
}


def fields_of(manifest: Object, path: tuple[str, ...] = ()) -> Fields:
    fields: Fields = {}
    for key, value in manifest.items():
        if isinstance(value, dict) and not _is_atomic(key, is_top=not path):
            fields[key] = fields_of(value, (*path, key))
            # The tree goes into an annotation, so a huge map counts as atomic too.
            if not path or path == ("metadata",) or len(canonical(fields[key])) < _MOST_FIELD_BYTES:
                continue
        is_container = isinstance(value, dict | list)
        fields[key] = digest(canonical(_without_values(value)).decode()) if is_container else ""
    return fields


def named_part(stored: Object, fields: Fields) -> Object:
    """What an object has in those fields."""
    return {
        key: named_part(stored[key], inner)
        if isinstance(inner, dict) and isinstance(stored[key], dict)
        else stored[key]
        for key, inner in fields.items()
        if key in stored
    }


def merge_patch(stored: Object, manifest: Object, before: Fields, *, may_trim: bool) -> Object:
    """What gives `stored` the manifest's values, and removes what only `before` has named.

    With `may_trim`, it also removes what has been added to a list or an atomic map.
    """

    def patch_of(stored: Object, manifest: Object, before: Fields, now: Fields) -> Object:
        patch: Object = {key: None for key in before if key in stored and key not in manifest}
        for key, value in manifest.items():
            found, earlier = stored.get(key), before.get(key)
            if isinstance(now[key], dict) and isinstance(found, dict):
                earlier = earlier if isinstance(earlier, dict) else {}
                if inner := patch_of(found, value, earlier, now[key]):
                    patch[key] = inner
                continue
            is_same = _is_same(found, value, is_atomic=True) if may_trim else covers(found, value)
            if not is_same or (now[key] and now[key] != earlier):
                patch[key] = _replacement(found, value)
        return patch

    now = fields_of(manifest)
    # Others have fields in `spec` and `status` too, so those are never removed whole.
    for key, fields in before.items():
        if key not in manifest and isinstance(fields, dict) and key in stored:
            manifest, now = {**manifest, key: {}}, {**now, key: {}}
    empty: Object = {key: {} for key, value in manifest.items() if value == {}}
    return patch_of(empty | stored, manifest, before, now)


def unmet_fields(stored: object, desired: object, path: str = "") -> Iterator[str]:
    """The paths at which `stored` lacks what is desired.

    It allows for what a server does to any object: it adds fields and list elements, leaves out
    or defaults what is empty, and spells quantities in its own way.
    """
    if isinstance(desired, dict) and isinstance(stored, dict | None):
        for key, value in desired.items():
            yield from unmet_fields((stored or {}).get(key), value, f"{path}.{key}".lstrip("."))
    elif isinstance(desired, list) and isinstance(stored, list | None):
        rest: Iterator[object] = iter(stored or ())
        if not all(any(_holds(each, value) for each in rest) for value in desired):
            yield path
    elif stored != desired and desired not in (None, "") and (desired or stored is not None):
        amount = _amount(desired)
        if amount is None or amount != _amount(stored):
            yield path


def covers(stored: object, sent: object) -> bool:
    """Whether `stored` is `sent` with, at most, further fields and list elements."""
    if isinstance(sent, dict):
        return isinstance(stored, dict) and all(
            key in stored and covers(stored[key], value) for key, value in sent.items()
        )
    if isinstance(sent, list):
        rest: Iterator[object] = iter(stored if isinstance(stored, list) else ())
        return all(any(covers(each, value) for each in rest) for value in sent)
    return stored == sent


def _holds(stored: object, desired: object) -> bool:
    return next(unmet_fields(stored, desired), None) is None


def _is_same(stored: object, desired: object, *, is_atomic: bool = False) -> bool:
    """Whether they differ only by fields that `desired` does not name.

    A further selector is a difference: in a policy's rule, it changes who is let in.
    """
    if isinstance(desired, dict):
        return (
            isinstance(stored, dict)
            and not any(is_atomic or _is_atomic(key) for key in stored.keys() - desired.keys())
            and all(
                _is_same(stored.get(key), value, is_atomic=_is_atomic(key))
                for key, value in desired.items()
            )
        )
    if isinstance(desired, list) and isinstance(stored, list | None):
        stored = stored or []
        return len(stored) == len(desired) and all(map(_is_same, stored, desired))
    return stored == desired


def _is_atomic(key: str, *, is_top: bool = False) -> bool:
    """A further key in a selector changes what it selects, and one in `data` is a further file."""
    is_selector = key.endswith(("selector", "Selector", "matchLabels"))
    return is_selector or (is_top and key in ("data", "binaryData"))


def _replacement(stored: object, desired: object) -> object:
    """What a merge patch has to say, to leave exactly `desired`."""
    if not (isinstance(stored, dict) and isinstance(desired, dict)):
        return desired
    values = {key: _replacement(stored.get(key), value) for key, value in desired.items()}
    return dict.fromkeys(stored) | values


def _without_values(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_values(each) for key, each in value.items()}
    return list(map(_without_values, value)) if isinstance(value, list) else 0


def _amount(value: object) -> Fraction | None:
    found = _QUANTITY.fullmatch(str(value))
    try:
        return Fraction(found[1]) * _MULTIPLES[found[2]] if found else None
    except ValueError:  # An IPv4 address, or a version.
        return None
