"""Telling that a polled source has said the same again, for far less than encoding its items."""

from collections.abc import Sequence
from operator import attrgetter

import orjson

from slicekit.controller.cache.pacing import batches
from slicekit.controller.planning.items import Item

_parts = attrgetter("value", "key", "group")


async def fingerprint(items: Sequence[Item]) -> int | None:
    """The same for the same items in any order. None if one is bad.

    Python hashes bytes to 64 bits under a random key, so a source cannot aim at a collision.
    """
    total = 0
    async for batch in batches(items):
        try:
            total += sum(map(hash, map(orjson.dumps, map(_parts, batch))))
        except (AttributeError, TypeError):
            return None
    return total
