"""For each kind of shape: how a book becomes items, and how a reader finds them in the children.

An entry is a pair: an item's key, and its value. Reading uses none of the product's codecs.
"""

import base64
from collections.abc import Callable
from typing import NamedTuple

import orjson

from slicekit.controller import (
    SERVICE,
    ConfigMaps,
    EndpointSlices,
    Item,
    JsonLists,
    Kind,
    Objects,
    Secrets,
    Shape,
    endpoint,
)

WAIT_SECONDS = 15
"""Of every wait before a removal."""


class Book(NamedTuple):
    name: str
    number: int
    owner: str
    text: str
    group: int = 0
    twin: str = ""
    """The text of a second record for the same key, if there is one."""


class Layout(NamedTuple):
    shapes: list
    items: Callable
    """Of a book."""
    entries: Callable
    """Of a book: what a reader should find."""
    read: Callable
    """The entries of a child."""
    spoil: Callable
    """Of a book: its items, of which the first has the right key and a malformed value."""
    waits: bool = True
    """Whether its items outlast an empty answer."""
    name: Callable = lambda book: book.owner
    """What a book is published under."""
    is_service: Callable = lambda key: False
    rank: Callable = lambda text: (0, text)
    """Of two texts for one key, the lower is published. If the ranks start alike, they conflict."""


def endpoints(limits, chance):
    return Layout(
        [EndpointSlices(**limits, fill_items=(limits["max_items"] + 1) // 2)],
        lambda book: [_endpoint(book, cohort=book.text)],
        lambda book: [_endpoint_entry(book, book.owner)],
        _read_endpoints,
        lambda book: [_endpoint(book, port="80")],
        rank=_endpoint_rank,
    )


def catalog(limits, chance):
    """Many names for each owner, each with a whole object and slices."""
    services, count = Objects(SERVICE, delete_after=WAIT_SECONDS), chance.choice([3, 20])

    def name(book):
        return f"{book.owner}-{book.name if book.name.startswith('gone') else book.number % count}"

    def items(book, **options):
        service = services.item(name(book), {"spec": {"type": "ClusterIP"}})
        return [_endpoint(book, service=name(book), **options), service]

    def read(child):
        is_service = child["kind"] == "Service"
        return [(child["metadata"]["name"], "")] if is_service else _read_endpoints(child)

    return Layout(
        [EndpointSlices(**limits), services],
        items,
        lambda book: [_endpoint_entry(book, name(book)), (name(book), "")],
        read,
        lambda book: items(book, port="80"),
        name=name,
        is_service=lambda key: isinstance(key, str),
        rank=_endpoint_rank,
    )


def files(limits, chance):
    shape, decode = chance.choice([(ConfigMaps, str), (Secrets, _from_base64)])
    return Layout(
        [shape(**limits, names=_names(chance))],
        lambda book: [Item(book.text, key=book.name)],
        lambda book: [(book.name, book.text)],
        lambda child: [(key, decode(text)) for key, text in (child.get("data") or {}).items()],
        lambda book: [Item({1}, key=book.name)],
        waits=shape is ConfigMaps,
        rank=lambda text: (0, text if shape is ConfigMaps else base64.b64encode(text.encode())),
    )


def json_lists(limits, chance):
    def read(child):
        return [(each["id"], each["text"]) for each in orjson.loads(child["data"]["all.json"])]

    return Layout(
        [JsonLists("all.json", key="id", **limits, names=_names(chance))],
        lambda book: [Item({"id": book.name, "text": book.text})],
        lambda book: [(book.name, book.text)],
        read,
        lambda book: [Item({"id": book.name, "text": {1}})],
    )


def peers(limits, chance):
    def items(book):
        return [Item({"id": book.name, "text": book.text}, group={"spec.zone": book.group})]

    def read(child):
        spec = child["spec"]
        return [(each["id"], (each["text"], spec["zone"])) for each in spec["peers"]]

    header = {"header": ["spec.zone"], "immutable": chance.choice([[], ["spec.zone"]])}
    return Layout(
        [
            Shape(
                Kind("v1", "Peer"), "spec.peers", key="id", **header, **limits, names=_names(chance)
            )
        ],
        items,
        lambda book: [(book.name, (book.text, book.group))],
        read,
        lambda book: items(book._replace(text={1})),
        waits=False,
    )


def choose_layout(chance):
    limits = {"max_items": chance.choice([1, 2, 3, 10]), "keep_empty": chance.random() < 0.5}
    return chance.choice([endpoints, catalog, catalog, files, json_lists, peers])(limits, chance)


def _names(chance):
    return chance.choice(["hashed", "ordinal"])


def _from_base64(text):
    return base64.b64decode(text).decode()


def _address(book):
    return f"10.0.{book.number // 200}.{book.number % 200 + 1}"


def _endpoint_rank(text):
    return text.startswith("v0"), text


def _endpoint(book, port=None, **options):
    ports, is_ready = {"http": port or 80 + book.group}, not book.text.startswith("v0")
    return endpoint(
        _address(book), ports=ports, ready=is_ready, zone=book.text, hostname=book.name, **options
    )


def _endpoint_entry(book, service):
    return (service, _address(book)), (book.text, 80 + book.group)


def _read_endpoints(child):
    service = child["metadata"]["labels"]["kubernetes.io/service-name"]
    return [
        ((service, each["addresses"][0]), (each["zone"], child["ports"][0]["port"]))
        for each in child.get("endpoints") or ()
    ]
