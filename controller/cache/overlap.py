"""Keeping a store's writes in order while two watches cover the same objects. No I/O.

When one watch of all namespaces replaces those of single namespaces, or the other way round, the
old ones run until the new ones have listed. Either may be ahead of the other in that time.
"""

from collections.abc import Mapping

from slicekit.controller.cache.claims import ALL, Scope
from slicekit.controller.kinds import split_key


class Overlap:
    """A watch is named by its scope. `positions` has the version that each open one has reached."""

    def __init__(self) -> None:
        self._written: dict[str, int] = {}  # By key, until every watch has passed that version.
        self._listed: dict[Scope, int] = {}
        self._newest_before_list: dict[Scope, int] = {}

    def admit(self, writer: Scope, other: Scope | None, key: str, version: int) -> bool:
        """Records a write, unless the store has a newer state of that key."""
        self._notice_restore(writer, version)
        if version < self._written.get(key, 0) or (other and version < self._listed.get(other, 0)):
            return False
        if other:
            self._written[key] = version
        elif self._written:
            self._written.pop(key, None)
        return True

    def list_started(self, writer: Scope, positions: Mapping[Scope, int]) -> None:
        # The list will be newer than every write so far, so nothing is kept for its sake.
        self._prune({scope: version for scope, version in positions.items() if scope != writer})
        self._newest_before_list[writer] = max([0, *self._written.values(), *self._listed.values()])

    def list_ended(self, writer: Scope, version: int) -> None:
        self._notice_restore(writer, version)
        self._listed[writer] = version

    def watches_closed(self, positions: Mapping[Scope, int]) -> None:
        for versions in (self._listed, self._newest_before_list):
            for scope in versions.keys() - positions.keys():
                del versions[scope]
        self._prune(positions)

    def _prune(self, positions: Mapping[Scope, int]) -> None:
        self._written = {
            key: version
            for key, version in self._written.items()
            for scope in (ALL, Scope(split_key(key)[0]))
            if version > positions.get(scope, version)
        }

    def _notice_restore(self, writer: Scope, version: int) -> None:
        """A list with a lower version than an earlier write comes from a restored etcd."""
        if self._newest_before_list and version < self._newest_before_list.pop(writer, 0):
            self._written, self._listed = {}, {}
