"""An object under check."""

from slicekit.labels.lint.inputs.overlays import ASSERTION, Overlay
from slicekit.labels.lint.reading.manifests import Manifest
from slicekit.labels.lint.reading.nodes import Node, Scalar
from slicekit.labels.lint.reading.sources import Source
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.run import Origin, Run


class Subject:
    def __init__(self, run: Run, source: Source, written: Manifest, overlay: Overlay) -> None:
        self.manifest = overlay.apply(written)
        self.policy, self.version = run.policy, run.version
        namespace, is_patched = self.manifest.namespace, overlay.hides(written)
        # A chart that is given no namespace is rendered for `default`. Scaffolds write `system`,
        # and `placeholder` in an OLM bundle.
        stand_in = {"": "default", None: "system"}.get(overlay.build.namespace)
        if has_placeholder(namespace) or namespace in (stand_in, "placeholder"):
            namespace = ""
        names = (str(written), overlay.name_of(self.manifest), namespace)
        self.origin = Origin(run, source, written.root.at, overlay, *names, is_patched)
        self.is_fragment = is_patched or overlay.is_patch
        """It is a patch or is patched, so that nothing can be said to be missing."""
        self.unquoted: list[Scalar] = []
        """The values that need quotes, once for each place."""
        self.keys: dict[str, list[Node]] = {}
        """Where each legal label key stands."""
        self.is_guess = overlay is ASSERTION
        """The place being checked only looks like one for labels. Its schema is not known."""

    def report(
        self, node: Node, rule: Rule, problem: str, fix: str, *, mild: bool = False, about: str = ""
    ) -> bool:
        return self.origin.report(node, rule, problem, fix, mild=mild or self.is_guess, about=about)
