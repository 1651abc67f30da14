"""Classes as CRD schemas, and stored objects as instances."""

import dataclasses
import enum
import random
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

import attrs
import pytest
import yaml

from slicekit.controller import Column, Rule, Schema, Selector, custom_resource
from slicekit.controller.crd.resources import (
    crd_of,
    kind_of,
    parse_spec,
    status_json,
    status_patch,
)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@attrs.frozen
class Door:
    """A way in."""

    port_number: Annotated[int, Schema(minimum=1, maximum=65535), Column("Port", wide=True)] = 80
    label: str | None = None


@attrs.frozen
class Window:
    width_mm: int = attrs.field(validator=attrs.validators.gt(0))


@custom_resource("example.com/v1")
class House:
    """A house,
    on two lines.

    And a paragraph.
    """

    street_name: Annotated[str, Column("Street")]
    """Where it stands."""
    colour: Colour = Colour.RED
    floors: Literal[1, 2] = 1
    area: float = 1.5
    is_sold: bool = False
    front_door: Door = Door()
    side_windows: list[Window] = attrs.Factory(list)
    tags: frozenset[str] = frozenset("cab")
    rooms: Mapping[str, int | None] = attrs.Factory(dict)
    routers: Sequence[Annotated[str, Schema(format="ip")]] = ()
    host: Annotated[str, Schema(format="dns-name")] | None = None
    limit: int | None = 5
    selector: Selector = Selector.from_labels({"a": "b"})
    extra: Any = None
    from_: str = ""
    cluster_IP: str = ""


def version_of(cls):
    return crd_of(cls)["spec"]["versions"][0]


def root_of(cls):
    return version_of(cls)["schema"]["openAPIV3Schema"]


def fields_of(cls):
    return root_of(cls)["properties"]["spec"]["properties"]


def declare(hint, *default, **options):
    body = {
        "__annotations__": {"some_field": hint},
        **dict(zip(["some_field"], default, strict=False)),
    }
    return custom_resource(options.pop("api", "example.com/v1"), **options)(type("Thing", (), body))


def house(**spec):
    return parse_spec(House, {"spec": {"streetName": "High", **spec}})


def test_a_plain_class_becomes_frozen():
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        House(street_name="High").street_name = "Low"


def test_names_and_scope():
    crd = crd_of(declare(str, plural="stuff", short_names=["th"], namespaced=False))
    assert crd["metadata"]["name"] == "stuff.example.com"
    assert crd["spec"]["scope"] == "Cluster"
    assert crd["spec"]["names"] == {
        "kind": "Thing",
        "plural": "stuff",
        "singular": "thing",
        "shortNames": ["th"],
    }


def test_defaults_are_json_under_camel_case_names():
    defaults = {name: each.get("default") for name, each in fields_of(House).items()}
    assert defaults == {
        "streetName": None,
        "colour": "red",
        "floors": 1,
        "area": 1.5,
        "isSold": False,
        "frontDoor": {"portNumber": 80},
        "sideWindows": [],
        "tags": ["a", "b", "c"],
        "rooms": {},
        "routers": [],
        "host": None,
        "limit": 5,
        "selector": {"matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]},
        "extra": None,
        "from": "",
        "clusterIP": "",
    }
    given = {name: value for name, value in defaults.items() if value is not None}
    assert house(**given) == House(street_name="High")


def test_null_is_kept_only_where_it_differs_from_the_default():
    assert fields_of(House)["limit"]["nullable"]
    assert "nullable" not in fields_of(House)["host"]
    assert house(limit=None).limit is None


def test_docstrings_are_descriptions():
    assert root_of(House)["description"] == "A house, on two lines.\n\nAnd a paragraph."
    assert fields_of(House)["streetName"]["description"] == "Where it stands."
    assert fields_of(House)["frontDoor"]["description"] == "A way in."


def test_an_indented_subclass_inherits_fields_and_descriptions():
    @custom_resource("example.com/v1")
    class Villa(House):
        pool: bool
        """Heated.
At the margin."""  # fmt: skip

    assert fields_of(Villa)["streetName"]["description"] == "Where it stands."
    assert fields_of(Villa)["pool"]["description"] == "Heated. At the margin."
    assert (kind_of(Villa).name, kind_of(House).name) == ("Villa", "House")


def test_the_authors_columns_come_first():
    street, port, *rest = version_of(House)["additionalPrinterColumns"]
    assert street == {"name": "Street", "type": "string", "jsonPath": ".spec.streetName"}
    assert (port["jsonPath"], port["priority"]) == (".spec.frontDoor.portNumber", 1)
    assert [each["name"] for each in rest] == ["Ready", "Reason", "Items", "Slices", "Age"]


def test_spec_may_be_left_out_only_if_nothing_could_object():
    assert root_of(declare(int, 1))["properties"]["spec"]["default"] == {}
    assert root_of(declare(int))["required"] == ["spec"]
    assert root_of(declare(int, 1, rules=[Rule("self.someField > 1", "no")]))["required"]


def test_a_crd_prints_without_yaml_aliases():
    assert "&id" not in yaml.safe_dump(crd_of(House))


@attrs.frozen
class Tree:
    branches: list["Tree"]


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ((datetime,), "Thing.some_field: a CRD cannot hold datetime; use str, int"),
        ((list,), "cannot hold list"),
        ((int | str,), "cannot hold int | str"),
        ((int | str | None,), "cannot hold int | str | None"),
        ((dict[int, str],), "cannot hold dict[int, str]"),
        ((tuple[int, str],), "cannot hold tuple[int, str]"),
        ((Literal["a", 1],), "all strings or all integers"),
        ((set[Window],), "a set holds strings"),
        ((Tree,), "Thing.some_field.branches: Tree contains itself"),
        (("Missing",), "name 'Missing' is not defined"),
        ((Annotated[str, Schema(minimum=1)],), "minimum does not apply to a value of type string"),
        ((Annotated[list[str], Schema(format="ip")],), "format does not apply"),
        ((Annotated[int, Schema],), "write Schema(...)"),
        ((list[Door],), "Thing.some_field.port_number: a Column shows one"),
        ((int, "1"), "Thing.some_field: the default must be an integer, not '1'"),
        ((str, None), "the default must be a string, not None"),
        ((Annotated[int, Schema(minimum=1)], 0), "the default must be at least 1"),
        ((int, 2**63), "the default must fit in 64 bits"),
        ((float, float("inf")), "the default must be finite"),
        ((Any, object()), "the default is not JSON"),
        ((Annotated[list[Any], Rule("true", "no")],), "a Rule cannot see a value of type Any"),
        ((list[Annotated[int, Rule("self == oldSelf", "no")]],), "inside a list there is no"),
    ],
)
def test_what_a_crd_cannot_express_is_refused_at_declaration(declaration, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        declare(*declaration)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: declare(str, api="v1"), "not a domain of your own"),
        (lambda: declare(str, api="example/v1"), "not a domain of your own"),
        (lambda: declare(str, api="x.k8s.io/v1"), "not a domain of your own"),
        (lambda: declare(str, api="example.com/1.0"), "'1.0' is not a lower-case letter"),
        (lambda: declare(str, plural="Things"), "'Things' is not a lower-case letter"),
        (lambda: declare(str, short_names="th"), "takes a list"),
        (lambda: declare(str, older_versions="v1beta1"), "older_versions takes a list"),
        (lambda: declare(str, older_versions=["example.com/v0"]), "is not one like 'v1alpha1'"),
        (lambda: declare(str, older_versions=["v1"]), "the version v1 is given twice"),
        (lambda: declare(str, rules=["self.a"]), "rules takes a list of Rule"),
        (lambda: custom_resource(Door), "give a group and version"),
        (lambda: custom_resource("a.b/v1")(dataclasses.make_dataclass("D", [])), "no @dataclass"),
        (lambda: custom_resource("a.b/v1")(type("T", (), {"port": 80})), "T.port needs a type"),
        (lambda: custom_resource("a.b/v1")(attrs.make_class("T", ["x"])), "T.x: it needs a type"),
        (lambda: kind_of(type("Shed", (House,), {})), "topmost decorator"),
        (lambda: kind_of(Door), "neither a Kind nor"),
        (lambda: Schema(format="email"), "none of ip, ipv4"),
        (lambda: Schema(minimum=2, maximum=1), "no value is at least 2"),
        (lambda: Schema(pattern="("), "is not valid"),
        (lambda: Schema(pattern="^(?!kube-)"), "has (?!, which the API server refuses"),
        (lambda: Schema(pattern="(a{100}){11}"), "more than 1000 repetitions"),
        (lambda: Schema(max_length=1e3), "a length is a whole number"),
        (lambda: Schema(minimum="1"), "is a number"),
        (lambda: Rule("true", "two\nlines"), "needs a message of one line"),
        (lambda: Rule(" ", "no"), "needs an expression"),
        (lambda: Column(""), "needs a name"),
        (lambda: custom_resource("a.b/v1")(type("T" * 60, (), {})), "up to 59 characters"),
    ],
)
def test_other_mistakes_say_what_to_do(mistake, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        mistake()


@pytest.mark.parametrize(
    "pattern",
    [r"^[(?=]\(?=[*+]+\++$", r"(?i)^(?P<a>x{1,1000})+?\b", r"(a{10}){100}b{1000}", r"^[]\-\/]{}"],
)
def test_a_pattern_that_only_looks_foreign_to_go_is_kept(pattern):
    thing = declare(Annotated[str, Schema(pattern=pattern)])
    assert fields_of(thing)["someField"]["pattern"] == pattern


def test_a_choice_that_may_be_null_is_still_a_choice():
    thing = declare(list[Literal["a"] | None])
    assert parse_spec(thing, {"spec": {"someField": ["a", None]}}).some_field == ["a", None]
    with pytest.raises(ValueError, match=re.escape("spec.someField[0] must be one of a")):
        parse_spec(thing, {"spec": {"someField": ["b"]}})


def test_a_stored_spec_becomes_an_instance():
    parsed = house(
        colour="blue",
        area=2,
        sideWindows=[{"widthMm": 3}],
        tags=["x"],
        rooms={"attic": None},
        selector={"matchLabels": {"app": "web"}},
        extra={"any": [1]},
        addedLater=True,
    )
    assert parsed == House(
        street_name="High",
        colour=Colour.BLUE,
        area=2.0,
        side_windows=[Window(3)],
        tags=frozenset("x"),
        rooms={"attic": None},
        selector=Selector.from_labels({"app": "web"}),
        extra={"any": [1]},
    )


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"streetName": 5}, "spec.streetName must be a string, not 5"),
        ({"streetName": None}, "spec.streetName must be a string, not None"),
        ({"isSold": "false"}, "spec.isSold must be true or false, not 'false'"),
        ({"limit": "80"}, "spec.limit must be an integer, not '80'"),
        ({"limit": True}, "spec.limit must be an integer, not True"),
        ({"limit": 1.5}, "spec.limit must be an integer, not 1.5"),
        ({"routers": "10.0.0.1"}, "spec.routers must be a list"),
        ({"routers": ["fd00::1", "010.0.0.1"]}, "spec.routers[1] must be an ipv4 or ipv6 address"),
        ({"host": "a_b"}, "spec.host must match"),
        ({"host": "a" * 254}, "spec.host has 254 characters, over the limit of 253"),
        ({"colour": "green"}, "spec.colour must be one of red, blue, not 'green'"),
        ({"frontDoor": {"portNumber": 65536}}, "spec.frontDoor.portNumber must be at most 65535"),
        ({"sideWindows": [{}]}, "spec.sideWindows[0].widthMm is required"),
        ({"sideWindows": [{"widthMm": 0}]}, "spec.sideWindows[0]: 'width_mm' must be > 0"),
        ({"rooms": {"hall": "1"}}, "spec.rooms['hall'] must be an integer"),
        ({"selector": {"matchLabels": {"a b": "c"}}}, "spec.selector: the selector key 'a b'"),
    ],
)
def test_a_stored_spec_that_does_not_fit_names_the_field(spec, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        house(**spec)


def test_a_message_stays_short_however_much_is_wrong():
    with pytest.raises(ValueError) as caught:
        house(routers=[["x" * 1000] * 100] * 1000)
    assert len(str(caught.value)) < 1500


def test_any_json_gives_an_instance_or_a_value_error():
    rng = random.Random(1)
    names = [*fields_of(House), "portNumber", "widthMm", "matchLabels", "matchExpressions", "key"]

    def anything(depth):
        shape = rng.randrange(3) if depth else 0
        if shape == 0:
            return rng.choice([None, True, 0, 1, 2.5, "", "red", "10.0.0.1"])
        values = [anything(depth - 1) for _ in range(rng.randrange(3))]
        return values if shape == 1 else {rng.choice(names): value for value in values}

    outcomes = set()
    for _ in range(2000):
        try:
            outcomes.add(type(house(**{rng.choice(names): anything(3)})))
        except ValueError as error:
            assert str(error).startswith("spec.")
            outcomes.add(ValueError)
    assert outcomes == {House, ValueError}


@attrs.frozen
class Survey:
    room_count: Annotated[int, Schema(minimum=0), Column("Rooms")]
    """How many were found."""
    colour: Colour | None = None
    door: Door | None = None
    sizes: dict[str, int] = attrs.Factory(dict)


Surveyed = declare(Annotated[str, Column("Name")], status=Survey)


def test_a_status_class_adds_fields_that_are_never_required_or_filled_in():
    status = root_of(Surveyed)["properties"]["status"]
    standard = root_of(House)["properties"]["status"]["properties"]
    assert list(status["properties"]) == [*standard, "roomCount", "colour", "door", "sizes"]
    assert status["properties"]["roomCount"]["description"] == "How many were found."
    own = str([each for name, each in status["properties"].items() if name not in standard])
    assert not re.search("required|default|nullable", own)
    assert not {"required", "default"} & status.keys()
    paths = [each["jsonPath"] for each in version_of(Surveyed)["additionalPrinterColumns"]]
    assert paths[:3] == [".spec.someField", ".status.roomCount", ".status.door.portNumber"]


@pytest.mark.parametrize("name", ["observed_generation", "items", "slices", "conditions"])
def test_a_status_field_cannot_take_a_standard_name(name):
    clashing = attrs.make_class("Clash", {name: attrs.field(type=int)})
    with pytest.raises(ValueError, match=r"Thing\.status: slicekit writes \w+ itself"):
        declare(str, status=clashing)


@pytest.mark.parametrize("status", [type("Plain", (), {}), Survey(1), dict])
def test_a_status_is_an_attrs_class(status):
    with pytest.raises(ValueError, match="status takes a class under @attrs"):
        declare(str, status=status)


def test_a_status_has_every_field_in_json():
    fields = status_json(Surveyed, Survey(2, Colour.RED))
    assert fields == {"roomCount": 2, "colour": "red", "door": None, "sizes": {}}


@pytest.mark.parametrize(
    ("owner", "instance", "error", "message"),
    [
        (Surveyed, {"roomCount": 1}, TypeError, "is an instance of Survey, not {'roomCount': 1}"),
        (Surveyed, Survey, TypeError, "is an instance of Survey, not <class"),
        (House, Survey(1), TypeError, "House has no status class"),
        (kind_of(House), Survey(1), TypeError, "House has no status class"),
        (Surveyed, Survey(-1), ValueError, "status.roomCount must be at least 0"),
        (Surveyed, Survey("1"), ValueError, "status.roomCount must be an integer"),
    ],
)
def test_a_wrong_status_is_refused_before_it_is_sent(owner, instance, error, message):
    with pytest.raises(error, match=re.escape(message)):
        status_json(owner, instance)


def test_a_status_patch_removes_what_is_gone_at_any_depth_and_nothing_of_others():
    stored = {"items": 3, "roomCount": 1, "colour": "red", "sizes": {"hall": 1, "attic": 2}}
    fields = status_json(Surveyed, Survey(1, sizes={"hall": 1}))
    assert status_patch(fields, stored) == {"colour": None, "sizes": {"attic": None}}
    assert status_patch(fields, {"items": 3, "roomCount": 1, "sizes": {"hall": 1}}) == {}
