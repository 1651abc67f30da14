"""One owner's trouble, or one name's, costs the others little and is never silent."""

import pytest
from simulation.library import (
    Books,
    as_file,
    catalog,
    for_children,
    members,
    only_red,
    published,
    put_book,
)
from simulation.network import HANG
from simulation.world import NAMESPACE, World

from slicekit.controller import SECRET, EndpointSlices, Template, endpoint
from slicekit.controller.engine.reconciler import Reconciler
from slicekit.controller.testing.store import failure
from slicekit.controller.writing import childset


def test_a_set_as_an_annotations_value_is_reported_on_its_owner_alone():
    def template(shelf):
        return Template(annotations={"note": {"a set"} if shelf.name == "odd" else "text"})

    books = Books(a="1")
    world = published(books.controller(template=template))
    world.add_shelf("odd")
    books.files = {"a": "2"}
    assert world.run() == ["update"]
    assert (world.reason(), world.reason("odd")) == ("Published", "BadTemplate")
    assert "'note'" in world.ready("odd")["message"]


@pytest.mark.parametrize("stage", ["start", "finish"])
def test_an_exception_around_a_request_is_charged_to_its_owner(
    stage, monkeypatch, expected_mistakes
):
    real = getattr(childset.ChildSet, stage)

    def failing_once(children, *arguments):
        result = real(children, *arguments) if stage == "finish" else None
        if children.owner_key == "shop/odd":
            raise RuntimeError("a bug")
        return result or real(children, *arguments)

    books = Books(a="1")
    world = published(books.controller())
    with monkeypatch.context() as patch:
        patch.setattr(childset.ChildSet, stage, failing_once)
        world.add_shelf("odd")
        world.run(1)
    books.files = {"a": "2"}
    assert world.run() == ["update"]
    assert (world.reason(), world.reason("odd")) == ("Published", "InternalError")
    world.run(10)
    assert world.reason("odd") == "Published"
    expected_mistakes(1)


def test_the_retries_of_hundreds_of_refused_names_are_a_trickle_and_delay_no_change():
    def admit(plural, obj):
        if obj["metadata"]["name"].startswith("bad"):
            raise failure(422, "no")
        return obj

    world = published(catalog())
    world.store.admit = admit
    for name in ("good", *(f"bad-{number}" for number in range(200))):
        put_book(world, name, text="1")
    world.run(25)
    assert len({each.key for each in world.requests}) == 202
    before = len(world.requests)
    world.run(30)
    assert 20 <= len(world.requests) - before <= 31
    put_book(world, "good", text="2")
    put_book(world, "new", text="1")
    assert sorted(world.run(1)) == ["create", "create", "update"]


def test_retries_that_succeed_are_not_held_to_the_trickle():
    world = published(catalog(), qps=0)
    world.intercept = for_children(failure(422, "no"))
    for number in range(40):
        put_book(world, f"book-{number}", text="1")
    world.run()
    world.intercept = for_children(None)
    assert len(world.run(5)) == 80


def test_a_retry_gets_its_turn_while_changes_outrun_the_rate_limit():
    world = published(catalog(), qps=10, burst=1)
    world.intercept = lambda request: failure(500) if request.key == "shop/unlucky" else None
    names = [f"book-{number}" for number in range(15)]
    for name in ("unlucky", *names):
        put_book(world, name, text="first")
    world.run(5)
    for turn in range(40):
        for name in names:
            put_book(world, name, text=str(turn))
        if turn == 4:
            world.intercept = for_children(None)
        world.run(0.5)
    assert "unlucky" in world.children("services")


@pytest.mark.parametrize("ending", ["unserved", "withdrawn"])
def test_a_slice_that_cannot_be_deleted_is_emptied_and_reported(ending):
    world = World(members(lambda *_: [endpoint("10.0.0.1")], EndpointSlices(), **only_red(ending)))
    world.add_shelf()
    put_book(world, "a", text="1")
    world.run()
    world.intercept = for_children(failure(403, "a policy denied the request"), "DELETE")
    world.add_shelf(colour="blue")
    assert world.run() == ["update"]
    assert [each.get("endpoints") or [] for each in world.children("endpointslices").values()] == [
        []
    ]
    events = world.store.objects["events"].values()
    assert ("Warning", "WriteFailed") in {(each["type"], each["reason"]) for each in events}
    world.intercept = for_children(None)
    assert world.run(20) == ["delete"]


def test_a_change_in_a_caches_lag_reconciles_only_the_owners_that_need_it(monkeypatch):
    def template(shelf):
        if shelf.name == "reader":
            shelf.get(SECRET, "login")
        return Template()

    world = published(members(as_file, template=template, reads=[SECRET.by_name()]))
    world.add_shelf("reader")
    world.run()
    reconciled, real = set(), Reconciler.reconcile

    def counting(reconciler, *arguments, **options):
        reconciled.add(reconciler.key)
        return real(reconciler, *arguments, **options)

    monkeypatch.setattr(Reconciler, "reconcile", counting)
    world.leader.link(SECRET).fail()
    world.run_until(lambda: world.reason("reader") != "Published", 60, step=1)
    world.leader.link(SECRET).restore()
    world.run_until(lambda: world.reason("reader") == "Published", 60, step=1)
    assert reconciled == {f"{NAMESPACE}/reader"}


def test_changing_owners_whose_writes_are_known_to_hang_delay_no_neighbour():
    def intercept(request):
        is_odd = request.plural == "configmaps" and "/odd" in request.key
        return HANG if is_odd and request.method != "GET" else None

    books = Books(a="1")
    world = published(books.controller(interval=10), qps=0)
    world.intercept = intercept
    for number in range(40):
        world.add_shelf(f"odd-{number}")
    world.run(85)
    for text in "23456789":
        books.files = {"a": text}
        world.run(11)
        assert world.files() == {"a": text}
