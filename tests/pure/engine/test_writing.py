"""What is written, and what is not, when requests fail or children change under us."""

import pytest
from simulation.library import Books, catalog, edit, for_children, only_red, put_book, refusing
from simulation.network import HANG
from simulation.world import IDENTITY, MOMENT, NAMESPACE, Shelf, World

from slicekit.controller import (
    SERVICE,
    ConfigMaps,
    Controller,
    EndpointSlices,
    Item,
    Kind,
    Objects,
    Polled,
    Shape,
    Template,
    endpoint,
)
from slicekit.controller.testing.store import failure

CONFIG_MAP = Kind("v1", "ConfigMap")
RETRY_SECONDS = 300
TERMINATING = failure(403, causes=[{"reason": "NamespaceTerminating"}])


def published(books, *arguments, **options):
    world = World(books.controller(*arguments, **options))
    world.add_shelf()
    world.run()
    return world


def test_a_delete_does_not_take_an_edit_that_we_have_not_seen():
    books = Books(a="1")
    world = published(books)
    world.leader.link(CONFIG_MAP).silence()
    (child,) = world.children().values()
    theirs = edit(world, "configmaps", child, labels={"slicekit.dev/managed-by": "someone.else"})
    books.files = {}
    assert world.run() == []
    assert list(world.children().values()) == [theirs]


def test_nothing_is_written_while_the_children_are_listed_again():
    books = Books(a="1")
    world = published(books)
    link = world.leader.link(CONFIG_MAP)
    link.hold_lists()
    link.expire()
    world.run(1)
    books.files = {"a": "2"}
    assert world.run() == []
    link.restore()
    assert (world.run(), world.files()) == (["update"], {"a": "2"})


def test_a_child_that_is_created_and_deleted_around_a_list_is_not_believed_in():
    world = World(Books(a="1").controller())
    world.intercept = for_children(HANG)
    world.add_shelf()
    world.run(1)
    (flight,) = world.flights
    link = world.leader.link(CONFIG_MAP)
    link.silence()
    link.expire()
    stored = world.store.execute(flight.request)
    world.store.delete("configmaps", *world.store.objects["configmaps"])
    world.run(1)
    world.intercept, flight.outcome = for_children(None), stored
    link.restore()
    assert (world.run(), world.files()) == (["create"], {"a": "1"})


def test_a_terminating_namespace_gets_updates_and_its_children_come_once_it_is_back():
    books = Books(a="1", b="2")
    world = published(books)
    world.intercept, books.files = for_children(TERMINATING, "POST"), {"a": "3", "b": "2", "c": "4"}
    assert world.run(60) == ["update"]
    assert world.reason() == "NamespaceTerminating"
    assert not [each for each in world.requests if each.verb in ("trial", "get")]
    assert len(world.requests) < 15
    world.intercept = for_children(None)
    assert world.run(20) == ["create"]
    assert (world.files(), world.reason()) == (books.files, "Published")


def test_two_owners_of_one_ordinal_name_stop_writing():
    shape = ConfigMaps(names="ordinal", keep_empty=True)
    world = World(Books().controller(shape, template=lambda _: Template(name="shared")))
    world.add_shelf("one")
    world.add_shelf("two")
    assert world.run(100) == ["create", "create"]
    assert (sorted(world.children()), world.events()) == (["shared-0", "shared-1"], ["NameTaken"])


def test_a_refused_item_is_offered_again_after_five_minutes_and_not_before():
    world = World(Books(a="1", b="bad").controller(interval=None))
    world.store.admit = refusing("bad")
    world.add_shelf()
    world.run()
    assert (world.files(), world.reason()) == ({"a": "1"}, "ItemSkipped")
    world.store.admit, sent = refusing(), len(world.requests)
    world.run(RETRY_SECONDS - 10)
    assert len(world.requests) == sent
    world.run(15)
    assert (world.files(), world.reason()) == ({"a": "1", "b": "bad"}, "Published")


def test_the_refusal_of_thousands_of_items_takes_few_requests_and_holds_back_no_other():
    books = Books(**{f"f{number}": "bad" for number in range(3000)})
    world = World(books.controller(ConfigMaps(max_items=1000)))
    world.store.admit = refusing("bad")
    world.add_shelf()
    world.run(5)
    assert len(world.requests) < 40
    assert world.reason() == "ItemSkipped"
    books.files = {**books.files, "good": "1"}
    world.run(2)
    assert world.files() == {"good": "1"}


def test_a_rival_slows_repairs_but_not_changes():
    books = Books(a="1")
    world = published(books)
    for _ in range(20):
        (child,) = world.children().values()
        world.store.put("configmaps", {**child, "data": {"a": "theirs"}})
        world.run(0.3)
    assert (world.reason(), world.files()) == ("Contested", {"a": "theirs"})
    books.files = {"a": "2"}
    assert (world.run(1.1), world.files()) == (["update"], {"a": "2"})
    world.run(300)
    assert world.reason() == "Published"


POLICY = Shape(Kind("v1", "Policy"), "spec.rules", header=["spec.selector"], keep_empty=True)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_placeholder_keeps_its_header_and_none_is_made_without_one(restarts):
    rules = []

    async def fetch(shelf):
        return [Item(rule, group={"spec.selector": {"app": "web"}}) for rule in rules]

    template = Books().controller()
    source = Polled(fetch, interval=1)
    world = World(
        Controller(template.identity, owner=template.owner, children=POLICY, source=source)
    )
    world.add_shelf()
    assert (world.run(), world.events()) == ([], ["NoPlaceholder"])
    rules.append("allow")
    assert world.run() == ["create"]
    if restarts:
        world.restart()
    rules.clear()
    assert world.run() == ["update"]
    (child,) = world.children("policies").values()
    assert child["spec"] == {"selector": {"app": "web"}, "rules": []}
    assert child["metadata"]["namespace"] == NAMESPACE


def test_the_echo_of_an_earlier_write_does_not_replace_a_later_reply():
    books = Books(a="1")
    world = published(books)
    link = world.leader.link(CONFIG_MAP)
    link.silence()
    for text in "23":
        books.files = {"a": text}
        world.run()
    link.deliver()
    sent = len(world.requests)
    world.run()
    assert len(world.requests) == sent


def test_a_write_whose_reply_is_lost_is_read_back_instead_of_being_taken_to_have_failed():
    books = Books(a="1")
    world = published(books)
    world.leader.link(CONFIG_MAP).silence()

    def lose_reply(request):
        if request.method == "PUT":
            world.store.execute(request)
            world.intercept, books.files = for_children(None), {"a": "1"}
            return failure(0)
        return None

    world.intercept, books.files = lose_reply, {"a": "2"}
    world.run(10)
    assert world.files() == {"a": "1"}


def test_a_kind_that_is_read_is_watched_only_where_there_is_an_owner():
    world = World(Books().controller(reads=[Kind("v1", "Secret")]))
    link = world.leader.link(Kind("v1", "Secret"))
    world.run()
    assert not link.watches
    world.add_shelf()
    world.run()
    assert list(link.watches.values()) == [(NAMESPACE, "")]
    world.store.delete("shelves", f"{NAMESPACE}/shelf")
    world.run(90)  # A watch outlasts its last use by a minute.
    assert not link.watches


def named_files(names):
    files = Objects(CONFIG_MAP)

    async def fetch(shelf):
        return [files.item(name, {"data": {"text": name}}) for name in names]

    return World(
        Controller(IDENTITY, owner=Shelf, children=files, source=Polled(fetch, interval=1))
    )


def test_a_taken_name_is_reported_as_such_among_other_objects():
    world = named_files("abcdef")
    world.store.put("configmaps", {"metadata": {"name": "c", "namespace": NAMESPACE}})
    world.add_shelf()
    assert (world.run(60), world.reason()) == (["create"] * 5, "NameTaken")


def test_an_object_that_cannot_be_read_back_stops_no_other():
    names = ["lost"]
    world = named_files(names)
    world.intercept = lambda request: failure(500) if request.key == "shop/lost" else None
    world.add_shelf()
    world.run()
    names.append("fine")
    assert (world.run(), list(world.children())) == (["create"], ["fine"])


def test_a_service_goes_as_soon_as_its_slices_have_gone():
    services = Objects(SERVICE)
    items = [services.item("web", {"spec": {}}), endpoint("10.0.0.1", service="web")]

    async def fetch(shelf):
        return items

    parts = {"children": [services, EndpointSlices()], "source": Polled(fetch)}
    world = World(
        Controller(IDENTITY, owner=Shelf, **parts), is_batching=False, removal_waits=False
    )
    world.add_shelf()
    world.run()
    items.clear()
    world.add_shelf(colour="blue")
    assert world.run(MOMENT) == ["delete", "delete"]
    assert world.requests[-1].key == "shop/web"


def test_a_service_does_not_wait_for_a_slice_that_its_owner_has_let_go():
    world = World(catalog(**only_red("unserved")), removal_waits=False)
    world.add_shelf()
    put_book(world, "web", text="1")
    world.run()
    (released,) = world.children("endpointslices").values()
    world.leader.kill()
    edit(world, "endpointslices", released, ownerReferences=[])
    world.add_shelf(colour="blue")
    world.restart()
    assert (world.run(), world.children("services")) == (["delete"], {})


def test_each_write_has_a_debug_line_with_its_child_keys_and_cause(caplog):
    caplog.set_level("DEBUG", "slicekit")
    books = Books(a="hunter2", b="1")
    world = published(books)
    books.files = {"b": "2", "c": "3"}
    world.run()
    (child,) = world.children().values()
    edited = world.store.put("configmaps", {**child, "data": {"b": "2"}})
    world.run()
    name = f"ConfigMap {NAMESPACE}/{edited['metadata']['name']}"
    assert [each.message for each in caplog.records if "cause: " in each.message] == [
        f"create {name}: adds a, b; cause: the first sync",
        f"update {name}: adds c; changes b; removes a; cause: the desired items changed",
        f"update {name}: adds c; cause: someone else edited or deleted a child",
    ]
    assert "hunter2" not in caplog.text
