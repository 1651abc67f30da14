"""Sharing endpoints out among zones by the zones' capacity. Pure.

A zone's minimum is the fewest endpoints that carry its share of the traffic with at most 20% of
overload, as Kubernetes has it. Any allocation that meets every minimum is as good as another, so
a hint moves only when a minimum needs it.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

MAX_OVERLOAD = 0.2


class NoHints(Exception):
    """Why hints would be unsafe."""


class Place(NamedTuple):
    """Of one ready endpoint."""

    home: str | None
    """The zone that it is in."""
    hint: str | None
    """The zone that it serves now."""


def minimums(capacity: Mapping[str, int], count: int) -> dict[str, int]:
    # In Kubernetes' order of operations, so that both round the same way at the edge.
    ideal = _ideal(capacity, count)
    return {zone: math.ceil(share * (1 / (1 + MAX_OVERLOAD))) for zone, share in ideal.items()}


def allocate(capacity: Mapping[str, int], places: Sequence[Place]) -> list[str]:
    """The zone that each endpoint is to serve. Raises NoHints."""
    quota = _quota(capacity, places)
    hints = [place.hint if place.hint in quota else place.home or "" for place in places]
    load = Counter(hints)

    def reluctance(index: int, zone: str) -> tuple[bool, bool, bool, bool]:
        """New endpoints are written anyway; after that, keep as much traffic at home as can be."""
        home, hint = places[index]
        return hint in quota, hints[index] in quota, home != zone, hints[index] == home

    for zone in sorted(quota):
        if load[zone] < quota[zone]:
            for index in sorted(range(len(places)), key=lambda index: reluctance(index, zone)):
                giver = hints[index]
                if load[zone] < quota[zone] and load[giver] > quota.get(giver, 0):
                    hints[index] = zone
                    load[giver] -= 1
                    load[zone] += 1
    for index, hint in enumerate(hints):
        if hint not in quota:  # It is in a zone with no capacity, and no minimum needed it.
            hints[index] = min(sorted(quota), key=lambda zone: load[zone] / capacity[zone])
            load[hints[index]] += 1
    return hints


def _quota(capacity: Mapping[str, int], places: Sequence[Place]) -> dict[str, int]:
    """The fewest endpoints that each zone is to end with."""
    if len(capacity) < 2:
        raise NoHints("the ready Nodes are not in two zones or more")
    if not all(place.home for place in places):
        raise NoHints("a ready endpoint is on a Node that has no zone")
    least = minimums(capacity, len(places))
    if len(places) < max(len(capacity), sum(least.values())):
        raise NoHints(
            f"too few endpoints are ready to serve {len(capacity)} zones "
            f"with at most {MAX_OVERLOAD:.0%} of overload"
        )
    if any(place.hint in capacity for place in places):
        return least
    # With no hint to keep, start near the ideal, so that the next changes need no move.
    ideal = _ideal(capacity, len(places))
    near = {zone: max(least[zone], math.floor(ideal[zone])) for zone in least}
    return near if sum(near.values()) <= len(places) else least


def _ideal(capacity: Mapping[str, int], count: int) -> dict[str, float]:
    total = sum(capacity.values())
    return {zone: part / total * count for zone, part in capacity.items()}
