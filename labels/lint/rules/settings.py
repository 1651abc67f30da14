"""Settings that can match nothing, and so switch a check off without a word."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from slicekit.labels.lint.findings import listed, quoted
from slicekit.labels.lint.inputs.collection import Inputs
from slicekit.labels.lint.policy import CHART_FILE, entries, patterns_of
from slicekit.labels.lint.reading.sources import is_file
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.catalog import KINDS
from slicekit.labels.lint.rules.places import BUILT_IN_KINDS
from slicekit.labels.lint.rules.registry import REGISTERED
from slicekit.labels.lint.run import Origin, Run
from slicekit.labels.lint.spelling import Spellings
from slicekit.labels.lint.versions import REMOVED_APIS

_KINDS = {kind for _, kind in (*BUILT_IN_KINDS, *KINDS, *REMOVED_APIS)}
_KINDS |= {"ConfigMap", "Secret", "Namespace", "ServiceAccount", "ResourceQuota", "LimitRange"}


def check_settings(run: Run, kinds: Collection[str], keys: Collection[str]) -> None:
    """`kinds` and `keys` are those of the input."""
    policy, rule = run.policy, Rule.UNUSED_SETTING
    origin, root = Origin(run, policy.source), policy.root
    for setting, what, known in (
        ("required-labels", "kind", {*_KINDS, *kinds}),
        ("value-patterns", "label", {*REGISTERED, *keys}),
    ):
        for name in (name for name, _ in root[setting].pairs() if name.text not in known):
            singular = {name.text.removesuffix("es"), name.text.removesuffix("ies") + "y"} & known
            for like in (Spellings(known).like(name.text) or sorted(singular))[:1]:
                problem = f"there is no {what} {quoted(name.text)}"
                origin.report(name, rule, problem, f"write {like}")
    for chart, renderings in root["helm-values"].pairs():
        if not any(is_file(each / CHART_FILE) for each in policy.paths(Path(chart.text))):
            problem = f"{quoted(chart.text)} holds no {CHART_FILE}"
            origin.report(chart, rule, problem, "name a chart's folder, relative to this file")
        for file in (e for each in entries(renderings) for e in entries(each["values"] or each)):
            if file.text and not policy.paths(Path(file.text)):
                origin.report(file, rule, f"no file matches {quoted(file.text)}", "correct it")


def notes_on_patterns(inputs: Inputs) -> Iterator[str]:
    """No more than a note, since a pattern can be for files that only some checkouts have."""
    policy, root = inputs.policy, inputs.policy.root
    if not root or not any(map(policy.folder.is_relative_to, inputs.folders)):
        return
    files = [os.path.relpath(each, policy.folder) for each in inputs.listed]
    lists = [*root.select("exclude overrides.*.paths"), *(e for _, e in root["clusters"].pairs())]
    texts = (node.text for each in lists for node in entries(each) if node.text[:2] != os.pardir)
    if unmatched := [e for e in texts if not any(patterns_of([e.lstrip("!")]).match_files(files))]:
        yield f"No manifest file matches {listed(unmatched)} in {policy.source.name}."
