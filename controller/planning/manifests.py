"""The fields that a manifest names."""

from typing import Any

from slicekit.controller.encoding import canonical
from slicekit.controller.kinds import Object
from slicekit.labels.identity import digest

Fields = dict[str, Any]
"""The names in a manifest, as a tree without values.

The leaf for a list or an atomic map is a hash of the names within it. Any other is empty.
"""

_MOST_FIELD_BYTES = 16_000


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


def _is_atomic(key: str, *, is_top: bool = False) -> bool:
    """A further key in a selector changes what it selects, and one in `data` is a further file."""
    is_selector = key.endswith(("selector", "Selector", "matchLabels"))
    return is_selector or (is_top and key in ("data", "binaryData"))


def _without_values(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_values(each) for key, each in value.items()}
    return list(map(_without_values, value)) if isinstance(value, list) else 0
