"""A slip in a function is reported with the function, its file and what is expected."""

import re
from functools import partial

import pytest

import slicekit.controller as sk
from slicekit.controller.testing import offline, pod, resource


@sk.custom_resource("example.com/v1")
class Farm:
    pass


def controller(source, **options):
    shape = sk.EndpointSlices()
    return sk.Controller("farm.example.com", owner=Farm, children=shape, source=source, **options)


def members(items=lambda *_: [GOOD], select=lambda _: sk.Selector()):
    return sk.Members(sk.POD, select=select, items=items)


def as_role(role, make):
    """A controller whose function in that role is called `slip`, and gives `make()`."""
    if role in ("async fetch", "trigger"):

        async def slip(_):
            return make()
    elif role in ("yielding fetch", "yielding watch", "feed"):

        async def slip(*_):
            yield make()
    else:

        def slip(*_):
            return make()

    if role == "template":
        return controller(members(), template=slip)
    if role == "combine":
        return controller(members(select=lambda _: sk.Selection(sk.Selector(), combine=slip)))
    if role in ("items", "select"):
        return controller(members(**{role: partial(slip)}))
    if role.endswith("watch"):

        async def feed(_):
            yield sk.Snapshot({"a": partial(slip)})

        return controller(sk.Streamed(feed))
    if role == "trigger":
        return controller(sk.Polled(lambda _: [], trigger=slip))
    return controller(sk.Streamed(slip) if role == "feed" else sk.Polled(slip))


def merging(merge):
    shape = sk.Shape(sk.Kind("example.com/v1", "Barn"), "animals", key="name", merge=merge)
    source = sk.Polled(lambda _: [sk.Item({"name": "cow", "age": age}) for age in (1, 2)])
    return sk.Controller("farm.example.com", owner=Farm, children=shape, source=source)


GOOD = sk.endpoint("192.0.2.1")
LIST = "a list of Items"


@pytest.mark.parametrize(
    ("role", "make", "words"),
    [
        *(
            (role, lambda: None, f"gave None; it must return {LIST}")
            for role in ("fetch", "async fetch", "items", "combine")
        ),
        ("fetch", lambda: {"a": "secret"}, LIST),
        ("items", lambda: GOOD, f"the type Item; it must return {LIST}"),
        ("items", lambda: ["secret"], "the type str; it must give Items"),
        ("yielding fetch", lambda: {"ip": "secret"}, "the type dict; it must give Items"),
        ("template", lambda: {"name": "secret"}, "the type dict; it must return a Template"),
        ("template", lambda: sk.Template(labels=["secret"]), "`labels` takes a dict"),
        ("select", lambda: {"app": "secret"}, "it must return a Selector"),
        ("trigger", lambda: None, "an `async def` that yields"),
        ("watch", lambda: None, "an `async def` that yields"),
        ("yielding watch", lambda: GOOD, f"it must yield {LIST}"),
        ("feed", lambda: GOOD, "it must yield a Snapshot"),
        ("feed", lambda: sk.Snapshot({"a": None}), f"give each record {LIST}"),
        ("fetch", lambda: [sk.endpoint("192.0.2.1", ports=[80])], 'as in {"http": 80}'),
        ("items", lambda: [sk.endpoint("192.0.2.1", ports=80)], 'as in {"http": 80}'),
    ],
)
def test_a_wrong_result_shows_in_the_status(role, make, words):
    with offline(as_role(role, make), resource(Farm(), "farm")) as controllers:
        if role in ("items", "combine"):
            controllers.apply(pod("a", "default"))
        controllers.settle()
        (ready,) = controllers.objects("Farm")[0]["status"]["conditions"]
    assert ready["status"] == "False"
    assert words in ready["message"]
    assert re.search(r"`(slip|<lambda>)`.{2,5}test_slips\.py:\d+", ready["message"])
    assert "secret" not in ready["message"]


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: sk.Polled(lambda: [GOOD]), r"test_slips.py:\d+\) is called as fetch\(owner\)"),
        (lambda: sk.Selection(sk.Selector(), combine=lambda _: []), r"combine\(owner, items\)"),
        (lambda: sk.Selection(sk.Selector(), stale_after=1, when_stale=lambda: 1), r"\(item\)"),
        (lambda: controller(members(), when=lambda _: (yield)), "does not yield"),
        (lambda: merging(lambda one, other: one), r"called as merge\(values\)"),
        (lambda: sk.Polled([]), "the function itself"),
        (lambda: members(items=lambda pod: []), r"called as items\(owner, member\)"),
        (lambda: controller(members(), when=lambda: True), r"called as when\(owner\)"),
        (lambda: controller(members(), template=sk.Template()), "the function itself"),
    ],
)
def test_a_function_that_cannot_be_called_is_refused_at_once(declare, words):
    with pytest.raises(ValueError, match=words):
        declare()


@pytest.mark.parametrize("merge", [lambda _: None, lambda _: {"name": "pig"}])
def test_a_merge_that_loses_the_item_is_not_obeyed(merge, caplog):
    with offline(merging(merge), resource(Farm(), "farm")) as controllers:
        controllers.settle()
        assert controllers.objects("Barn")[0]["animals"] == [{"name": "cow", "age": 1}]
        assert list(controllers.problems("farm")) == ["ItemConflict"]
    assert "it must return one value" in caplog.text


@pytest.mark.parametrize(
    ("options", "words"), [({"namespace": ["a", "b"]}, "one namespace"), ({"cluster": None}, "")]
)
def test_an_odd_selection_holds_back_no_other_source(options, words):
    odd = members(select=lambda _: sk.Selection(sk.Selector(), **options))
    farm = resource(Farm(), "farm")
    with offline(controller([odd, sk.Polled(lambda _: [GOOD])]), farm) as controllers:
        controllers.settle()
        assert len(controllers.items("farm")) == 1
        assert words in controllers.problems("farm").get("SourceFailed", "")


def test_a_finalizer_stays_until_the_clean_up_has_really_run():
    cleaned, farm = [], resource(Farm(), "farm")

    async def clean_up(owner):
        cleaned.append(owner.name)

    async def without_await(owner):
        return clean_up(owner)

    for finalize, left in (without_await, 0), (lambda _: (cleaned.pop() for _ in "a"), 1):
        with offline(controller(members(), finalize=finalize), farm) as controllers:
            controllers.settle()
            controllers.delete(farm)
            controllers.settle()
            assert (cleaned, len(controllers.objects("Farm"))) == (["farm"], left)
