"""A controller that a seed chooses, the data that it publishes, and what ought to be stored."""

import asyncio
import random

import attrs

from simulation.layouts import WAIT_SECONDS, Book, choose_layout
from simulation.library import BOOK
from simulation.loop import forever, until_resumed
from simulation.world import IDENTITY, NAMESPACE, World
from slicekit.controller import (
    Controller,
    DropLimit,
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
CALM = "calm"
"""The owner that has no trouble of its own, unless its second source is down."""
MALFORMED, JUNK, RAISES = BAD_TEXTS = "malformed", "junk", "raises"
"""Texts of books that give an illegal value, that give no item at all, and that raise."""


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
        self.is_change_unannounced = False
        """During `on_change`: whether only a whole answer of the source can show the change."""
        self._snapshots = {}  # How many times each owner's feed has had to give a new one.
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
        # These choices come from a generator of their own, so that a seed keeps its other ones.
        others = random.Random(str(chance.getstate()))
        self.has_second = others.random() < 0.35
        """Whether half of the books come from a second source, which is polled."""
        self.is_split = is_members and others.random() < 0.3
        """Whether there are two selections."""
        self.is_second_down = False
        """For the owner CALM."""
        self.settings = {
            "resync_seconds": 30,
            "is_batching": chance.random() < 0.7,
            "remotes": {"east": frozenset()} if self.cluster else {},
            **chance.choice([{}, {"qps": 10, "burst": 5}]),
        }
        self.world = World(self._controller(), **self.settings)

    def __str__(self):
        shown = "plural", "source", "lookup", "cluster", "has_trigger", "is_combined", "max_drop"
        shown += "has_second", "is_split"
        choices = {name: value for name in shown if (value := getattr(self, name))}
        shapes = [(each.kind.name, each.max_items, each.names) for each in self.layout.shapes]
        return f"{choices} {self.settings} {shapes}"

    # What is true.

    def desired(self, owner):
        """The value of each key, with the colour that its child should have."""
        state = self.owners[owner]
        if state.mode in ("off", "withdrawn"):
            return {}
        desired, layout = {}, self.layout
        for book in self.books_of(owner) + [_index_book(owner)] * self.is_combined:
            if book.text == MALFORMED:
                desired.update(layout.entries(book)[1:])
            elif book.text not in BAD_TEXTS:
                text = min(self._texts(book), key=layout.rank)
                desired.update(layout.entries(book._replace(text=text)))
        return {key: (value, state.colour) for key, value in desired.items()}

    def count_conflicts(self, owner):
        ranks = ({*map(self.layout.rank, self._texts(book))} for book in self.books_of(owner))
        return sum(len(each) > len({rank[0] for rank in each}) for each in ranks)

    def has_trouble(self, owner):
        """Whether it must not be Ready, whatever is stored."""
        state = self.owners[owner]
        has_bad_book = any(each.text in BAD_TEXTS for each in self.books_of(owner))
        has_bad_book = has_bad_book or self.count_conflicts(owner)
        has_bad_book = has_bad_book or (owner == CALM and self.is_second_down)
        return state.mode != "on" or state.is_paused or owner in self.outages or has_bad_book

    def books_of(self, owner):
        return [each for each in self.books.values() if each.owner == owner]

    def records_of(self, owner, *, is_second=False):
        """Those of one source. Both give every eighth book, unless texts have a suffix."""
        return _records(*(b for b in self.books_of(owner) if is_second in self._sources_of(b)))

    def _sources_of(self, book):
        if not self.has_second or book.number % 4 < 2:
            return [False]
        is_shared = book.number % 8 == 2 and not (self.lookup or self.has_trigger)
        return [True, False] if is_shared and book.text not in BAD_TEXTS else [True]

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
        self._change_books(books, ())

    def remove_books(self, *books):
        self._change_books((), books)

    def replace_books(self, owner, books):
        """The source has lost the owner's books, or is restored, and tells of no single change."""
        self._snapshots[owner] = self._snapshots.get(owner, 0) + 1
        is_unannounced = self.source != "members"
        if self.cluster:
            links = [process.link(BOOK, self.cluster) for process in self.world.processes]
            # A watch that opens later would be told of each change.
            where = {"", self.owners[owner].namespace}
            is_unannounced = all(where & {w[0] for w in each.watches.values()} for each in links)
            for link in links:
                link.expire()
        gone = [each for each in self.books_of(owner) if each.name not in {b.name for b in books}]
        self._change_books(books, gone, is_unannounced=is_unannounced)

    def _change_books(self, put, removed, *, is_unannounced=False):
        replaced = [self.books[each.name] for each in put if each.name in self.books]
        before, after = (
            _records(*(book for book in books if False in self._sources_of(book)))
            for books in ((*replaced, *removed), put)
        )
        for book in removed:
            del self.books[book.name]
        self.books |= {book.name: book for book in put}
        for name, book in (before | after).items() if self.source == "members" else ():
            metadata = {"name": name, "namespace": self.owners[book.owner].namespace}
            if name in after:
                metadata["labels"] = {"owner": book.owner, "half": str(book.number // 4 % 2)}
                self._members.put("books", {"metadata": metadata, "spec": book._asdict()})
            else:
                self._members.delete("books", object_key(metadata["namespace"], name))
        self.is_change_unannounced = is_unannounced or self.source == "polled"
        for owner in sorted({each.owner for each in (*put, *replaced, *removed)}):
            self.on_change(owner)
        self.is_change_unannounced = False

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

    def set_second_down(self, is_down):
        self.is_second_down = is_down and self.has_second
        self.on_change(CALM)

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

    def _texts(self, book):
        suffix = self._suffix(self.notes.get(self.owners[book.owner].namespace))
        suffix = "" if book.name == "index" or True in self._sources_of(book) else suffix
        return [each.text + suffix for each in _records(book).values()]

    def _suffix(self, note):
        return (note["text"] if note and self.lookup else "") + self.edition

    # The controller.

    def _controller(self):
        trigger = self._trigger if self.has_trigger else None
        guards = {"max_drop": self.max_drop, "empty_wait": WAIT_SECONDS}
        guards["unexplained_wait"] = WAIT_SECONDS
        if self.source == "members":
            source = Members(BOOK, select=self._select, items=self._map, trigger=trigger, **guards)
        elif self.source == "polled":
            source = Polled(
                self._fetch, interval=POLL_SECONDS, timeout=1, trigger=trigger, **guards
            )
        else:
            source = Streamed(self._feed, max_silence=40, **guards)
        if self.has_second:
            source = [
                source,
                Polled(self._fetch_second, interval=POLL_SECONDS, timeout=1, **guards),
            ]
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

        def selection(**labels):
            return Selection(
                Selector.from_labels({"owner": owner.name, **labels}),
                namespace=owner.spec.place,
                cluster=self.cluster,
                combine=combine if self.is_combined else None,
            )

        return [selection(half=half) for half in "01"] if self.is_split else selection()

    def _look_up(self, owner):
        if self.lookup == "list":
            return next(iter(owner.list(NOTE, namespace=owner.spec.place)), None)
        return self.lookup and owner.get(NOTE, "note", namespace=owner.spec.place)

    def _items(self, book, note):
        if book.text == RAISES:
            raise ValueError(f"{book.name} cannot be read")
        if book.text == MALFORMED:
            yield from self.layout.spoil(book)
        elif book.text == JUNK:
            yield None
        else:
            suffix = "" if True in self._sources_of(book) else self._suffix(note)
            yield from self.layout.items(book._replace(text=book.text + suffix))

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
        books = self.records_of(owner.name).values()
        items = [item for book in books for item in self._items(book, note)]
        random.shuffle(items)
        await asyncio.sleep(0.01)
        return items

    async def _fetch_second(self, owner):
        if owner.name == CALM and self.is_second_down:
            raise OSError("down")
        books = self.records_of(owner.name, is_second=True).values()
        return [item for book in books for item in self._items(book, None)]

    async def _feed(self, owner):
        note = self._look_up(owner)
        await self._connect(owner)
        seen, snapshots = {}, None
        while True:
            await self._connect(owner)
            before, seen = seen, self.records_of(owner.name)
            if snapshots != (snapshots := self._snapshots.get(owner.name, 0)):
                yield Snapshot({name: self._items(book, note) for name, book in seen.items()})
                continue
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


def _records(*books):
    """By the source's own keys. A twin is a record of its own."""
    twins = (each for each in books if each.twin and each.text not in BAD_TEXTS)
    return {each.name: each for each in books} | {
        f"{each.name}-twin": each._replace(text=each.twin) for each in twins
    }


def _index_book(owner):
    """What `combine` adds."""
    return Book("index", 999, owner, "all")
