"""A controller that gives every Shelf the same items."""

from engines import IDENTITY, Shelf

from slicekit.controller import Controller, Polled


def publisher(children, items):
    source = Polled(lambda _: items, interval=None)
    return Controller(IDENTITY, owner=Shelf, children=children, source=source)


def shelf(name="shelf"):
    return {"apiVersion": "engine.test/v1", "kind": "Shelf", "metadata": {"name": name}}
