"""A team's own rules, and the settings file that holds them."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

import attrs

from slicekit.labels.lint.findings import nearest, quoted
from slicekit.labels.lint.patterns import Patterns
from slicekit.labels.lint.reading.manifests import documents
from slicekit.labels.lint.reading.nodes import ABSENT, List, Map, Node, Scalar, Unreadable
from slicekit.labels.lint.reading.sources import Place, Source, StrPath, real
from slicekit.labels.lint.rules import BY_NAME, Severity
from slicekit.labels.lint.versions import Version
from slicekit.labels.syntax import key_problem, subdomain_problem, value_problem

SETTINGS_FILES = (".slicekit-lint.yaml", ".slicekit-lint.yml")

Level = Severity | Literal["off"]
_LEVELS: dict[str, Level] = {"error": "error", "warning": "warning", "off": "off"}
_LEVELS["false"] = "off"  # What a tool that rewrites the file makes of `off`.
_SETTINGS = (
    "kubernetes-version",
    "required-labels",
    "allowed-prefixes",
    "value-patterns",
    "known-identities",
    "rules",
    "overrides",
    "exclude",
    "complete",
    "helm-values",
)


class Override(NamedTuple):
    paths: Patterns
    rules: Mapping[str, Level]


@attrs.frozen(kw_only=True)
class Policy:
    """The contents of a settings file. Get one from `Policy.load`."""

    kubernetes_version: str | None = None
    required_labels: Mapping[str, tuple[str, ...]] = attrs.field(factory=dict)
    allowed_prefixes: tuple[str, ...] | None = None
    value_patterns: Mapping[str, re.Pattern[str]] = attrs.field(factory=dict)
    known_identities: frozenset[str] | None = None
    rules: Mapping[str, Level] = attrs.field(factory=dict)
    exclude: tuple[str, ...] = ()
    folder: Path = Path()
    """What the patterns in `exclude` are relative to."""
    overrides: tuple[Override, ...] = ()
    complete: bool = False
    helm_values: Mapping[Path, list[tuple[Path, ...]]] = attrs.field(factory=dict)
    """For the real path of a chart, the values files of each way to render it."""
    written: tuple[Source, Node] | None = attrs.field(default=None, repr=False, eq=False)
    """The settings file, for findings about it."""

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Reads a settings file. Raises ValueError, with the line and the cause."""
        source = Source.read(path)
        try:
            return cls._from(source, Path(path).parent)
        except Unreadable as error:
            line = ":{}:{}".format(*source.position(error.at)) if source.has_lines else ""
            raise ValueError(f"{source.name}{line}: {error}") from None

    def excludes(self, path: Path) -> bool:
        return self._excluded.match(path)

    def excludes_origin(self, place: Place) -> bool:
        """Whether rendered text was written in a file that is excluded."""
        file = place.written().source.path if self.exclude and place.source.origins else None
        return file is not None and self.excludes(file)

    def level(self, rule: str, path: Path | None) -> Level | None:
        """The severity that the settings give a rule in a file. The last override wins."""
        for paths, rules in reversed(self.overrides):
            if rule in rules and path and paths.match(path):
                return rules[rule]
        return self.rules.get(rule)

    @cached_property
    def _excluded(self) -> Patterns:
        return Patterns(self.exclude, self.folder)

    @classmethod
    def _from(cls, source: Source, folder: Path) -> Self:
        root = _only_document(source)
        for key, _ in _pairs(root):
            _choice(key, _SETTINGS, "setting")
        prefixes, identities = root["allowed-prefixes"], root["known-identities"]
        return cls(
            kubernetes_version=_version(root["kubernetes-version"]),
            required_labels={
                _kind(kind): tuple(map(_key, entries(keys)))
                for kind, keys in _pairs(root["required-labels"])
            },
            allowed_prefixes=tuple(map(_prefix, entries(prefixes))) if prefixes else None,
            value_patterns={
                _key(key): _pattern(pattern) for key, pattern in _pairs(root["value-patterns"])
            },
            known_identities=frozenset(map(_identity, entries(identities))) if identities else None,
            rules=_levels(root["rules"]),
            overrides=tuple(_override(each, folder) for each in entries(root["overrides"])),
            exclude=tuple(map(_text, entries(root["exclude"]))),
            complete=_flag(root["complete"]),
            helm_values={
                _path(chart, folder): [
                    tuple(_path(file, folder) for file in entries(files))
                    for files in entries(renderings)
                ]
                for chart, renderings in _pairs(root["helm-values"])
            },
            written=(source, root),
            folder=folder,
        )


def find_settings(start: Path) -> Path | None:
    """The settings file in `start` or the nearest folder above it, within one Git repository."""
    for folder in (start, *start.parents):
        for name in SETTINGS_FILES:
            if (folder / name).is_file():
                return folder / name
        if (folder / ".git").exists():
            break
    return None


def _only_document(source: Source) -> Node:
    found = ABSENT
    for document in documents(source):
        if isinstance(document, Unreadable):
            raise document
        if found and document:
            raise Unreadable("a second document starts here", "join the two", document.at)
        found = found or document
    return found


def _pairs(node: Node) -> Iterable[tuple[Scalar, Node]]:
    if node and not isinstance(node, Map):
        raise Unreadable(f"this is {node.type_name}", "write `name: value` lines", node.at)
    for lost, winner in node.shadowed:
        raise Unreadable(f"{quoted(lost.text)} is given twice", "keep one", winner.at)
    return node.pairs()


def entries(node: Node) -> Iterable[Node]:
    """The items of a list. One item may also stand by itself."""
    return node.items if isinstance(node, List) or not node else [node]


def _text(node: Node) -> str:
    """The text as written, so that `off` is no boolean and `1.30` is not 1.3."""
    if not isinstance(node, Scalar) or not node:
        raise Unreadable(f"this is {node.type_name}", "write text, in quotes if need be", node.at)
    return node.text


def _choice(node: Node, known: Collection[str], what: str) -> str:
    text = _text(node).lower() if what == "severity" else _text(node)
    if text not in known:
        close = nearest(text.lower(), known, 0.6)
        fix = f"write {close}" if close else f"use one of {', '.join(known)}"
        raise Unreadable(f"{quoted(text)} is no {what}", fix, node.at)
    return text


def _checked(node: Node, what: str, problem: str | None, example: str) -> str:
    if problem:
        fix = f"write one such as {example}"
        raise Unreadable(f"the {what} {quoted(node.text)} {problem}", fix, node.at)
    return node.text


def _kind(node: Node) -> str:
    is_kind = re.fullmatch(r"\*|[A-Z][A-Za-z0-9]*", _text(node))
    problem = None if is_kind else "is not spelled as in a manifest"
    return _checked(node, "kind", problem, 'Deployment, or "*" for all')


def _key(node: Node) -> str:
    return _checked(node, "label key", key_problem(_text(node)), "example.com/team")


def _identity(node: Node) -> str:
    return _checked(node, "identity", value_problem(_text(node)), "edge.example.com")


def _prefix(node: Node) -> str:
    domain = _text(node).removeprefix("*.").removesuffix("/")
    _checked(node, "prefix", subdomain_problem(domain), "example.com")
    return domain


def _pattern(node: Node) -> re.Pattern[str]:
    try:
        return re.compile(_text(node))
    except (re.error, OverflowError, RecursionError) as error:
        problem = f"{quoted(node.text)} is no regular expression ({error})"
        raise Unreadable(problem, "write one such as 'dev|prod'", node.at) from None


def _version(node: Node) -> str | None:
    try:
        return str(Version.parse(_text(node))) if node else None
    except ValueError as error:
        raise Unreadable(str(error), "correct it", node.at) from None


def _levels(node: Node) -> dict[str, Level]:
    return {
        _choice(name, BY_NAME, "rule"): _LEVELS[_choice(level, _LEVELS, "severity")]
        for name, level in _pairs(node)
    }


def _override(node: Node, folder: Path) -> Override:
    for key, _ in _pairs(node):
        _choice(key, ("paths", "rules"), "field of an override")
    if not node["paths"]:
        raise Unreadable("the override has no paths", "add them, as in `paths: [old/]`", node.at)
    patterns = Patterns([_text(each) for each in entries(node["paths"])], folder)
    return Override(patterns, _levels(node["rules"]))


def _flag(node: Node) -> bool:
    if node and node.type_name != "a boolean":
        raise Unreadable(f"this is {node.type_name}", "write true or false", node.at)
    return node.is_true


def _path(node: Node, folder: Path) -> Path:
    problem = None if _text(node).isprintable() else "holds a control character"
    return real(folder / _checked(node, "path", problem, "charts/web"))
