"""Settings that can match nothing, and so switch a check off without a word."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from slicekit.labels.lint.findings import listed, quoted
from slicekit.labels.lint.inputs.charts import CHART_FILE
from slicekit.labels.lint.patterns import Patterns
from slicekit.labels.lint.policy import Policy, entries
from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.reading.sources import Place, is_file, is_skipped
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.custom import CUSTOM_KINDS
from slicekit.labels.lint.rules.places import BUILT_IN_KINDS
from slicekit.labels.lint.rules.registry import REGISTERED
from slicekit.labels.lint.run import Run
from slicekit.labels.lint.spelling import Spellings
from slicekit.labels.lint.versions import REMOVED_APIS

_KINDS = {kind for _, kind in (*BUILT_IN_KINDS, *CUSTOM_KINDS, *REMOVED_APIS)}
_KINDS |= {"ConfigMap", "Secret", "Namespace", "ServiceAccount", "ResourceQuota", "LimitRange"}


def check_settings(run: Run, kinds: Collection[str], keys: Collection[str]) -> None:
    """`kinds` and `keys` are those of the input."""
    if not run.policy.written:
        return
    source, root = run.policy.written

    def report(node: Node, problem: str, fix: str) -> None:
        run.report(Place(source, node.at), Rule.UNUSED_SETTING, f"{problem}; {fix}")

    for setting, what, known in (
        ("required-labels", "kind", {*_KINDS, *kinds}),
        ("value-patterns", "label", {*REGISTERED, *keys}),
    ):
        unknown = [name for name, _ in root[setting].pairs() if name.text not in known]
        spellings = Spellings(known if unknown else ())
        for name in unknown:
            singular = {name.text.removesuffix("es"), name.text.removesuffix("ies") + "y"} & known
            for like in (spellings.like(name.text) or sorted(singular))[:1]:
                report(name, f"there is no {what} {quoted(name.text)}", f"write {like}")
    for chart, _ in root["helm-values"].pairs():
        if not is_file(run.policy.folder / chart.text / CHART_FILE):
            problem = f"{quoted(chart.text)} holds no {CHART_FILE}"
            report(chart, problem, "name a chart's folder, relative to this file")


def notes_on_patterns(policy: Policy) -> Iterator[str]:
    """No more than a note, since a pattern can be for files that only some checkouts have."""
    if not policy.written:
        return
    source, root = policy.written
    lists = [root["exclude"], *(each["paths"] for each in root["overrides"].items)]
    unmatched = {
        node.text: Patterns([node.text.removeprefix("!")], policy.folder)
        for each in lists
        for node in entries(each)
        if not node.text.startswith(os.pardir)
    }
    for parent, folders, names in os.walk(policy.folder):
        if not unmatched:
            return
        # The linter does not look into these, so one made-up file stands for all that each holds.
        names += [f"{each}/any.yaml" for each in folders if is_skipped(each)]
        folders[:] = [each for each in folders if not is_skipped(each)]
        for path in (Path(parent, name) for name in names):
            unmatched = {text: each for text, each in unmatched.items() if not each.match(path)}
    if unmatched:
        yield f"No file matches {listed(unmatched)} in {source.name}."
