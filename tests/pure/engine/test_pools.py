"""ResourceSlices, as a scheduler reads them after every single write."""

import random

import pytest
from simulation.library import edit
from simulation.world import IDENTITY, World

from slicekit.controller import NODE, Controller, Item, Polled, ResourceSlices, Template
from slicekit.controller.engine.settings import Settings
from slicekit.controller.testing.store import failure

DRIVER = "gpu.example.com"


def complete_pool(slices):
    """The devices of the highest generation, or None unless all its slices are there."""
    specs = [each["spec"] for each in slices]
    latest = max((spec["pool"]["generation"] for spec in specs), default=0)
    specs = [spec for spec in specs if spec["pool"]["generation"] == latest]
    if any(spec["pool"]["resourceSliceCount"] != len(specs) for spec in specs):
        return None
    return sorted(device["name"] for spec in specs for device in spec["devices"])


class Rack:
    def __init__(self, count, *, nodes=("node-1",), template=None, **settings):
        self.devices = {f"gpu-{n}": "a" for n in range(count)}
        children, source = ResourceSlices(DRIVER, max_items=4), Polled(self.fetch, interval=1)
        controller = Controller(
            IDENTITY, owner=NODE, children=children, source=source, template=template
        )
        self.world = World(controller, **settings)
        for name in nodes:
            self.world.store.put("nodes", {"metadata": {"name": name}})
        self.world.run()

    async def fetch(self, node):
        return [Item({"name": name, "model": model}) for name, model in self.devices.items()]

    @property
    def slices(self):
        return list(self.world.children("resourceslices").values())

    @property
    def generation(self):
        (generation,) = {each["spec"]["pool"]["generation"] for each in self.slices}
        return generation


def test_a_change_within_one_slice_is_one_write_and_any_other_a_generation():
    rack = Rack(10)
    world, devices = rack.world, rack.devices
    assert (len(world.requests), rack.generation) == (3, 1)
    for change in ({"gpu-0": "b"}, {"new": "a"}):
        devices.update(change)
        assert (world.run(), rack.generation) == (["update"], 1)
    del devices["new"]
    assert (world.run(), rack.generation) == (["update"], 1)
    devices.update(dict.fromkeys(devices, "c"))
    assert (world.run(), rack.generation) == (["update"] * 3, 2)
    devices.update({f"more-{n}": "a" for n in range(5)})
    assert (sorted(world.run()), rack.generation) == (["create", *["update"] * 3], 3)
    assert complete_pool(rack.slices) == sorted(devices)
    world.restart()
    assert world.run(700) == []


@pytest.mark.parametrize("seed", range(8))
def test_a_pool_that_looks_complete_has_each_lasting_device_once(seed):
    chance, rack, seen = random.Random(seed), Rack(0, qps=0, is_batching=bool(seed % 2)), []
    world = rack.world
    world.store.listeners["resourceslices"].append(
        lambda _: seen.append(complete_pool(rack.slices))
    )
    for _ in range(12):
        before, share = set(rack.devices), chance.choice([0.15, 0.4, 0.9, 1])
        kept = [name for name in rack.devices if chance.random() < share]
        added = [f"gpu-{chance.randrange(200)}" for _ in range(chance.choice([0, 0, 1, 5, 40]))]
        rack.devices, seen[:] = dict.fromkeys([*kept, *added], "a"), []
        if chance.random() < 0.3:
            for _ in range(600):  # Until it is in the middle of its writes.
                if len(seen) < 2:
                    world.run(0.002)
            world.restart()
        world.run(4)
        assert complete_pool(rack.slices) == sorted(rack.devices)
        assert not rack.slices or rack.generation
        for pool in filter(None, seen):
            assert len(pool) == len(set(pool))
            assert before & set(rack.devices) <= set(pool)


@pytest.mark.parametrize("refused", ["a device", "creates"])
@pytest.mark.long
def test_a_refusal_leaves_the_pool_complete_and_at_rest(refused):
    rack = Rack(8)
    world, names = rack.world, set(rack.world.children("resourceslices"))

    def admit(plural, obj):
        is_new = plural == "resourceslices" and obj["metadata"]["name"] not in names
        if is_new if refused == "creates" else "bad" in str(obj.get("spec")):
            raise failure(422, "no")
        return obj

    world.store.admit, before = admit, sorted(rack.devices)
    rack.devices["bad"] = "a"
    world.run(30)
    assert (complete_pool(rack.slices), world.run(700)) == (before, [])
    world.store.admit = lambda plural, obj: obj
    world.run(400)
    assert complete_pool(rack.slices) == sorted(rack.devices)


def test_a_slice_that_is_deleted_or_miscounted_is_mended():
    rack = Rack(10)
    world = rack.world
    world.store.delete("resourceslices", rack.slices[0]["metadata"]["name"])
    assert world.run() == ["create"]
    spec = rack.slices[0]["spec"]
    pool = spec["pool"] | {"generation": 7, "resourceSliceCount": 1}
    edit(world, "resourceslices", rack.slices[0] | {"spec": spec | {"pool": pool}})
    world.run()
    assert (complete_pool(rack.slices), rack.generation) == (sorted(rack.devices), 8)


def test_the_template_names_the_pool_and_may_say_where_it_is():
    pool = {"generation": 1, "resourceSliceCount": 1}
    (own,) = Rack(1).slices
    del own["spec"]["devices"]
    assert own["spec"] == {
        "driver": DRIVER,
        "nodeName": "node-1",
        "pool": pool | {"name": "node-1"},
    }
    template = Template(name="shared", header={"spec.allNodes": True})
    (shared,) = Rack(1, template=lambda _: template).slices
    del shared["spec"]["devices"]
    assert shared["spec"] == {"driver": DRIVER, "allNodes": True, "pool": pool | {"name": "shared"}}


@pytest.mark.long
def test_processes_on_two_nodes_leave_each_other_alone():
    rack = Rack(1, nodes=("node-1", "node-2", "node-3"), node="node-1")
    world = rack.world
    world.settings = Settings(node="node-2")
    world.start().lead()
    assert world.run(700) == ["create"]
    assert sorted(each["spec"]["nodeName"] for each in rack.slices) == ["node-1", "node-2"]
    assert [list(each.manager.engines[0].owners) for each in world.processes] == [
        ["node-1"],
        ["node-2"],
    ]
