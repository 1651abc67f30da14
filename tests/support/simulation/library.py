"""Ready-made controllers for examples in the simulation."""

from simulation.loop import until_resumed
from simulation.world import IDENTITY, NAMESPACE, Shelf, World
from slicekit.controller import (
    SERVICE,
    ConfigMaps,
    Controller,
    EndpointSlices,
    Item,
    Kind,
    Members,
    NotReady,
    Objects,
    Polled,
    Selector,
    Template,
    endpoint,
)
from slicekit.controller.testing.store import failure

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
            raise self.files.with_traceback(None)  # Or the traceback would grow with each poll.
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


def catalog(**options):
    """A controller that makes a Service and its slice for each Book. The text is the zone."""
    services = Objects(SERVICE)

    def items(shelf, book):
        name, text = book["metadata"]["name"], book["spec"]["text"]
        return [services.item(name, {"spec": {}}), endpoint("10.0.0.1", service=name, zone=text)]

    return members(items, [services, EndpointSlices()], **options)


def only_red(ending):
    """Options for a controller under which any other shelf is `unserved` or `withdrawn`."""

    def template(shelf):
        if shelf.spec.colour != "red":
            raise NotReady("NotRed", "it is not red", withdraw=True)
        return Template()

    if ending == "withdrawn":
        return {"template": template}
    return {"when": lambda shelf: shelf.spec.colour == "red"}


def published(controller, **settings):
    """A world with one shelf, which is Ready."""
    world = World(controller, **settings)
    world.add_shelf()
    world.run_until(lambda: world.reason() == "Published", 60)
    return world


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
