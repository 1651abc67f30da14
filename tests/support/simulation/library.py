"""Ready-made controllers for examples in the simulation."""

from simulation.loop import until_resumed
from simulation.store import failure
from simulation.world import IDENTITY, NAMESPACE, Shelf
from slicekit.controller import ConfigMaps, Controller, Item, Kind, Members, Polled, Selector

BOOK = Kind("v1", "Book")


class Books:
    """A polled source of files. `files` may be an exception, or None for a poll that hangs."""

    def __init__(self, **files):
        self.files = files
        self.polls = 0

    async def fetch(self, shelf):
        self.polls += 1
        while self.files is None:
            await until_resumed()
        if isinstance(self.files, BaseException):
            raise self.files
        return [Item(text, key=name) for name, text in self.files.items()]

    def controller(self, children=None, *, identity=IDENTITY, interval=1, **options):
        source = Polled(self.fetch, interval=interval, trigger=options.pop("trigger", None))
        children = children or ConfigMaps(max_items=2)
        return Controller(identity, owner=Shelf, children=children, source=source, **options)


def many_books(count, text="text"):
    return Books(**{f"book-{number}": text for number in range(count)})


def members(items, children=None, **options):
    """A controller whose shelves select all Books."""
    source = Members(BOOK, select=lambda _: Selector(), items=items)
    children = children or ConfigMaps()
    return Controller(IDENTITY, owner=Shelf, children=children, source=source, **options)


def as_file(shelf, book):
    return [Item(book["spec"]["text"], key=book["metadata"]["name"])]


def put_book(world, name, **spec):
    world.store.put("books", {"metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec})


def remove_book(world, name):
    world.store.delete("books", f"{NAMESPACE}/{name}")


def edit(world, plural, obj, **metadata):
    """Changes an object's metadata, as some other client would."""
    return world.store.put(plural, {**obj, "metadata": obj["metadata"] | metadata})


def refusing(*texts):
    """For `Store.admit`: it refuses a child that holds one of these texts."""

    def admit(plural, obj):
        if set(texts) & set(obj.get("data", {}).values()):
            raise failure(422, "no")
        return obj

    return admit


def for_children(outcome, *methods):
    """For `World.intercept`: this outcome for requests for children, with these methods or any."""

    def intercept(request):
        is_child = request.plural not in ("shelves", "events")
        return outcome if is_child and request.method in (methods or [request.method]) else None

    return intercept
