"""The annotation by which a person ends an owner's waits. Each setting of it does so once."""

from collections.abc import Iterable

from slicekit.controller.kinds import Object
from slicekit.controller.problems import ALLOW_DROP_ADVICE, ALLOW_DROP_ANNOTATION, Condition

USED_ANNOTATION = "slicekit.dev/drop-allowed"
"""On the children that are written from then on: the value that has been used.

The controller may not write the owner's metadata, and a restart must not let another loss through.
"""
USED_CONDITION = "DropAllowed"
"""The same record in a custom owner's status, since a loss may leave no child to write."""


class Allowance:
    __slots__ = ("_is_read", "_may_be_used", "is_for_earlier_wait", "is_open", "value")

    def __init__(self) -> None:
        self.value: str | None = None
        self.is_open = False
        """Whether it lets the next loss through."""
        self.is_for_earlier_wait = False
        """Whether another leader left it beside a wait, and may have used it with no record."""
        self._is_read = self._may_be_used = False

    @property
    def used_value(self) -> str | None:
        return None if self.is_open else self.value

    @property
    def conditions(self) -> tuple[Condition, ...]:
        if self.used_value is None:
            return ()
        return (Condition(USED_CONDITION, "False", "AlreadyUsed", self._used_message),)

    @property
    def _used_message(self) -> str:
        return f"{ALLOW_DROP_ANNOTATION}={self.value!r:.100} has let its one loss through"

    def doubt(self) -> None:
        """Notes that another process may have used it. The owner has to be read again."""
        self._may_be_used = self.is_open

    def read(self, owner: Object, conditions: Iterable[Object]) -> None:
        """`conditions` are those of its stored status."""
        value = (owner["metadata"].get("annotations") or {}).get(ALLOW_DROP_ANNOTATION)
        value = None if value in ("", "false") else value
        if value != self.value:
            self.value, self.is_open = value, value is not None
            self._may_be_used = self.is_open and not self._is_read
            self.is_for_earlier_wait = False
        self._is_read = True
        if self._may_be_used:
            messages = [each.get("message") or "" for each in conditions]
            self.is_for_earlier_wait = any(ALLOW_DROP_ADVICE in each for each in messages)
            if self._used_message in messages:
                self.is_open = self._may_be_used = False

    def check_unused(self, children: Iterable[Object]) -> bool:
        """Closes it if the metadata of some child shows that an earlier process has used it."""
        if self._may_be_used:
            marks = ((each.get("annotations") or {}).get(USED_ANNOTATION) for each in children)
            self.is_open, self._may_be_used = self.value not in marks, False
        return self.is_open
