"""Folders of rule files, in as many ConfigMaps as their bytes need: `NAME-0`, `NAME-1` and so on.

A Pod can mount those names in one projected volume, each as `optional`.
"""

import asyncio
import os
from pathlib import Path
from typing import Annotated

from slicekit.controller import ConfigMaps, Controller, Item, Owner, Polled, Schema, custom_resource


@custom_resource("example.com/v1")
class RuleSet:
    """The files of one folder."""

    folder: Annotated[str, Schema(format="dns-label")]
    """A folder directly under $RULES_ROOT. The format keeps `..` and `/` out of it."""


def read(folder: Path) -> list[Item]:
    # iterdir() raises for a missing folder, which keeps what is published. glob() would not.
    paths = [path for path in folder.iterdir() if path.suffix == ".yaml"]
    return [Item(path.read_text(encoding="utf-8"), key=path.name) for path in paths]


async def files(rules: Owner[RuleSet]) -> list[Item]:
    return await asyncio.to_thread(read, Path(os.environ["RULES_ROOT"], rules.spec.folder))


controller = Controller(
    "rules.example.com",
    owner=RuleSet,
    children=ConfigMaps(max_bytes=500_000, names="ordinal", keep_empty=True),
    source=Polled(files, interval=10),
)
