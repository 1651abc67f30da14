"""One object that a source defines twice."""

import json
from collections.abc import Iterator

from slicekit.labels.lint.reading.manifests import Manifest, manifests, readable_documents
from slicekit.labels.lint.reading.nodes import Unreadable
from slicekit.labels.lint.reading.sources import Source
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.pods import hook_of
from slicekit.labels.lint.rules.subject import Origin, Subject


class Duplicates:
    def __init__(self) -> None:
        self._origins: dict[tuple[Source, str, str], dict[int, Origin]] = {}
        """By source, group and name, then by the offset of each definition."""

    def add(self, subject: Subject) -> None:
        origin, manifest = subject.origin, subject.manifest
        # A hook can have one name for several events, and a generated name is never the same.
        if (
            manifest.root["metadata"]["name"]
            and not origin.overlay.is_patch
            and not hook_of(manifest)
        ):
            key = (origin.source, manifest.group, origin.object)
            self._origins.setdefault(key, {})[origin.at] = origin

    def finish(self) -> None:
        repeated = (source for (source, _, _), found in self._origins.items() if len(found) > 1)
        for source in dict.fromkeys(repeated):
            earlier: dict[tuple[str, str], tuple[Origin, int]] = {}
            for manifest, origin, digest in self._read_again(source):
                other, before = earlier.get((manifest.group, origin.object), (origin, digest))
                if digest != before:
                    problem = f"{other.describe()} is defined again here, in another way"
                    fix = "rename or remove one, as only the last is kept"
                    name = manifest.root["metadata"]["name"]
                    origin.report(name, Rule.DUPLICATE_OBJECT, problem, fix)
                earlier[manifest.group, origin.object] = origin, digest

    def _read_again(self, source: Source) -> Iterator[tuple[Manifest, Origin, int]]:
        """Trees are not kept, and duplicates are rare."""
        for document in readable_documents(source):
            for each in manifests(document):
                origins = self._origins.get((source, each.group, str(each)), {})
                if len(origins) > 1 and (origin := origins.get(each.root.at)):
                    try:
                        yield each, origin, hash(json.dumps(each.root.data(), sort_keys=True))
                    except Unreadable:
                        continue  # kubectl cannot send it at all.
