"""Controllers inside the test's process, and a custom owner whose source the test plays."""

import asyncio
from contextlib import contextmanager

from waiting import eventually

from slicekit.controller import ConfigMaps, Controller, Item, Polled, custom_resource
from slicekit.controller.crd.resources import crd_of
from slicekit.controller.engine import metrics
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kube.client import Target
from slicekit.controller.testing.settling import in_background

IDENTITY = "edge.example.com"


@contextmanager
def engine(cluster, namespace, *controllers, kubeconfig=None, qps=0, **settings):
    """They run in `namespace` alone, or with None in all. `.settle()` gives their writes."""
    settings = Settings(namespaces=(namespace,) if namespace else (), qps=qps, **settings)
    with in_background(Target(str(kubeconfig or cluster.kubeconfig)), controllers, settings) as one:
        names = [each.name for each in controllers]
        before = mistakes(*names)
        yield one
        assert mistakes(*names) == before, "an internal error, or a repair by a resync"


def mistakes(*names):
    """The resyncs' repairs and the internal errors of the controllers with these names, so far."""
    counters = [
        counter
        for name in names
        for counter in (metrics.REPAIRS.labels(name), metrics.ERRORS.labels(name, "internal"))
    ]
    return sum(counter.collect()[0].samples[0].value for counter in counters)


def verbs(writes):
    return [write.verb for write in writes]


@custom_resource("engine.test/v1")
class Shelf:
    colour: str = "red"


class Library:
    """Shelves, whose books go into ConfigMaps. A shelf's entry in `books` may be an exception."""

    def __init__(self, cluster, namespace):
        self.cluster, self.api, self.namespace = cluster, cluster.api, namespace
        self.books = {}
        self.polls = 0
        self.api.apply(crd_of(Shelf))

    async def fetch(self, shelf):
        self.polls += 1
        for title, text in self.books[shelf.name].items():
            if isinstance(text, Exception):
                raise text
            if text is None:
                await asyncio.Event().wait()
            yield Item(text, key=title)

    def controller(self, children=None, template=None, **polling):
        source = Polled(self.fetch, **{"interval": 0.1, **polling})
        children = children or ConfigMaps(max_items=2)
        return Controller(
            IDENTITY, owner=Shelf, children=children, source=source, template=template
        )

    def running(self, *arguments, **options):
        return engine(self.cluster, self.namespace, self.controller(*arguments, **options))

    def add(self, name="shelf", *, metadata=None, **books):
        self.books[name] = books
        metadata = {"name": name, "namespace": self.namespace, **(metadata or {})}
        return self.api.create(
            {"apiVersion": "engine.test/v1", "kind": "Shelf", "metadata": metadata}
        )

    def children(self):
        return self.api.list("ConfigMap", self.namespace, labels="slicekit.dev/managed-by")

    def stored(self):
        return {k: v for child in self.children() for k, v in child.get("data", {}).items()}

    def status(self, name="shelf"):
        return self.api.get("Shelf", name, self.namespace).get("status", {})

    def expect_reason(self, reason, name="shelf"):
        """Returns the message of the Ready condition."""
        return expect_reason(self.api, "Shelf", name, self.namespace, reason)

    def wait_for_polls(self, more):
        enough = self.polls + more
        eventually(lambda: self.polls >= enough)


def expect_reason(api, kind, name, namespace, reason):
    def message():
        status = api.get(kind, name, namespace).get("status", {})
        ready = next(iter(status.get("conditions", ())), {})
        assert ready.get("reason") == reason, ready
        return ready["message"]

    return eventually(message)
