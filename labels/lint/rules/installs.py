"""Workloads that run slicekit, and whether two of them would write the same children."""

import re
from collections.abc import Iterator
from itertools import pairwise

from slicekit.labels.identity import DEFAULT_IDENTITY, identity_problem
from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.clusters import Clusters
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.rules.team import check_known_identity
from slicekit.labels.lint.run import Origin

_KINDS = ("Deployment", "StatefulSet", "DaemonSet")
_WORD = re.compile(r"""[^\s"';]+""")  # Splits the script of `sh -c` as well.
_REFERENCE = re.compile(r"\$\((\w+)\)")
_UNKNOWN = "$"
"""Stands in a value that is only known in the cluster."""
_EVERYWHERE = "*"

_Setting = tuple[Node, str]


class Installs:
    def __init__(self, clusters: Clusters) -> None:
        self._clusters = clusters
        self._installs: list[tuple[Origin, Node, str, frozenset[str]]] = []
        """Each with its identity, where that is written, and the namespaces that it serves."""

    def add(self, subject: Subject) -> None:
        manifest, spec = subject.manifest, subject.manifest.root["spec"]
        if manifest.group != "apps" or manifest.kind not in _KINDS:
            return
        for node in spec["template"]["spec"]["containers"].items:
            container = _Container(node, manifest.namespace)
            where, identity = container.identity()
            if not identity or _UNKNOWN in identity or "{{" in identity:
                continue
            if problem := identity_problem(identity):
                problem = f"the identity {quoted(identity)} {problem}, so slicekit will not start"
                fix = "use a name such as edge.example.com"
                subject.report(where, Rule.IDENTITY_DOMAIN, problem, fix)
                continue
            check_known_identity(subject, where, identity)
            if spec["replicas"].text != "0":
                self._installs.append((subject.origin, where, identity, container.namespaces()))

    def finish(self) -> None:
        earlier: dict[tuple[str, str | None], list[Origin]] = {}
        self._installs.sort(key=lambda each: each[0].name)
        for origin, node, identity, namespaces in self._installs:
            shared = [None] if _EVERYWHERE in namespaces else [*sorted(namespaces), _EVERYWHERE]
            others = (each for name in shared for each in earlier.get((identity, name), ()))
            # One name in one namespace is one workload, defined again.
            rivals = (e for e in others if (e.name, e.namespace) != (origin.name, origin.namespace))
            rival = next((each for each in rivals if self._clusters.share(origin, each)), None)
            if rival and not rival.run.exemptions.excuse(Rule.DUPLICATE_IDENTITY, rival.exempt):
                problem = (
                    f"{rival.describe()} also runs as {identity} in the same namespaces, so each "
                    "would undo the other's writes"
                )
                fix = "give each its own --identity, or separate --namespace lists"
                origin.report(node, Rule.DUPLICATE_IDENTITY, problem, fix, about=rival)
            for name in (None, *namespaces):
                earlier.setdefault((identity, name), []).append(origin)


class _Container:
    def __init__(self, node: Node, namespace: str) -> None:
        self._node = node
        self._variables: dict[str, _Setting] = {}
        for each in node["env"].items:
            source = each["valueFrom"]
            is_own = source["fieldRef"]["fieldPath"].text == "metadata.namespace"
            value = (is_own and namespace) or _UNKNOWN if source else each["value"].string
            self._variables[each["name"].text] = (each["value"] or each, value)
        self._words = [
            (argument, word)
            for argument in (*node["command"].items, *node["args"].items)
            for word in _WORD.findall(argument.text)
        ]

    def identity(self) -> _Setting:
        """The text is empty if this is not slicekit, or if its identity is written elsewhere."""
        words = [word for _, word in self._words]
        is_named = any(
            "slicekit" in each.rpartition("/")[2] for each in (self._node["image"].text, *words[:3])
        )
        is_slicekit = is_named or any(name.startswith("SLICEKIT_") for name in self._variables)
        if is_named and not {"run"} & {*words} and {"plan", "status", "handover"} & {*words}:
            return self._node, ""
        for where, identity in reversed(self._settings("SLICEKIT_IDENTITY", "--identity")):
            # Other programs have an --identity too.
            is_ours = is_slicekit or not identity_problem(identity) or words[:1] == ["run"]
            return where, identity if is_ours else ""
        if not is_slicekit or "run" not in words or self._node["envFrom"]:
            return self._node, ""
        # Controllers in the user's own files bring their identities with them.
        rest = words[words.index("run") :]
        has_files = any(
            word[0] != "-" and (before[0] != "-" or "=" in before or before.startswith("--no-"))
            for before, word in pairwise(rest)
        )
        runs_built_ins = self._settings("SLICEKIT_ENABLE", "--enable") or not has_files
        return self._node, DEFAULT_IDENTITY if runs_built_ins else ""

    def namespaces(self) -> frozenset[str]:
        settings = self._settings("SLICEKIT_NAMESPACE", "--namespace", "-n")
        names = [name for _, text in settings for name in text.replace(",", " ").split()]
        return frozenset(name for name in names or [_EVERYWHERE] if _UNKNOWN not in name)

    def _settings(self, variable: str, *flags: str) -> list[_Setting]:
        """The values of an option, from its flags or else from its variable."""
        found = list(self._flag_values(flags))
        if not found and self._variables.get(variable, (None, ""))[1]:
            found = [self._variables[variable]]
        return [(node, _REFERENCE.sub(self._expand, text)) for node, text in found]

    def _flag_values(self, flags: tuple[str, ...]) -> Iterator[_Setting]:
        for (_, before), (node, word) in pairwise([(self._node, ""), *self._words]):
            name, _, value = word.partition("=")
            if before in flags:
                yield node, word
            elif name in flags and value:
                yield node, value

    def _expand(self, reference: re.Match[str]) -> str:
        return self._variables.get(reference[1], (None, _UNKNOWN))[1][:300]
