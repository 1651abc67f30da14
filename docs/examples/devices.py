"""A Node's devices as ResourceSlices, from which the scheduler allocates them to claims.

One process runs on each Node: `slicekit manifests --per-node devices.py` prints the DaemonSet.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import slicekit.controller as sk


def devices(node: sk.Owner[sk.Object]) -> Iterator[sk.Item]:
    for folder in Path(os.environ.get("DEVICES", "/sys/class/accel")).iterdir():
        model = (folder / "device/device").read_text().strip()
        yield sk.Item({"name": folder.name, "attributes": {"model": {"string": model}}})


controller = sk.Controller(
    "accel.example.com",
    owner=sk.NODE.only(),
    when=lambda node: "example.com/accel" in node.labels,
    children=sk.ResourceSlices("accel.example.com"),
    source=sk.Polled(devices, interval=10),
)
