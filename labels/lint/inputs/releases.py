"""The Helm releases that Flux HelmReleases and Argo CD Applications declare."""

import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from slicekit.labels.lint.policy import CHART_FILE, Rendering
from slicekit.labels.lint.reading.manifests import Manifest
from slicekit.labels.lint.reading.nodes import ABSENT, Node
from slicekit.labels.lint.reading.sources import is_file, real, repository_of

MAY_DECLARE = re.compile(r"""kind["']?\s*:\s*["']?(?:HelmRelease|Application)""")
_ARGO_KINDS = ("Application", "ApplicationSet")


class Release(NamedTuple):
    chart: Path
    rendering: Rendering
    inline: tuple[str, ...] = ()
    """Texts of values, which outrank the files."""
    options: tuple[str, ...] = ()
    destination: str = ""
    is_patched: bool = False


class Elsewhere(Exception):
    """A chart, or some of its values, are not in the repository."""


def declares(manifest: Manifest) -> bool:
    is_flux = (manifest.group, manifest.kind) == ("helm.toolkit.fluxcd.io", "HelmRelease")
    return is_flux or (manifest.group == "argoproj.io" and manifest.kind in _ARGO_KINDS)


def releases(manifest: Manifest, file: Path, find: Callable[[str, str], Node]) -> list[Release]:
    """`find` gives the object of a kind and name beside it. Raises Elsewhere or Unreadable.

    An Application that deploys a folder of the repository has none.
    """
    if manifest.kind == "HelmRelease":
        return [_of_flux(manifest, file, find)]
    sources = [*manifest.root["spec"].select("source sources.*")]
    deployed = (each for each in sources or [ABSENT] if each["path"] or not each["ref"])
    return [release for each in deployed for release in _of_argo(manifest, each, file)]


def _of_flux(manifest: Manifest, file: Path, find: Callable[[str, str], Node]) -> Release:
    spec = manifest.root["spec"]
    template, target = spec["chart"]["spec"], spec["targetNamespace"].string
    top, chart = _located(template["chart"], file)
    if template["sourceRef"]["kind"].text == "HelmRepository" or not is_file(chart / CHART_FILE):
        raise Elsewhere
    named = [_inside(top, top, e.text) for e in template.select("valuesFile valuesFiles.*")]
    inline = [_referenced(each, find) for each in spec["valuesFrom"].items]
    name = spec["releaseName"].string or "-".join(filter(None, [target, manifest.name]))
    namespace = target or manifest.namespace
    if "${" in name + namespace:
        raise Elsewhere
    files = _present(named, template["ignoreMissingValuesFiles"])
    rendering = Rendering(files, name[:53].rstrip("-."), namespace)  # Flux shortens long names too.
    texts = (*inline, json.dumps(spec["values"].data()))
    return Release(chart, rendering, texts, is_patched=bool(spec["postRenderers"].items))


def _referenced(reference: Node, find: Callable[[str, str], Node]) -> str:
    holder = find(reference["kind"].text, reference["name"].text)
    data = holder["stringData" if reference["kind"].text == "Secret" else "data"]
    value = data[reference["valuesKey"].string or "values.yaml"]
    if not holder and reference["optional"].is_true:
        return ""
    if not value or holder["sops"] or reference["targetPath"]:
        raise Elsewhere
    return value.text


def _of_argo(manifest: Manifest, source: Node, file: Path) -> Iterator[Release]:
    helm, destination = source["helm"], manifest.root["spec"]["destination"]
    top, chart = _located(source["path"], file)
    if not is_file(chart / CHART_FILE):
        return
    # `$name/` is the top of another source, which is taken to be this repository.
    names = [re.sub(r"^\$[-\w]+/", "/", each.text) for each in helm["valueFiles"].items]
    files = _present([_inside(top, chart, e) for e in names], helm["ignoreMissingValueFiles"])
    name = helm["releaseName"].string or manifest.name
    namespace = destination["namespace"].string
    given = helm["valuesObject"] or helm["values"]
    options = (
        f"--set{'-string' * each['forceString'].is_true}={each['name'].text}="
        + re.sub(r"(?<!\\),(?![^{]*}$)", r"\,", each["value"].text)
        for each in helm["parameters"].items
    )
    cluster = destination["server"].string or destination["name"].string
    cluster = "in-cluster" if cluster.startswith("https://kubernetes.default") else cluster
    inline = (given.text or json.dumps(given.data()),)
    yield Release(chart, Rendering(files, name, namespace), inline, (*options,), cluster)


def _located(path: Node, file: Path) -> tuple[Path, Path]:
    """The top of the repository, and the folder at `path` in it."""
    top = repository_of(file.parent)
    # Without Git, any folder above the file may be the top.
    for each in [top] if (top / ".git").exists() else file.parents[:-1]:
        if path.string and os.path.isdir(folder := _inside(each, each, path.text)):  # noqa: PTH112
            return each, folder
    raise Elsewhere


def _inside(top: Path, start: Path, path: str) -> Path:
    """A path that starts with a slash starts at `top`, and none may leave it."""
    base = top if path.startswith("/") else start
    if not path.isprintable() or not (found := real(base / path.lstrip("/"))).is_relative_to(top):
        raise Elsewhere
    return found


def _present(files: list[Path], may_be_missing: Node) -> tuple[Path, ...]:
    if not may_be_missing.is_true and not all(map(is_file, files)):
        raise Elsewhere
    return tuple(filter(is_file, files))
