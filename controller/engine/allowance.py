"""The annotation by which a person ends an owner's waits. Each setting of it does so once."""

from collections.abc import Iterable

from slicekit.controller.kinds import Object
from slicekit.controller.problems import ALLOW_DROP_ANNOTATION

USED_ANNOTATION = "slicekit.dev/drop-allowed"
"""On the children that are written from then on: the value that has been used.

The controller may not write the owner's metadata, and a restart must not let another loss through.
"""


class Allowance:
    __slots__ = ("_is_read", "_may_be_used", "is_open", "value")

    def __init__(self) -> None:
        self.value: str | None = None
        self.is_open = False
        """Whether it lets the next loss through."""
        self._is_read = self._may_be_used = False

    @property
    def used_value(self) -> str | None:
        return None if self.is_open else self.value

    def read(self, owner: Object) -> None:
        value = (owner["metadata"].get("annotations") or {}).get(ALLOW_DROP_ANNOTATION)
        value = None if value in ("", "false") else value
        if value != self.value:
            self.value, self.is_open = value, value is not None
            self._may_be_used = not self._is_read
        self._is_read = True

    def check_unused(self, children: Iterable[Object]) -> bool:
        """Closes it if the metadata of some child shows that an earlier process has used it."""
        if self._may_be_used:
            marks = ((each.get("annotations") or {}).get(USED_ANNOTATION) for each in children)
            self.is_open, self._may_be_used = self.value not in marks, False
        return self.is_open
