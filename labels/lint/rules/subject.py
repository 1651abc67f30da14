"""An object under check, and how checks report on it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from slicekit.labels.lint.inputs.overlays import Overlay
from slicekit.labels.lint.policy import Policy
from slicekit.labels.lint.reading.manifests import Manifest
from slicekit.labels.lint.reading.nodes import ABSENT, Node, Scalar
from slicekit.labels.lint.reading.sources import Place, Source, place_of
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.run import Run
from slicekit.labels.lint.versions import Version

_ABOUT_TEXT = {
    Rule.WRONG_KIND,
    Rule.LABEL_KEY,
    Rule.LABEL_VALUE,
    Rule.LABEL_TYPE,
    Rule.DUPLICATE_KEY,
    Rule.DEPRECATED_KEY,
    Rule.RESERVED_PREFIX,
    Rule.MISSPELT_PREFIX,
}
"""Their findings are the same in every Kustomize build."""


@attrs.define(eq=False)
class Origin:
    """What it takes to report on an object after most of its tree is gone."""

    run: Run
    source: Source
    at: int
    object: str
    overlay: Overlay
    exempt: frozenset[str] = frozenset()

    def report(
        self,
        node: Node,
        rule: Rule,
        problem: str,
        fix: str,
        *,
        mild: bool = False,
        other: "Origin | None" = None,
        is_flux_variable: bool = False,
    ) -> None:
        """`other` is the object that this one disagrees with."""
        if self.exempts(rule):
            return
        place = self.place(node)
        build = self.overlay.build.name_beside(place.written().source)
        if rule in _ABOUT_TEXT and not self.overlay.build.values:
            build = ""
        self.run.report(
            place,
            rule,
            f"{problem}; {fix}",
            object=self.object,
            build=build,
            mild=mild,
            causes=[
                file
                for each in filter(None, [self, other])
                for file in (each.source.identity, *each.overlay.files)
            ],
            is_flux_variable=is_flux_variable,
        )

    def exempts(self, rule: Rule) -> bool:
        return str(rule) in self.exempt or "all" in self.exempt

    def place(self, node: Node) -> Place:
        return place_of(node, Place(self.source, self.at))

    def describe(self, node: Node = ABSENT) -> str:
        """For a message about another object."""
        source, at = self.place(node).written()
        if not source.has_lines:
            return self.object
        return f"{self.object} ({source.name}:{source.position(at)[0]})"


@attrs.define
class Subject:
    manifest: Manifest
    origin: Origin
    is_patched: bool = False
    """A build changes its labels, selectors or ports in a way that only Kustomize knows."""
    unquoted: Counter[Scalar] = attrs.Factory(Counter)
    """The values of the document that need quotes, and in how many places."""
    keys: dict[str, list[Node]] = attrs.Factory(dict)
    """Where each legal label key stands."""
    is_guess: bool = False
    """The place being checked only looks like one for labels. Its schema is not known."""

    @property
    def is_fragment(self) -> bool:
        """Whether it is a patch or is patched, so that nothing can be said to be missing."""
        return self.is_patched or self.origin.overlay.is_patch

    @property
    def version(self) -> Version:
        return self.origin.run.version

    @property
    def policy(self) -> Policy:
        return self.origin.run.policy

    @property
    def is_stored(self) -> bool:
        """Whether a server wrote this object out, with all that it adds."""
        return bool(self.manifest.root["metadata"]["uid"])

    def report(self, node: Node, rule: Rule, problem: str, fix: str, *, mild: bool = False) -> None:
        self.origin.report(node, rule, problem, fix, mild=mild or self.is_guess)

    @contextmanager
    def guessing(self) -> Iterator[None]:
        self.is_guess = True
        try:
            yield
        finally:
            self.is_guess = False
