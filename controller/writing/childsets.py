"""All of one owner's desired items and children, divided by shape and published name."""

from collections.abc import Callable, Iterator, Sequence

import attrs

from slicekit.controller.planning.audit import audit
from slicekit.controller.planning.codecs import Encoder
from slicekit.controller.planning.items import Destination, Item, Slot
from slicekit.controller.writing.child import Child
from slicekit.controller.writing.children import ChildCache
from slicekit.controller.writing.childset import Blueprint, ChildSet, Finding
from slicekit.controller.writing.marks import controller_reference

SetKey = tuple[int, str | None]
"""The position of a shape, and a published name. None stands for the template's."""


class ChildSets:
    """Each shape has a set for the template's name, and one for each name that items ask for.

    A child that is published under a name which no item asks for falls to the template's set,
    where it is superseded. So after a change of name, new children come before the old ones go.
    """

    __slots__ = (
        "_by_name",
        "_caches",
        "_count",
        "_encoder",
        "_names",
        "_on_change",
        "_owner_key",
        "_sets",
        "blueprints",
        "revision",
        "template_name",
    )

    def __init__(
        self,
        encoder: Encoder,
        caches: Sequence[ChildCache],
        owner_key: str,
        blueprints: Sequence[Blueprint],
        on_change: Callable[[SetKey, Finding, str], None],
    ) -> None:
        """`on_change` hears of each set that may need a write, and who changed a child of it."""
        stamp = blueprints[0].stamp
        self.template_name = stamp.name if stamp else ""
        self.revision = 0
        self._encoder = encoder
        self._caches = caches
        self._owner_key = owner_key
        self.blueprints = blueprints
        self._on_change = on_change
        self._sets: dict[SetKey, ChildSet] = {}
        # For children with another name than the template's: that name, and the reverse.
        self._names: dict[tuple[int, str], str] = {}
        self._by_name: dict[SetKey, dict[str, None]] = {}
        self._count = 0

    def __getitem__(self, key: SetKey) -> ChildSet:
        return self._sets[key]

    def items(self) -> list[tuple[SetKey, ChildSet]]:
        return list(self._sets.items())

    def find(self, shape: int, name: str) -> SetKey | None:
        key = self._key(shape, name)
        return key if key in self._sets else None

    def has_departing_children(self, shape: int, name: str) -> bool:
        """For a name under which nothing is desired. The template's may keep a placeholder."""
        key = self._key(shape, name)
        if key[1] is None:
            return any(slice_.stored for slice_ in self._sets[key].index.slices.values())
        return key in self._by_name

    def set_blueprints(self, blueprints: Sequence[Blueprint]) -> None:
        """Call it first of all, too. The template's name must stay the same."""
        is_changed = not self._sets or blueprints != self.blueprints
        self.blueprints = blueprints
        if not is_changed:
            return
        for key, children in self._sets.items():
            children.set_blueprint(self._blueprint(key))
            self._on_change(key, Finding.NOTHING, "")
        for shape, cache in enumerate(self._caches):
            if not cache.marks.codec.is_whole_object:
                self._set((shape, None))
            for child_key in cache.of_owner(self._owner_key):
                self.child_changed(shape, child_key, is_ours=False, is_news=False)

    def child_changed(self, shape: int, key: str, *, is_ours: bool, is_news: bool = True) -> None:
        child = self._caches[shape].get(key)
        if child and child.owner_key != self._owner_key:
            child = None
        before = self._set_of(shape, self._names.get((shape, key)))
        self._index_name(shape, key, child)
        after = self._set_of(shape, self._names.get((shape, key))) if child else None
        if after and after not in self._sets:
            self._set(after)
        for set_key, found in {before: None, after: child}.items():
            if set_key in self._sets:
                finding = self._sets[set_key].record(key, found)
                if is_ours:
                    finding = Finding.NOTHING
                elif not is_news:
                    finding &= Finding.OWNER_IN_DOUBT
                self._on_change(set_key, finding, child.last_writer if child else "")

    def drop_if_unused(self, key: SetKey) -> bool:
        is_unused = key[1] is not None and not self._sets[key].index.groups
        if is_unused and key not in self._by_name:
            self._sets.pop(key).close()
        return key not in self._sets

    def close(self) -> None:
        for children in self._sets.values():
            children.close()
        self._on_change = lambda *_: None  # The callback refers back to this object.

    def audit(self) -> Iterator[str | None]:
        """Compares each set with the cache, in steps. A step yields what is wrong, if anything."""
        for shape, cache in enumerate(self._caches):
            for key in cache.of_owner(self._owner_key):
                child = cache.get(key)
                if child and child.owner_key == self._owner_key:
                    set_key = self._set_of(shape, self._other_name(shape, child))
                    is_right = set_key in self._sets and self._sets[set_key].is_recorded(key, child)
                    yield None if is_right else f"the record of {key} differed from the cache"
        for set_key, children in self.items():
            for key in (
                children.index.slices.keys() - children.cache.of_owner(self._owner_key).keys()
            ):
                yield f"{key} was on record, but not in the cache"
            for mistake in audit(children.index):
                if self._sets.get(set_key) is not children:
                    break
                yield mistake

    # The desired items, as a feed sees them.

    def __len__(self) -> int:
        return self._count

    def encode(self, item: Item) -> tuple[Slot, bytes]:
        return self._encoder.encode(item, self.template_name)

    def get(self, slot: Slot) -> bytes | None:
        (shape, name, group), key = slot
        children = self._sets.get((shape, name))
        return children.index.desired_value(group, key) if children else None

    def put(self, slot: Slot, data: bytes, cohort: str = "") -> None:
        (shape, name, group), key = slot
        set_key = shape, name
        old = (self._sets.get(set_key) or self._set(set_key)).index.desire(group, key, data, cohort)
        if old != data:
            self._count += old is None
            self.revision += 1
            self._on_change(set_key, Finding.NOTHING, "")

    def remove(self, slot: Slot) -> None:
        (shape, name, group), key = slot
        children = self._sets.get((shape, name))
        if children and children.index.undesire(group, key):
            self._count -= 1
            self.revision += 1
            self._on_change((shape, name), Finding.NOTHING, "")

    def slots(self) -> Iterator[Slot]:
        for (shape, name), children in self._sets.items():
            for group, entries in children.index.desired():
                destination = Destination(shape, name, group)
                yield from ((destination, key) for key in entries)

    def published(self) -> Iterator[tuple[Slot, bytes]]:
        """Without the children of an earlier owner of the same name."""
        for shape, cache in enumerate(self._caches):
            stamp = self.blueprints[shape].stamp
            for child in cache.of_owner(self._owner_key).values():
                reference = controller_reference(child.metadata)
                if stamp and (not reference or reference["uid"] == stamp.owner_uid):
                    name = child.item_name and self._other_name(shape, child)
                    destination = Destination(shape, name, child.group)
                    yield from (((destination, key), data) for key, data in child.entries.items())

    def _key(self, shape: int, name: str) -> SetKey:
        is_whole = self._caches[shape].marks.codec.is_whole_object
        return shape, None if name == self.template_name and not is_whole else name

    def _other_name(self, shape: int, child: Child) -> str | None:
        """The name that a child is published under, unless that is the template's."""
        stamp = self.blueprints[shape].stamp
        if self._caches[shape].marks.codec.is_whole_object:
            return child.published_name
        is_default = stamp and child.published_name == stamp.name_label_value
        return None if is_default else child.published_name

    def _set_of(self, shape: int, name: str | None) -> SetKey:
        has_own = (shape, name) in self._sets or self._caches[shape].marks.codec.is_whole_object
        return shape, name if has_own else None

    def _index_name(self, shape: int, key: str, child: Child | None) -> None:
        if (old := self._names.pop((shape, key), None)) is not None:
            del self._by_name[shape, old][key]
            if not self._by_name[shape, old]:
                del self._by_name[shape, old]
        if child and (name := self._other_name(shape, child)) is not None:
            self._names[shape, key] = name
            self._by_name.setdefault((shape, name), {})[key] = None

    def _blueprint(self, key: SetKey) -> Blueprint:
        shape, name = key
        blueprint = self.blueprints[shape]
        if name is None or blueprint.stamp is None:
            return blueprint
        stamp = blueprint.stamp.for_name(name)
        return attrs.evolve(blueprint, stamp=stamp, placeholders=(), keeps_last=False)

    def _set(self, key: SetKey) -> ChildSet:
        if key not in self._sets:
            cache, fallback = self._caches[key[0]], self._sets.get((key[0], None))
            self._sets[key] = ChildSet(cache, self._owner_key, self._blueprint(key))
            for child_key in self._by_name.get(key, ()) if fallback else ():
                assert fallback
                fallback.record(child_key, None)
                finding = self._sets[key].record(child_key, cache.get(child_key))
                self._on_change(key, finding & Finding.OWNER_IN_DOUBT, "")
            self._on_change(key, Finding.NOTHING, "")
        return self._sets[key]
