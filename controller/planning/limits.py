"""How much one slice may hold."""

import math

import attrs


def weight(data: bytes) -> int:
    """The bytes that an item takes in a payload, with its comma."""
    return len(data) + 1


@attrs.frozen
class Limits:
    items: int
    bytes: int

    def allow(self, count: int, size: int) -> bool:
        return count <= self.items and size <= self.bytes

    def most_slices(self, count: int, size: int) -> int:
        """The bound on a group's slices. Past it, two are at most half full and can be merged."""
        return 2 * math.ceil(count / self.items + size / self.bytes) + 1
