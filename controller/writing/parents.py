"""The order between a Service that a controller makes and the slices that it publishes for it.

The Service is the *parent*, and the set of slices under its name is a *dependent*.
"""

from collections.abc import Callable, Sequence

from slicekit.controller.planning.codec import Codec
from slicekit.controller.writing.childsets import ChildSets, SetKey


class Parents:
    def __init__(self, sets: ChildSets, codecs: Sequence[Codec]) -> None:
        self._sets = sets
        self._parent_shapes = {
            codec.position: parent.position
            for codec in codecs
            for parent in codecs
            if parent.is_whole_object and parent.shape.kind == codec.parent_kind
        }
        self._suspended: set[SetKey] = set()
        self._awaiting_deletion: dict[SetKey, None] = {}

    def dependents(self, key: SetKey) -> list[SetKey]:
        found = (self._sets.find(shape, key[1] or "") for shape in self._dependent_shapes(key))
        return [each for each in found if each]

    def allow_creation(self, key: SetKey, is_name_taken: Callable[[SetKey], bool]) -> bool:
        """False while the parent is to be made. If it is someone else's, the set is emptied."""
        shape, name = key
        if shape not in self._parent_shapes:
            return True
        parent = self._sets.find(self._parent_shapes[shape], name or self._sets.template_name)
        index = self._sets[parent].index if parent else None
        is_missing = index is not None and bool(index.desired_count) and not index.slices
        if parent and is_missing and is_name_taken(parent):
            self._suspended.add(key)
            self._sets[key].withhold_all()
        elif key in self._suspended and not is_missing:
            self._suspended.remove(key)
            self._sets[key].release_all()
        return not is_missing

    def allow_deletion(self, key: SetKey) -> bool:
        """False while slices under a parent's name are still to be deleted."""
        must_wait = self._has_departing_dependents(key)
        if must_wait:
            self._awaiting_deletion[key] = None
        return not must_wait

    def take_deletable(self, changed: SetKey) -> list[SetKey]:
        """The parents that have waited for `allow_deletion`, and that this change may free."""
        shape, name = changed
        if not self._awaiting_deletion or shape not in self._parent_shapes:
            return []
        # The template's set holds the slices of every name that has no set of its own.
        keys = [(self._parent_shapes[shape], name)] if name else [*self._awaiting_deletion]
        freed = [
            key
            for key in keys
            if key in self._awaiting_deletion and not self._has_departing_dependents(key)
        ]
        for key in freed:
            del self._awaiting_deletion[key]
        return freed

    def _has_departing_dependents(self, key: SetKey) -> bool:
        if any(self._sets[each].index.desired_count for each in self.dependents(key)):
            return False
        shapes = self._dependent_shapes(key)
        return any(self._sets.has_departing_children(shape, key[1] or "") for shape in shapes)

    def _dependent_shapes(self, key: SetKey) -> list[int]:
        return [shape for shape, parent in self._parent_shapes.items() if parent == key[0]]
