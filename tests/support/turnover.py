"""Owners that come and go under new names: Services, and Shelves that have a polled source."""

import json
from collections import deque

from engines import Shelf

from slicekit.controller.crd.resources import crd_of
from slicekit.controller.testing import service

SHELF_RULES = [
    {"apiGroups": ["engine.test"], "resources": ["*"], "verbs": ["*"]},
    {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]},
]
_LIFETIME = 5
"""In steps."""
_CONTROLLER = """
import json, pathlib
from slicekit.controller import ConfigMaps, Controller, Item, Polled, custom_resource

@custom_resource("engine.test/v1")
class Shelf:
    colour: str = "red"

def books(shelf):
    catalog = json.loads(pathlib.Path(__file__).with_name("catalog.json").read_text())
    return [Item(text, key=title) for title, text in catalog.items()]

controller = Controller(
    {identity!r},
    name="shelves",
    owner=Shelf,
    children=ConfigMaps(max_items=4),
    source=Polled(books, interval=1),
)
"""


class Turnover:
    """A Shelf has 100 kB of books, so that a process which keeps deleted ones soon shows it."""

    def __init__(self, cluster, namespace, identity, folder):
        self.deleted = 0
        self.controller_file = folder / "shelves.py"
        self.controller_file.write_text(_CONTROLLER.format(identity=identity))
        self._api, self._namespace = cluster.api, namespace
        self._catalog_file = folder / "catalog.json"
        self._catalog = {}
        self._owners = deque()
        self._steps = 0
        self._api.apply(crd_of(Shelf))
        self.step()

    def step(self):
        """Replaces one book, the oldest Shelf and the oldest Service."""
        self._steps += 1
        self._catalog = {f"book-{self._steps + n}": "text" * 2500 for n in range(10)}
        fresh = self._catalog_file.with_suffix(".new")
        fresh.write_text(json.dumps(self._catalog))
        fresh.replace(self._catalog_file)

        name = f"passing-{self._steps}"
        metadata = {"name": name, "namespace": self._namespace}
        for manifest in (
            {"apiVersion": "engine.test/v1", "kind": "Shelf", "metadata": metadata},
            service(name, self._namespace, selector={"app": name}, clusterIP="None"),
        ):
            self._owners.append(self._api.create(manifest))
            if self._steps > _LIFETIME:
                self._api.delete(self._owners.popleft())
                self.deleted += 1
        self._collect_garbage()

    def wanted(self):
        """(Shelf, title), sorted."""
        shelves = [each["metadata"]["name"] for each in self._owners if each["kind"] == "Shelf"]
        return sorted((shelf, title) for shelf in shelves for title in self._catalog)

    def stored(self):
        self._collect_garbage()
        return sorted(
            (owner, title)
            for owner, child in self._children("ConfigMap")
            for title in child.get("data", ())
        )

    def _children(self, kind):
        for child in self._api.list(kind, self._namespace):
            for reference in child["metadata"].get("ownerReferences", ()):
                if reference["name"].startswith("passing-"):
                    yield reference["name"], child

    def _collect_garbage(self):
        """The test cluster has no garbage collector."""
        living = {each["metadata"]["name"] for each in self._owners}
        for kind in ("ConfigMap", "EndpointSlice"):
            for owner, child in self._children(kind):
                if owner not in living:
                    self._api.delete(child)
