"""Random histories of changes and faults, with the six promises checked after each step.

A history is a seed, which chooses the controller, and a list of steps. A step is the name of a
method of `History` and a number, from which that method makes its choices. Any step can be taken
in any state, so a failing history can be shortened by leaving steps out.
"""

import random

import orjson
from engines import mistakes

from simulation.process import ChildWatch, Pending
from simulation.store import Address, failure
from simulation.world import IDENTITY, NAMESPACE, Shelf, World, is_write
from slicekit.controller import (
    SERVICE,
    ConfigMaps,
    Controller,
    EndpointSlices,
    Item,
    JsonLists,
    Kind,
    Members,
    Objects,
    Polled,
    Put,
    Remove,
    Secrets,
    Selector,
    Shape,
    Snapshot,
    Streamed,
    Template,
    endpoint,
)
from slicekit.controller.engine.reports import READY_DELAY
from slicekit.controller.planning.codecs import Encoder

BOOK = Kind("v1", "Book")
OWNERS = ("one", "two")
TITLES = range(8)
POLL_INTERVAL = 3
# A source is tried again after POLL_INTERVAL at most, and a status is written once a second.
STATED_DELAY = READY_DELAY + POLL_INTERVAL + 2
FORBIDDEN = "v3"


def _endpoint(book, **options):
    address, ports = f"10.0.0.{book['title'] + 1}", {"http": 80 + book["group"]}
    return endpoint(
        address, ports=ports, ready=book["value"] != "v0", zone=book["value"], **options
    )


def _file(book):
    return [Item(book["value"], key=f"t{book['title']}")]


def _peer(book):
    value = {"id": f"t{book['title']}", "value": book["value"]}
    return [Item(value, group={"spec.zone": f"z{book['group']}"})]


def choose_shapes(chance):
    """The shapes, and the function from a book to its items."""
    most, keep_empty = chance.choice([1, 2, 3]), chance.random() < 0.5
    limits = {"max_items": most, "keep_empty": keep_empty}
    named = {**limits, "names": chance.choice(["hashed", "ordinal"])}
    services = Objects(SERVICE)
    header = {"header": ["spec.zone"], "immutable": chance.choice([[], ["spec.zone"]])}

    def catalog(book):
        name = f"{book['owner']}-s{book['title'] % 3}"
        return [_endpoint(book, service=name), services.item(name, {"spec": {"type": "ClusterIP"}})]

    return chance.choice(
        [
            ([EndpointSlices(**limits)], lambda book: [_endpoint(book, cohort=book["value"])]),
            ([ConfigMaps(**named)], _file),
            ([Secrets(**named)], _file),
            ([JsonLists("all.json", key="id", **named)], lambda book: [Item(_peer(book)[0].value)]),
            ([Shape(Kind("v1", "Peer"), "spec.peers", key="id", **header, **named)], _peer),
            ([EndpointSlices(**limits), services], catalog),
        ]
    )


class History:
    def __init__(self, seed):
        chance = random.Random(seed)
        self.shapes, self.items_of = choose_shapes(chance)
        self.encoder = Encoder(self.shapes)
        self.books = {owner: {} for owner in OWNERS}
        self.is_source_down = False
        self.policy = None
        self.writes_fail = None
        # Keys that a write may take down: they were undesired, or tampered with, at some time
        # since the processes were last up to date.
        self.unsteady = set()
        self.is_all_unsteady = False
        self.differs_since = {}
        self.own_versions = {}
        self.mistakes_before = mistakes("shelves")
        source = chance.choice(
            [
                Members(BOOK, select=self._select, items=lambda _, each: self._items(each["spec"])),
                Polled(self._fetch, interval=POLL_INTERVAL),
                Streamed(self._feed),
            ]
        )
        controller = Controller(
            IDENTITY, owner=Shelf, children=self.shapes, source=source, template=self._template
        )
        self.world = world = World(controller, resync_seconds=20, is_batching=chance.random() < 0.7)
        world.store.admit, world.intercept = self._admit, self._intercept
        self._execute, world.execute = world.execute, self._execute_and_check
        if chance.random() < 0.3:
            world.processes.append(world.new_process())
        world.add_shelf("broken")
        for owner in OWNERS:
            world.add_shelf(owner)
        for _ in range(chance.choice([0, 4, 10])):
            self.put_book(chance.randrange(1000))
        if chance.random() < 0.7:
            self.wait(0)

    # The controller's functions. Beside the good items there is always a bad owner.

    def _template(self, shelf):
        if shelf.name == "broken":
            raise ValueError("a bad owner")
        return Template(labels={"colour": shelf.spec.colour})

    def _select(self, shelf):
        return Selector.from_labels({"owner": shelf.name})

    def _items(self, book):
        is_bad = book["value"] == "bad"
        return [Item({1}, key=f"bad{book['title']}")] if is_bad else self.items_of(book)

    async def _fetch(self, shelf):
        if self.is_source_down:
            raise OSError("down")
        return [item for book in self.books[shelf.name].values() for item in self._items(book)]

    async def _feed(self, shelf):
        await self._fetch(shelf)
        books, seen = self.books[shelf.name], dict(self.books[shelf.name])
        yield Snapshot({title: self._items(book) for title, book in seen.items()})
        while not self.is_source_down:
            title = next((each for each in TITLES if books.get(each) != seen.get(each)), None)
            if title is None:
                await Pending()
                continue
            seen[title] = books.get(title)
            yield Put(title, self._items(seen[title])) if seen[title] else Remove(title)

    # What is true.

    def desired(self, owner):
        """Encoded values by shape, published name, key and group."""
        books = [book for book in self.books[owner].values() if book["value"] != "bad"]
        slots = (self.encoder.encode(item, owner) for book in books for item in self.items_of(book))
        return {(to.shape, to.name or owner, key, to.group): data for (to, key), data in slots}

    def stored(self, owner):
        """Pairs as in `desired`, with any duplicates."""
        return [
            ((codec.position, child["metadata"]["labels"][codec.name_label], key, group), data)
            for codec, child in self.children(owner)
            for group, entries, _ in [codec.decode(child)]
            for key, data in entries.items()
        ]

    def children(self, owner):
        return [
            (codec, child)
            for codec in self.encoder.codecs
            for child in self.world.store.objects[codec.shape.kind.plural].values()
            if child["metadata"]["annotations"]["slicekit.dev/owner"].endswith(f"/{owner}")
        ]

    def is_right(self, owner):
        def comparable(pairs):
            is_whole = [codec.is_whole_object for codec in self.encoder.codecs]
            return sorted((slot, None if is_whole[slot[0]] else data) for slot, data in pairs)

        return comparable(self.stored(owner)) == comparable(self.desired(owner).items())

    # Steps: changes.

    def put_book(self, number):
        owner, title = OWNERS[number % 2], number // 2 % len(TITLES)
        value = ["v0", "v1", "v2", FORBIDDEN, "v1", "v2", "v0", "bad"][number // 16 % 8]
        self._set_book(owner, title, {"value": value, "group": number // 128 % 4 // 3})

    def remove_book(self, number):
        self._set_book(OWNERS[number % 2], number // 2 % len(TITLES), None)

    def regroup(self, number):
        owner = OWNERS[number % 2]
        for title, book in list(self.books[owner].items()):
            self._set_book(owner, title, {**book, "group": number // 2 % 2})

    def empty(self, number):
        for title in TITLES[number // 2 % 2 :]:
            self._set_book(OWNERS[number % 2], title, None)

    def edit_owner(self, number):
        metadata = {"annotations": {"n": str(number)}}
        self.world.add_shelf(OWNERS[number % 2], metadata=metadata, colour=f"c{number // 2 % 2}")

    def recreate_owner(self, number):
        self.world.store.delete("shelves", f"{NAMESPACE}/{OWNERS[number % 2]}")
        self.world.add_shelf(OWNERS[number % 2])

    def tamper(self, number):
        if not (children := self.children(OWNERS[number % 2])):
            return
        codec, child = children[number // 8 % len(children)]
        plural, metadata = codec.shape.kind.plural, child["metadata"]
        if number // 2 % 4 == 0:
            self.is_all_unsteady = True
            self.world.store.delete(plural, f"{NAMESPACE}/{metadata['name']}")
        else:
            edit = [
                {"annotations": {**metadata["annotations"], "note": str(number)}},
                {"labels": {**metadata["labels"], "colour": "wrong"}},
                {"ownerReferences": []},
            ][number // 2 % 4 - 1]
            self.world.store.put(plural, {**child, "metadata": metadata | edit})
        self.differs_since.clear()

    # Steps: faults.

    def toggle_source(self, number):
        self.is_source_down = not self.is_source_down

    def toggle_policy(self, number):
        self.policy = None if self.policy else ["item", "item", "everything", "quota"][number % 4]

    def toggle_writes(self, number):
        self.writes_fail = None if self.writes_fail else [500, 429, "hang"][number % 3]

    def toggle_watch(self, number):
        watch = self._pick(self.world.leader.watches[1:], number)
        is_failing = any(lag.failing_since for lag in watch.lags())
        watch.set_failing(None if is_failing else self.world.now)

    def expire_watch(self, number):
        self._pick(
            [w for process in self.world.processes for w in process.watches], number
        ).expire()

    def lose(self, number):
        """A request, or its reply if the store has executed it."""
        if flight := self._pick(self.world.flights, number):
            flight.outcome = failure(0, "no answer")
            self.own_versions.clear()
            self.world.reply(flight)

    def new_leader(self, number):
        # The Lease's margin normally lets writes in flight land first. Others can still do so late.
        for flight in self.world.flights if number % 4 else ():
            if flight.outcome is None and not self.world.execute(flight):
                flight.outcome = failure(0, "no answer")
        self.is_all_unsteady |= any(flight.outcome is None for flight in self.world.flights)
        (self.world.change_leader if len(self.world.processes) > 1 else self.world.restart)()
        self.differs_since.clear()

    # Steps: the order in which things happen.

    def deliver(self, number):
        watches = [w for process in self.world.processes for w in process.watches if w.has_news]
        if watch := self._pick(watches, number):
            watch.deliver()

    def answer(self, number):
        if job := self._pick(self.world.leader.jobs, number):
            job.advance()

    def work(self, number):
        self.world.now += 0.01
        engine = self._pick(self.world.processes, number // 4).engines[0]
        self.world.work(engine) if number % 4 else engine.work(self.world.now)

    def send(self, number):
        self.work(1)
        if requester := self._pick(list(self.world.leader.waiting), number):
            self.world.send(requester)

    def land(self, number):
        """The store executes a request, or its reply arrives."""
        if flight := self._pick(self.world.flights, number):
            (self.world.execute if flight.outcome is None else self.world.reply)(flight)

    def rush(self, number):
        """A change is published before the watch of the children has shown anything."""
        world = self.world
        self.put_book(number)
        silenced = [each for each in world.leader.watches if isinstance(each, ChildWatch)]
        for watch in silenced:
            watch.is_silent = True
        while world.step():
            pass
        for watch in silenced:
            watch.is_silent = False

    def wait(self, number):
        """Time passes, and nothing is delayed but by the standing faults."""
        self._check_ready()
        self.world.run([0.3, 0.3, 2, STATED_DELAY + 1][number % 4])
        self._check_ready()
        is_quiet = not self.world.flights and not any(
            lag for process in self.world.processes for w in process.watches for lag in w.lags()
        )
        if (
            is_quiet
            and number % 4 == 3
            and not self.is_source_down
            and all(map(self.is_right, OWNERS))
        ):
            self.unsteady.clear()
            self.is_all_unsteady = False

    # The end.

    def finish(self):
        """Once the faults stop it converges, and then it writes nothing, even after a restart."""
        world = self.world
        self.is_source_down, self.policy, self.writes_fail = False, None, None
        for watch in (watch for process in world.processes for watch in process.watches):
            watch.set_failing(None)
        for seconds in (2, 20, 60, 300):  # A refused item is tried again after five minutes.
            world.run(seconds)
            if all(map(self._has_converged, OWNERS)):
                break
        for owner in OWNERS:
            assert self.is_right(owner), f"{owner} has {self.stored(owner)}"
            assert self._has_converged(owner), f"{owner} says {world.status(owner)}"
        assert world.reason("broken") == "SourceFailed"
        world.run(2)
        requests = len(world.requests), world.status_writes
        world.restart()
        world.run(1)
        assert (len(world.requests), world.status_writes) == requests, "a restart makes requests"
        self._check_one_change_is_one_write()
        assert mistakes("shelves") == self.mistakes_before, (
            "an internal error, or a repair by a resync"
        )

    def _has_converged(self, owner):
        world, children = self.world, self.children(owner)
        shelf = world.store.objects["shelves"][f"{NAMESPACE}/{owner}"]
        bad = sum(book["value"] == "bad" for book in self.books[owner].values())
        marks = {
            (
                child["metadata"]["labels"]["colour"],
                *(r["uid"] for r in child["metadata"]["ownerReferences"]),
            )
            for _, child in children
        }
        status = world.status(owner)
        return (
            self.is_right(owner)
            and marks <= {(shelf["spec"].get("colour", "red"), shelf["metadata"]["uid"])}
            and world.reason(owner) == ("ItemSkipped" if bad else "Published")
            and ("more)" in world.ready(owner)["message"]) == (bad > 1)
            and (bad < 2 or f"(and {bad - 1} more)" in world.ready(owner)["message"])
            and (status["items"], status["slices"]) == (len(self.desired(owner)), len(children))
            and status["observedGeneration"] == shelf["metadata"]["generation"]
        )

    def _check_one_change_is_one_write(self):
        for title, book in self.books["one"].items():
            if book["value"] != "bad":
                self._set_book("one", title, {**book, "value": "v9"})
                assert self.world.run(POLL_INTERVAL + 2) == ["update"]
                return

    def _check_ready(self):
        for owner in OWNERS:
            if self.world.ready(owner).get("status") != "True" or self.is_right(owner):
                self.differs_since.pop(owner, None)
            else:
                waited = self.world.now - self.differs_since.setdefault(owner, self.world.now)
                assert waited <= STATED_DELAY, (
                    f"{owner} has been wrong and Ready for {waited:.0f} s"
                )

    def _execute_and_check(self, flight):
        request = flight.exchange.request
        address = Address.of(request)
        if address.plural in ("shelves", "events") or request.method == "GET":
            return self._execute(flight)
        objects = self.world.store.objects[address.plural]
        old = objects.get(address.key)
        owner = old and old["metadata"]["annotations"]["slicekit.dev/owner"].rpartition("/")[2]
        before = self.stored(owner) if old else []
        if not self._execute(flight):
            return False
        if getattr(flight.outcome, "status", None) == 409 and old and request.method != "POST":
            latest = flight.process, old["metadata"]["resourceVersion"]
            assert self.own_versions.get(address) != latest, "it conflicts with its own write"
        if is_write(self.world.requests[-1]):
            if new := objects.get(address.key):
                self.own_versions[address] = flight.process, new["metadata"]["resourceVersion"]
            if before and not self.is_all_unsteady:
                self._check_nothing_is_lost(owner, before)
        return True

    def _check_nothing_is_lost(self, owner, before):
        kept = {slot[:3] for slot, _ in self.stored(owner)}
        # A stored item that a new policy refuses may have to make way for the others.
        lost = {
            slot[:3] for slot, data in before if slot[:3] not in kept and not _is_forbidden(data)
        }
        lost &= {slot[:3] for slot in self.desired(owner)}
        assert not {each for each in lost if (owner, each) not in self.unsteady}, f"it drops {lost}"

    def _set_book(self, owner, title, book):
        before = {slot[:3] for slot in self.desired(owner)}
        key = f"{NAMESPACE}/{owner}-{title}"
        if book:
            book = self.books[owner][title] = {**book, "owner": owner, "title": title}
            metadata = {
                "name": f"{owner}-{title}",
                "namespace": NAMESPACE,
                "labels": {"owner": owner},
            }
            self.world.store.put("books", {"metadata": metadata, "spec": book})
        elif self.books[owner].pop(title, None):
            self.world.store.delete("books", key)
        after = {slot[:3] for slot in self.desired(owner)}
        self.unsteady |= {(owner, each) for each in before ^ after}
        self.differs_since.pop(owner, None)

    def _admit(self, plural, obj):
        if plural == "events":
            return obj
        is_new = f"{NAMESPACE}/{obj['metadata']['name']}" not in self.world.store.objects[plural]
        if self.policy == "everything" or (self.policy == "quota" and is_new):
            raise failure(403, self.policy)
        if self.policy == "item" and _is_forbidden(orjson.dumps({**obj, "metadata": None})):
            raise failure(422, "a forbidden item")
        return obj

    def _intercept(self, request):
        if self.writes_fail and request.method != "GET":
            is_child = Address.of(request).plural not in ("shelves", "events")
            if is_child:
                return "hang" if self.writes_fail == "hang" else failure(self.writes_fail)
        return None

    @staticmethod
    def _pick(choices, number):
        return choices[number % len(choices)] if choices else None


def _is_forbidden(data):
    return FORBIDDEN.encode() in data or b"djM=" in data  # The same in a Secret's base64.


WEIGHTS = {
    "put_book": 10,
    "remove_book": 5,
    "regroup": 1,
    "empty": 1,
    "edit_owner": 2,
    "recreate_owner": 1,
    "tamper": 3,
    "toggle_source": 1,
    "toggle_policy": 2,
    "toggle_writes": 1,
    "toggle_watch": 1,
    "expire_watch": 2,
    "lose": 3,
    "new_leader": 2,
    "deliver": 20,
    "answer": 6,
    "work": 5,
    "send": 16,
    "land": 20,
    "rush": 8,
    "wait": 4,
}


def random_steps(seed, count=40):
    chance = random.Random(f"steps {seed}")
    names = chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=count)
    return [(name, chance.randrange(1000)) for name in names]


def replay(seed, steps):
    history = History(seed)
    for name, number in steps:
        getattr(history, name)(number)
    history.finish()


def fails(seed, steps):
    try:
        replay(seed, steps)
    except Exception:
        return True
    return False


def shorten(seed, steps):
    """Leaves out every step that the failure does not need."""
    position = len(steps)
    while position := position - 1 if position else 0:
        if fails(seed, shorter := steps[:position] + steps[position + 1 :]):
            steps = shorter
    return steps[1:] if fails(seed, steps[1:]) else steps
