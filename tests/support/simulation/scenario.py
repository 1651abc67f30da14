"""A controller that a seed chooses, the data that it publishes, and what ought to be stored."""

import asyncio

import attrs

from simulation.layouts import Book, choose_layout
from simulation.library import BOOK
from simulation.loop import forever, until_resumed
from simulation.world import IDENTITY, NAMESPACE, World
from slicekit.controller import (
    Controller,
    DropLimit,
    Item,
    Kind,
    Members,
    NotReady,
    Polled,
    Put,
    Remove,
    Selection,
    Selector,
    Snapshot,
    Streamed,
    Template,
    custom_resource,
)
from slicekit.controller.kinds import object_key

NOTE = Kind("v1", "Note")
POLL_SECONDS = 1
MALFORMED, RAISES = "malformed", "raises"
"""Texts of books that give an illegal item, and that make the controller's function raise."""


@custom_resource("sim.test/v1")
class Bookcase:
    colour: str
    mode: str
    place: str


@custom_resource("sim.test/v1", namespaced=False)
class Archive(Bookcase):
    pass


@attrs.frozen
class OwnerState:
    namespace: str = NAMESPACE
    colour: str = "red"
    mode: str = "on"
    """Or `off`, `withdrawn`, `failing` or `unencodable`."""
    annotations: dict = attrs.Factory(dict)

    @property
    def is_paused(self):
        return "slicekit.dev/paused" in self.annotations


class Scenario:
    """Change the data through its methods. Each then calls `on_change` with the owner's name."""

    def __init__(self, chance):
        self.layout = choose_layout(chance)
        self.owners, self.books, self.notes = {}, {}, {}
        self.outages = {}
        """`raises` or `hangs`, for the owners whose source is down."""
        self.edition = ""
        """Part of every text, where a trigger says that it has changed."""
        self.on_change = lambda owner: None
        self.owner_class = chance.choice([Bookcase, Bookcase, Archive])
        self.plural = f"{self.owner_class.__name__.lower()}s"
        self.source = chance.choice(["members", "members", "polled", "streamed"])
        is_members = self.source == "members"
        self.lookup = chance.choice([None, None, "get", "by_name", "list"])
        self.cluster = "east" if is_members and chance.random() < 0.3 else ""
        self.has_trigger = self.source != "streamed" and chance.random() < 0.3
        self.is_combined = is_members and chance.random() < 0.2
        self.max_drop = None if is_members or chance.random() < 0.7 else DropLimit(0.5, seconds=10)
        self.settings = {
            "resync_seconds": 30,
            "is_batching": chance.random() < 0.7,
            "remotes": {"east": frozenset()} if self.cluster else {},
            **chance.choice([{}, {"qps": 10, "burst": 5}]),
        }
        self.world = World(self._controller(), **self.settings)

    def __str__(self):
        shown = "plural", "source", "lookup", "cluster", "has_trigger", "is_combined", "max_drop"
        choices = {name: value for name in shown if (value := getattr(self, name))}
        shapes = [(each.kind.name, each.max_items, each.names) for each in self.layout.shapes]
        return f"{choices} {self.settings} {shapes}"

    # What is true.

    def desired(self, owner):
        """The value of each key, with the colour that its child should have."""
        state = self.owners[owner]
        if state.mode in ("off", "withdrawn"):
            return {}
        books = [each for each in self.books_of(owner) if each.text not in (MALFORMED, RAISES)]
        suffix = self._suffix(self.notes.get(state.namespace))
        books = [each._replace(text=each.text + suffix) for each in books]
        books += [_index_book(owner)] if self.is_combined else []
        return {key: (value, state.colour) for b in books for key, value in self.layout.entries(b)}

    def has_trouble(self, owner):
        """Whether it must not be Ready, whatever is stored."""
        state = self.owners[owner]
        has_bad_book = any(each.text in (MALFORMED, RAISES) for each in self.books_of(owner))
        return state.mode != "on" or state.is_paused or owner in self.outages or has_bad_book

    def books_of(self, owner):
        return [each for each in self.books.values() if each.owner == owner]

    def key_of(self, owner):
        return object_key(
            "" if self.owner_class is Archive else self.owners[owner].namespace, owner
        )

    def stored_owner(self, owner):
        return self.world.store.objects[self.plural].get(self.key_of(owner), {})

    # Changes.

    def set_owner(self, name, **changes):
        state = self.owners[name] = attrs.evolve(self.owners.get(name, OwnerState()), **changes)
        metadata = {"name": name, "annotations": state.annotations}
        if self.owner_class is not Archive:
            metadata["namespace"] = state.namespace
        spec = {"colour": state.colour, "mode": state.mode, "place": state.namespace}
        owner = {**self.stored_owner(name), "metadata": metadata, "spec": spec}
        self.world.store.put(self.plural, owner)
        self.on_change(name)

    def put_books(self, *books):
        owners = {each.owner for each in books}
        owners |= {self.books[each.name].owner for each in books if each.name in self.books}
        for book in books:
            self.books[book.name] = book
            if self.source == "members":
                metadata = {"name": book.name, "namespace": self.owners[book.owner].namespace}
                metadata["labels"] = {"owner": book.owner}
                self._members.put("books", {"metadata": metadata, "spec": book._asdict()})
        for owner in sorted(owners):
            self.on_change(owner)

    def remove_books(self, *books):
        for book in books:
            del self.books[book.name]
            if self.source == "members":
                key = object_key(self.owners[book.owner].namespace, book.name)
                self._members.delete("books", key)
        for owner in sorted({each.owner for each in books}):
            self.on_change(owner)

    def set_note(self, text):
        """The object that the owners in NAMESPACE look up. None deletes it."""
        if text:
            metadata = {"name": "note", "namespace": NAMESPACE}
            self.notes[NAMESPACE] = note = {"metadata": metadata, "text": text}
            self.world.store.put("notes", note)
        elif self.notes.pop(NAMESPACE, None):
            self.world.store.delete("notes", f"{NAMESPACE}/note")
        self._change_all()

    def set_edition(self, edition):
        if self.has_trigger:
            self.edition = edition
            self._change_all()

    def set_outage(self, owner, outage):
        self.outages.pop(owner, None)
        if outage and self.source != "members":
            self.outages[owner] = outage if self.source == "polled" else "raises"
        self.on_change(owner)

    @property
    def _members(self):
        return self.world.remotes[self.cluster] if self.cluster else self.world.store

    def _change_all(self):
        for owner in self.owners:
            self.on_change(owner)

    def _suffix(self, note):
        return (note["text"] if note and self.lookup else "") + self.edition

    # The controller.

    def _controller(self):
        trigger = self._trigger if self.has_trigger else None
        if self.source == "members":
            source = Members(BOOK, select=self._select, items=self._map, trigger=trigger)
        elif self.source == "polled":
            options = {"interval": POLL_SECONDS, "timeout": 1, "max_drop": self.max_drop}
            source = Polled(self._fetch, trigger=trigger, **options)
        else:
            source = Streamed(self._feed, max_drop=self.max_drop)
        return Controller(
            IDENTITY,
            owner=self.owner_class,
            children=self.layout.shapes,
            source=source,
            when=lambda owner: owner.spec.mode != "off",
            template=self._template,
            reads={None: [], "by_name": [NOTE.by_name()]}.get(self.lookup, [NOTE]),
        )

    def _template(self, owner):
        spec = owner.spec
        if spec.mode == "withdrawn":
            raise NotReady("Withdrawn", "by its spec", withdraw=True)
        if spec.mode == "failing":
            raise ValueError("a bad owner")
        return Template(
            namespace=spec.place,
            labels={"colour": spec.colour, "owner": owner.name},
            annotations={"note": {"a set"}} if spec.mode == "unencodable" else {},
        )

    def _select(self, owner):
        def combine(owner, items):
            return [*items, *self.layout.items(_index_book(owner.name))]

        return Selection(
            Selector.from_labels({"owner": owner.name}),
            namespace=owner.spec.place,
            cluster=self.cluster,
            combine=combine if self.is_combined else None,
        )

    def _look_up(self, owner):
        if self.lookup == "list":
            return next(iter(owner.list(NOTE, namespace=owner.spec.place)), None)
        return self.lookup and owner.get(NOTE, "note", namespace=owner.spec.place)

    def _items(self, book, note):
        if book.text == RAISES:
            raise ValueError(f"{book.name} cannot be read")
        if book.text == MALFORMED:
            yield Item({1}, key=book.name)
        else:
            yield from self.layout.items(book._replace(text=book.text + self._suffix(note)))

    def _map(self, owner, member):
        return self._items(Book(**member["spec"]), self._look_up(owner))

    async def _connect(self, owner):
        if self.outages.get(owner.name) == "hangs":
            await forever()
        if owner.name in self.outages:
            raise OSError("down")

    async def _fetch(self, owner):
        note = self._look_up(owner)
        await self._connect(owner)
        items = [item for book in self.books_of(owner.name) for item in self._items(book, note)]
        await asyncio.sleep(0.01)
        return items

    async def _feed(self, owner):
        note = self._look_up(owner)
        await self._connect(owner)
        seen = {each.name: each for each in self.books_of(owner.name)}
        yield Snapshot({name: self._items(book, note) for name, book in seen.items()})
        while True:
            await self._connect(owner)
            before, seen = seen, {each.name: each for each in self.books_of(owner.name)}
            if seen == before:
                await until_resumed()
            for name in seen | before:
                if name not in seen:
                    yield Remove(name)
                elif seen[name] != before.get(name):
                    yield Put(name, self._items(seen[name], note))

    async def _trigger(self, owner):
        seen = None
        while True:
            if seen == self.edition:
                await until_resumed()
            else:
                seen = self.edition
                yield None


def _index_book(owner):
    """What `combine` adds."""
    return Book("index", 999, owner, "all")
