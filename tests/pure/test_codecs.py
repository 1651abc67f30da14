import orjson
import pytest

from slicekit.controller import ConfigMaps, EndpointSlices, Item, Kind, Secrets, Shape, endpoint
from slicekit.controller.planning.codecs import Encoder, codec_for
from slicekit.controller.planning.items import BadItem, Defaults

PEERS = Shape(Kind("example.com/v1", "Peers"), "spec.peers", key="id", header=["spec.zone"])


@pytest.mark.parametrize(
    ("shape", "item"),
    [
        (EndpointSlices(), endpoint("2001:DB8::0:1", ports={"b": 2, "a": 1}, zone="z")),
        (EndpointSlices(), endpoint("192.0.2.1")),
        (ConfigMaps(), Item('é "quoted"\n', key="a.yaml")),
        (PEERS, Item({"z": [1.5], "id": 7}, group={"spec.zone": "a"})),
    ],
)
def test_an_item_reads_back_as_it_was_written(shape, item):
    codec = codec_for(shape)
    destination, key, data = codec.encode(item)
    group = destination.group
    child = orjson.loads(orjson.dumps(codec.body({}, group, {key: data})))
    assert codec.decode(child) == (group, {key: data}, 1)
    assert codec.encode(codec.item(group, key, data)) == (destination, key, data)


def test_two_spellings_of_the_same_ports_are_one_group():
    codec = codec_for(EndpointSlices())
    spelt_out = [{"name": "b", "port": 2, "protocol": "TCP"}, {"port": 1, "appProtocol": None}]
    one, other = (endpoint("192.0.2.1", ports=each) for each in ({"": 1, "b": 2}, spelt_out))
    assert codec.encode(one) == codec.encode(other)


@pytest.mark.parametrize(
    ("shape", "item", "cause"),
    [
        (EndpointSlices(), endpoint("127.0.0.1"), "loopback"),
        (EndpointSlices(), endpoint("db.example.com"), "address"),
        (EndpointSlices(), endpoint("192.0.2.1", ports={"http": "80"}), "not a number"),
        (EndpointSlices(), "192.0.2.1", "must give Item objects, not str"),
        (ConfigMaps(), Item("text"), "needs a key"),
        (ConfigMaps(), Item("text", key="../up"), "file name"),
        (ConfigMaps(), Item(b"bytes", key="a"), "text, not bytes"),
        (ConfigMaps(max_bytes=10), Item("x" * 10, key="a"), "a slice holds 10"),
        (PEERS, Item({"name": "a"}), "no field 'id'"),
        (PEERS, Item({"id": 1}, group={"spec.rack": "a"}), "not in the shape's header"),
    ],
)
def test_a_bad_item_has_its_cause_named(shape, item, cause):
    with pytest.raises(BadItem, match=cause):
        Encoder([shape]).encode(item, [Defaults("web")] * 2)


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit, KeyError])
def test_a_stored_value_on_which_the_key_function_fails_is_no_item(error):
    def key(value):
        if value != "good":
            raise error
        return value

    codec = codec_for(Shape(Kind("v1", "List"), "items", key=key))
    assert codec.decode({"items": ["good", "theirs"]})[1:] == ({"good": b'"good"'}, 2)
    assert codec.decode({"items": "no list"})[1:] == ({}, 1)


@pytest.mark.parametrize(
    ("given", "conditions"),
    [
        ({}, {"ready": True}),
        ({"ready": False}, {"ready": False, "serving": False}),
        ({"ready": False, "serving": True}, {"ready": False, "serving": True}),
        ({"ready": False, "serving": None}, {"ready": False}),
    ],
)
def test_serving_follows_ready_unless_it_is_given(given, conditions):
    assert endpoint("192.0.2.1", **given).value["conditions"] == conditions


@pytest.mark.parametrize("wanted", ["keys", Secrets, Secrets(name="other"), Kind("v1", "Pod")])
def test_an_item_for_an_unknown_shape_never_goes_to_the_first(wanted):
    encoder = Encoder([ConfigMaps(), Secrets(name="keys")])
    with pytest.raises(BadItem, match="`children`"):
        encoder.encode(Item("hunter2", key="password", shape=wanted), [Defaults("web")] * 2)


def test_an_endpoint_can_go_to_a_shape_of_another_kind():
    shape = Shape(PEERS.kind, "endpoints", header=["addressType", "ports"])
    _, data = Encoder([shape]).encode(endpoint("192.0.2.1"), [Defaults("web")] * 2)
    assert orjson.loads(data)["addresses"] == ["192.0.2.1"]
