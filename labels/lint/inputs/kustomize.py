"""Which files Kustomize completes, so that what they leave out is no mistake."""

import os
from pathlib import Path

from slicekit.labels.lint.reading.manifests import documents
from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.reading.sources import Source

_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")


class Fragments:
    """Patches, and resources that get their labels from a kustomization in a folder above them."""

    def __init__(self) -> None:
        self._by_folder: dict[Path, set[Path]] = {}

    def __contains__(self, path: Path) -> bool:
        path = Path(os.path.realpath(path))
        return any(path in self._named_in(folder) for folder in path.parents)

    def _named_in(self, folder: Path) -> set[Path]:
        if folder not in self._by_folder:
            self._by_folder[folder] = {
                Path(os.path.normpath(folder / entry.text))
                for name in _NAMES
                if os.path.isfile(folder / name)  # noqa: PTH113 (Path.is_file can raise)
                for document in documents(Source.read(folder / name))
                if isinstance(document, Node)
                for entry in _incomplete(document)
            }
        return self._by_folder[folder]


def _incomplete(kustomization: Node) -> list[Node]:
    entries = [patch["path"] or patch for patch in kustomization["patches"].items]
    entries += kustomization["patchesStrategicMerge"].items
    if kustomization["commonLabels"] or kustomization["labels"]:
        entries += kustomization["resources"].items
    return entries
