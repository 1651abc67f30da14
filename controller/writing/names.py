"""Choosing the name of a new child."""

import math
from collections.abc import Callable, Container
from itertools import count

from slicekit.controller.problems import Problem
from slicekit.controller.writing.child_cache import ChildCache
from slicekit.controller.writing.marks import Stamp

UserOf = Callable[[str], str | None]
"""Gives the owner that has a child of some key. `plan` passes one that knows its own writes."""


class Names:
    """For one set."""

    __slots__ = ("_cache", "_number", "_own", "_taken", "expire_at")

    def __init__(self, cache: ChildCache, own: Container[str]) -> None:
        """`own` has the keys of the set's children."""
        self.expire_at = math.inf
        """When to call `forget_taken`."""
        self._cache = cache
        self._own = own
        self._number = 0  # Where the search starts.
        # By objects that are not in the cache, with whether they are being deleted.
        self._taken: dict[str, bool] | None = None

    def choose(
        self, stamp: Stamp, user_of: UserOf | None = None
    ) -> tuple[str | None, list[Problem]]:
        """The key for a new child, if one is free, and a problem for each fixed name in its way."""
        is_fixed, is_whole_object = stamp.has_fixed_names, stamp.marks.codec.is_whole_object
        problems = []
        # Ordinals fill their gaps. Hashes need not, and a search from 0 would be quadratic.
        for number in count(0 if is_fixed else self._number):
            key = stamp.child_key(number)
            if self.is_free(key, user_of):
                break
            # A create in flight may fail, and is then repeated under the same name.
            if number == self._number and not self._cache.is_in_flight(key):
                self._number += 1
            what = f"{self._cache.kind.name} {key}"
            if is_whole_object and self._taken and self._taken.get(key):
                words = f"{what} is being deleted, and can be made again only once it has gone"
                problems.append(Problem("Deleting", words))
            elif is_fixed and key not in self._own:
                outcome = "" if is_whole_object else ", so its name is skipped"
                problems.append(Problem("NameTaken", f"{what} is not ours to write{outcome}"))
            if is_whole_object:
                return None, problems
        return key, problems

    def is_free(self, key: str, user_of: UserOf | None = None) -> bool:
        return key not in (self._taken or ()) and (user_of or self._cache.user_of)(key) is None

    def record_taken(self, key: str, until: float = math.inf, *, is_going: bool = False) -> None:
        self._taken = (self._taken or {}) | {key: is_going}
        self.expire_at = min(self.expire_at, until)

    def forget_taken(self) -> None:
        self._taken, self.expire_at = None, math.inf
