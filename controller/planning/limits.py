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
    fill: int = attrs.field(default=attrs.Factory(lambda self: self.items, takes_self=True))
    """In a large group, a slice that holds this many items gets no new one."""

    def fill_for(self, count: int) -> int:
        """For a group of `count` items. One that fits a slice stays small through a rollout."""
        return self.fill if count >= 2 * self.items else self.items

    def allow(self, count: int, size: int) -> bool:
        return count <= self.items and size <= self.bytes

    def most_slices(self, count: int, size: int) -> int:
        """The bound on a group's slices. Past it, two are at most half full and can be merged."""
        return 2 * math.ceil(count / self.fill_for(count) + size / self.bytes) + 1
