"""Planned writes, and which of them are allowed."""

from typing import Literal, NamedTuple

import attrs

from slicekit.controller.planning.items import Entries, Group

Verb = Literal["create", "update", "delete"]


class Target(NamedTuple):
    """A write without its items."""

    verb: Verb
    name: str
    group: Group


@attrs.frozen
class Write:
    verb: Verb
    name: str
    """Empty in a create: the caller chooses the name."""
    group: Group
    entries: Entries

    @property
    def target(self) -> Target:
        return Target(self.verb, self.name, self.group)


class Policy(NamedTuple):
    """What is to exist apart from the desired items, and what may be written."""

    placeholders: tuple[Group, ...] = ()
    """The family of each keeps an empty slice of this group when it has no other."""
    keeps_last: bool = False
    """The last slice is emptied instead of deleted, and keeps its own header."""
    anchor: str | None = None
    """A slice that is kept even beside others, as a placeholder if need be."""
    may_create: bool = True
    blocked: frozenset[Target] = frozenset()
    may_empty: bool = False
    """A slice whose delete is blocked is emptied meanwhile."""
    may_repair: bool = True
    """If not, only changes to the desired items are written."""
    may_update: bool = True

    def allows(self, verb: Verb, name: str, group: Group) -> bool:
        if (verb == "create" and not self.may_create) or (verb == "update" and not self.may_update):
            return False
        return not self.blocked or (verb, name, group) not in self.blocked
