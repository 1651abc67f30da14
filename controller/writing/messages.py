"""What may be said about a write and its refusal. Items' values can be secret."""

import heapq
import logging
import re

from slicekit.controller.kube.errors import ApiError, status_words
from slicekit.controller.planning.items import Entries

log = logging.getLogger("slicekit")

_MOST_KEYS = 10
_SECRET_FIELDS = {"data", "immutable", "metadata", "type"}


def describe_changes(before: Entries, after: Entries) -> list[str]:
    """Names the keys that a write adds, changes and removes."""
    changes = {
        "adds": after.keys() - before.keys(),
        "changes": {key for key, data in after.items() if before.get(key, data) != data},
        "removes": before.keys() - after.keys(),
    }
    return [f"{verb} {_some(keys)}" for verb, keys in changes.items() if keys]


def quote_refusal(refusal: ApiError, *, is_secret: bool) -> str:
    """As much of the server's answer as a status or an Event may show."""
    if is_secret:  # A policy's message can repeat the very values that it refuses.
        named = {re.split(r"\W", path)[0] for path, _ in refusal.fields} & _SECRET_FIELDS
        where = f" in the field {', '.join(sorted(named))}" if named else ""
        return f"status {refusal.status} {refusal.reason}{where}; the message may quote the Secret"
    if not refusal.is_verdict:  # A proxy's page, say.
        log.info("%s", refusal)
        return status_words(refusal.status)
    return refusal.message


def _some(keys: set[str]) -> str:
    shown = [key[:100] for key in heapq.nsmallest(_MOST_KEYS, keys)]
    more = len(keys) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")
