"""A team's own rules, and the settings file that holds them."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import attrs
import cattrs
from pathspec import GitIgnoreSpec

from slicekit.labels import syntax
from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.reading.manifests import documents
from slicekit.labels.lint.reading.nodes import ABSENT, List, Map, Node, Scalar, Unreadable
from slicekit.labels.lint.reading.sources import Source, StrPath, is_file, real
from slicekit.labels.lint.rules import BY_NAME, Rule
from slicekit.labels.lint.spelling import nearest
from slicekit.labels.lint.versions import Version

SETTINGS_FILES = (".slicekit-lint.yaml", ".slicekit-lint.yml")
CHART_FILE = "Chart.yaml"

Level = Literal["error", "warning", "off"]


def _choice(known: dict[str, Any], what: str, text: str) -> Any:
    if text.lower() not in known:
        close = nearest(text.lower(), known, 60)
        fix = f"write {close}" if close else f"use one of {', '.join(known)}"
        raise ValueError(f"{quoted(text)} is no {what}; {fix}")
    return known[text.lower()]


def _checked(what: str, problem_of: Callable[[str], str | None], example: str, text: str) -> str:
    text = text.removeprefix("*.").removesuffix("/") if what == "prefix" else text
    if problem := problem_of(text):
        raise ValueError(f"the {what} {quoted(text)} {problem}; write one such as {example}")
    return text


def _kind_problem(text: str) -> str | None:
    return None if re.fullmatch(r"\*|[A-Z][A-Za-z0-9]*", text) else "is not as in a manifest"


rule_named = partial(_choice, BY_NAME, "rule")
# Each of these types carries its parser. A tool that rewrites the file makes `false` of `off`.
_LEVELS = {"error": "error", "warning": "warning", "off": "off", "false": "off"}
_FLAGS = dict.fromkeys(["true", "yes", "on", "y"], True)
_FLAGS |= dict.fromkeys(["false", "no", "off", "n"], False)
_Levels = dict[Annotated[Rule, rule_named], Annotated[Level, partial(_choice, _LEVELS, "severity")]]
_Kind = Annotated[str, partial(_checked, "kind", _kind_problem, 'Deployment, or "*" for all')]
_Key = Annotated[str, partial(_checked, "label key", syntax.key_problem, "example.com/team")]
_Name = Annotated[str, partial(_checked, "name", syntax.subdomain_problem, "shop")]
_Prefix = Annotated[str, partial(_checked, "prefix", syntax.subdomain_problem, "example.com")]
_Identity = Annotated[str, partial(_checked, "identity", syntax.value_problem, "edge.example.com")]


@attrs.frozen
class Override:
    paths: GitIgnoreSpec
    rules: _Levels = attrs.Factory(dict)


@attrs.frozen
class Rendering:
    """One way to render a chart."""

    values: tuple[Path, ...] = ()
    release: _Name = "release"
    namespace: _Name = ""


@attrs.frozen(kw_only=True)
class Policy:
    """The contents of a settings file. Get one from `Policy.load`."""

    kubernetes_version: Annotated[str | None, Version.checked] = None
    required_labels: dict[_Kind, tuple[_Key, ...]] = attrs.Factory(dict)
    allowed_prefixes: tuple[_Prefix, ...] | None = None
    value_patterns: dict[_Key, Annotated[re.Pattern[str], re.compile]] = attrs.Factory(dict)
    known_identities: tuple[_Identity, ...] | None = None
    rules: _Levels = attrs.Factory(dict)
    overrides: tuple[Override, ...] = ()
    exclude: GitIgnoreSpec = attrs.Factory(lambda: GitIgnoreSpec([]))
    complete: Annotated[bool, partial(_choice, _FLAGS, "boolean")] = False
    clusters: dict[str, GitIgnoreSpec] = attrs.Factory(dict)
    helm_values: dict[Path, tuple[Rendering, ...]] = attrs.Factory(dict)
    _ignored: frozenset[Rule] = frozenset()
    """By the command line, which outranks `overrides`."""
    _moved: Callable[[Path], Path] = real
    """Where a path of the settings is in the tree under check, which can be an earlier commit."""
    source: Source = attrs.field(default=Source(""), repr=False, eq=False)
    root: Node = attrs.field(default=ABSENT, repr=False, eq=False)
    """The settings file and its tree, for findings about it."""

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Reads a settings file. Raises ValueError, with the line and the cause."""
        source = Source.read(path)
        try:
            root = _only_document(source)
            policy = _CONVERTER.structure(root, cls)
        except Unreadable as error:
            line = ":{}:{}".format(*source.position(error.at)) if source.has_lines else ""
            raise ValueError(f"{source.name}{line}: {error}") from None
        return attrs.evolve(policy, source=source, root=root)

    def narrowed(self, select: Collection[Rule], ignore: Collection[Rule]) -> Self:
        """Selecting leaves on the rules which say that something could not be checked."""
        others = {*Rule} - {*select, Rule.UNREADABLE, Rule.NO_MANIFESTS} if select else set()
        rules = {k: v for k, v in self.rules.items() if k not in select or v != "off"}
        return attrs.evolve(self, rules=rules, ignored=frozenset([*others, *ignore]))

    @cached_property
    def folder(self) -> Path:
        return self._moved(Path(self.source.name).parent)

    def matches(self, patterns: GitIgnoreSpec, path: Path | None) -> bool:
        return bool(path and patterns and patterns.match_file(os.path.relpath(path, self.folder)))

    def excludes(self, path: Path | None) -> bool:
        return self.matches(self.exclude, path)

    def level(self, rule: Rule, path: Path | None) -> Level | None:
        """The severity that the settings give a rule in a file. The last override wins."""
        found = (e.rules for e in self.overrides if rule in e.rules and self.matches(e.paths, path))
        return "off" if rule in self._ignored else [self.rules, *found][-1].get(rule)

    def paths(self, pattern: Path) -> list[Path]:
        """The real paths that a glob matches. A plain path need not exist."""
        folder = Path(self.source.name).parent
        is_glob = glob.has_magic(str(pattern)) and not os.path.lexists(folder / pattern)
        names = glob.glob(str(pattern), root_dir=folder, recursive=True) if is_glob else [pattern]  # noqa: PTH207
        return sorted(real(folder / each) for each in names)

    @cached_property
    def renderings(self) -> dict[Path, list[Rendering]]:
        """By chart. A values file that is in one of the charts of a glob is for that one alone."""
        found: dict[Path, list[Rendering]] = {}
        for pattern, renderings in self.helm_values.items():
            charts = {each for each in self.paths(pattern) if is_file(each / CHART_FILE)}
            for each in renderings:
                for files in product(*map(self.paths, each.values)):
                    homes = {folder for file in files for folder in file.parents} & charts
                    rendering = attrs.evolve(each, values=tuple(map(self._moved, files)))
                    for chart in homes or charts:
                        found.setdefault(self._moved(chart), []).append(rendering)
        return found


def find_settings(start: Path) -> Path | None:
    """The settings file in `start` or the nearest folder above it, within one Git repository."""
    for folder in (start, *start.parents):
        for name in SETTINGS_FILES:
            if (folder / name).is_file():
                return folder / name
        if (folder / ".git").exists():
            break
    return None


def entries(node: Node) -> Sequence[Node]:
    """The items of a list. One item may also stand by itself."""
    return node.items if isinstance(node, List) or not node else [node]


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


def _read(parse: Callable[[str], Any], node: Node) -> Any:
    """Scalars are read as they are written, so that `off` is no boolean and `1.30` is not 1.3."""
    if not isinstance(node, Scalar) or not node or "\0" in node.text:
        raise Unreadable(f"this is {node.type_name}", "write text, in quotes if need be", node.at)
    try:
        return parse(node.text)
    except ValueError as error:
        problem, _, fix = str(error).rpartition("; ")
        raise Unreadable(problem or fix, fix if problem else "correct it", node.at) from None
    except (re.error, OverflowError, RecursionError) as error:
        problem = f"{quoted(node.text)} is no regular expression ({error})"
        raise Unreadable(problem, "write one such as 'dev|prod'", node.at) from None


def patterns_of(lines: Iterable[str]) -> GitIgnoreSpec:
    patterns = GitIgnoreSpec([])
    for line in lines:
        with suppress(ValueError, re.error):  # Git, too, passes over a malformed pattern.
            patterns += GitIgnoreSpec.from_lines([re.sub(r"^(!?)\./", r"\1/", line)])
    return patterns


def _record(node: Node, cls: Any) -> Any:
    settings = (each.name for each in attrs.fields(cls) if each.repr and each.name[0] != "_")
    names = {each.replace("_", "-"): each for each in settings}
    if cls is Rendering and not isinstance(node, Map):
        given = {"values": node}
    else:
        given = {_read(partial(_choice, names, "setting"), k): v for k, v in _pairs(node)}
    if cls is Override and not given.get("paths"):
        raise Unreadable("the override has no paths", "add them, as in `paths: [old/]`", node.at)
    return _CONVERTER.structure_attrs_fromdict({k: v for k, v in given.items() if v}, cls)


def _container(node: Node, kind: Any) -> Any:
    inner, structure = get_args(kind), _CONVERTER.structure
    if get_origin(kind) is tuple:
        return tuple(structure(each, inner[0]) for each in entries(node))
    return {structure(key, inner[0]): structure(value, inner[1]) for key, value in _pairs(node)}


_CONVERTER = cattrs.BaseConverter(detailed_validation=False)
_CONVERTER.register_structure_hook_func(attrs.has, _record)
_CONVERTER.register_structure_hook_func(lambda e: isinstance(e, GenericAlias), _container)
_CONVERTER.register_structure_hook_func(
    lambda kind: hasattr(kind, "__metadata__"), lambda node, kind: _read(get_args(kind)[1], node)
)
_CONVERTER.register_structure_hook(str, lambda node, _: _read(str, node))
_CONVERTER.register_structure_hook(Path, lambda node, _: _read(Path, node))
_CONVERTER.register_structure_hook(
    GitIgnoreSpec, lambda node, _: patterns_of(_read(str, each) for each in entries(node))
)
