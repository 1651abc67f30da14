"""A process gives back what a deleted owner took. `make soak` tries more owners."""

import os

from engines import IDENTITY, Library
from operating import metric
from running import running
from waiting import eventually

MIB = 2**20
OWNERS = 200 if "SOAK_SECONDS" in os.environ else 25
CONTROLLER = f'''
from slicekit.controller import ConfigMaps, Controller, Item, Polled, custom_resource

@custom_resource("engine.test/v1")
class Shelf:
    colour: str = "red"

async def books(shelf):
    return [Item(shelf.name.ljust(10_000), key=f"book-{{number}}") for number in range(300)]

controller = Controller("{IDENTITY}", owner=Shelf, children=ConfigMaps(), source=Polled(books))
'''


def test_owners_of_3_mb_that_come_and_go_leave_nothing(cluster, namespace, tmp_path):
    library, file = Library(cluster, namespace), tmp_path / "shelves.py"
    file.write_text(CONTROLLER)
    flags = f"--namespace={namespace}", "--no-leader-elect", "--qps=0"
    with running(cluster, file, *flags) as process:

        def expect_items(number):
            eventually(lambda: metric(process, "slicekit_items") == number, interval=0.02)

        def memory_after(numbers):
            for number in numbers:
                shelf = library.add(f"shelf-{number}")
                expect_items(300)
                cluster.api.delete(shelf)
                # The test cluster has no garbage collector.
                cluster.api.request("DELETE", f"/api/v1/namespaces/{namespace}/configmaps")
                expect_items(0)
            return metric(process, "process_resident_memory_bytes") / MIB

        early, late = memory_after(range(5)), memory_after(range(5, OWNERS))
        print(f"{early:.1f} MiB after 5 owners, and {late:.1f} MiB after {OWNERS}")
        assert late - early < 20
