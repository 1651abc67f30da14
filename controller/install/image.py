"""How a user's controllers get into the image."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

WORKDIR = "/app"


def places_in_image(sources: Sequence[str]) -> dict[str, str]:
    """The path in the image of each source that is a file. Neighbours stay neighbours."""
    paths = {each: Path(each).resolve() for each in sources if each.endswith(".py")}
    if not paths:
        return {}
    root = os.path.commonpath([path.parent for path in paths.values()])
    return {file: f"{WORKDIR}/{path.relative_to(root)}" for file, path in paths.items()}


def recipe(sources: Sequence[str]) -> Iterator[str]:
    """Lines that tell what the image must hold beyond slicekit."""
    places = places_in_image(sources)
    if places:
        yield "Build the image FROM slicekit's own, with these files and whatever they import:"
    for file, place in places.items():
        yield f"    COPY {json.dumps([file, place], ensure_ascii=False)}"
    for module in sources:
        if module not in places:
            yield f"Install the module {module} in the image, or copy it to {WORKDIR}."
