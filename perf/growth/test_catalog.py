"""Change feeds: one record among many, and docs/examples/catalog.py on real servers."""

import asyncio
import random
import time
from collections import Counter
from statistics import median

import pytest
from catalogs import CATALOG, etcd, instance, login
from examples import example

from perf.growth.test_owner_size import CHANGES, MANY
from perf.growth.test_owner_size import publish as publish
from slicekit.controller import Put, Snapshot, Streamed
from slicekit.controller.testing import ControlPlane, running

# 20,000 instances of 300 services. Most of the others have 50 instances too.
SIZES = [5000, 50, *[51] * 50, *[50] * 248]
SERVICES = {"large": range(5000), "small": range(5000, 5050)}


@pytest.mark.benchmark(timer=time.process_time)
@pytest.mark.parametrize("size", [1000, MANY])
def test_one_record(benchmark, run, subject, publish, size):
    changes, chance, revisions = asyncio.Queue(), random.Random(1), Counter()

    async def feed(_):
        yield Snapshot({number: [subject.item(number, 0)] for number in range(size)})
        while True:
            yield await changes.get()

    async def change():
        for number in chance.sample(range(size), CHANGES):
            revisions[number] += 1
            before = recording.writes
            changes.put_nowait(Put(number, [subject.item(number, revisions[number])]))
            while recording.writes == before:
                await asyncio.sleep(0)
        await recording.settled()

    recording = publish(Streamed(feed))
    before = recording.writes
    benchmark.extra_info["operations"] = CHANGES
    benchmark.pedantic(lambda: run(change()), rounds=15)
    assert recording.writes - before == revisions.total()


async def thread_time():
    return time.thread_time()


def test_catalog(benchmark, monkeypatch):
    """Its figures are the CPU time that one change takes in the controller's thread."""
    names = [f"app-{n}" for n, size in enumerate(SIZES) for _ in range(size)]
    instances = [instance(name, number) for number, name in enumerate(names)]
    chance, seconds = random.Random(1), {size: [] for size in SERVICES}

    def change(number):
        instances[number]["up"] ^= True
        store.put({number: instances[number]})
        _, written = next(events)
        assert written["metadata"]["labels"]["kubernetes.io/service-name"] == names[number]

    def change_both():
        """In turns, so that whatever else the machine does falls on both."""
        for size, numbers in SERVICES.items():
            start = controllers.call(thread_time())
            for number in chance.sample(numbers, 20):
                change(number)
            seconds[size].append((controllers.call(thread_time()) - start) / 20)
            assert len(controllers.wait_until_idle()) == 20

    with ControlPlane() as cluster, etcd("password") as store:
        monkeypatch.setenv("ETCD_URL", store.url)
        store.put(dict(enumerate(instances)))
        with running(cluster, example("catalog.py"), login("password"), CATALOG) as controllers:
            created = controllers.settle()
            assert sum(each.kind == "Service" for each in created) == 300
            assert sum(len(each.object.get("endpoints", ())) for each in created) == 20_000
            with cluster.api.watch("EndpointSlice") as watch:
                events = iter(watch)
                benchmark.pedantic(change_both, rounds=7)
    benchmark.extra_info |= {size: median(each) for size, each in seconds.items()}
