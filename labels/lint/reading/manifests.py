"""The Kubernetes objects in a source."""

import re
from collections.abc import Iterator

import msgspec

from slicekit.labels.lint.reading import jsontree, templates
from slicekit.labels.lint.reading.nodes import List, Map, Node, PastLimit, Unreadable
from slicekit.labels.lint.reading.sources import Source
from slicekit.labels.lint.reading.yamltree import YamlReader, sections

KUSTOMIZATION_FILES = ("kustomization.yaml", "kustomization.yml", "Kustomization")

_LARGE = 2**20
"""From this size on, a file is parsed only if it may hold an object."""
_CLUSTER_WIDE = re.compile(
    r"Cluster.+|.+Class|.*(WebhookConfiguration|AdmissionPolicy(Binding)?)|Namespace|Node"
    r"|PersistentVolume|CustomResourceDefinition|APIService|CSIDriver|FlowSchema"
)
_COMMENT = re.compile(r"(?:^|\s)/[/*]")


class Unrendered(Unreadable):
    """A template, where a manifest was expected."""


class Manifest:
    def __init__(self, root: Node, api_version: str, kind: str) -> None:
        metadata = root["metadata"]
        self.root = root
        self.api_version = api_version
        self.kind = kind
        self.group = api_version.rpartition("/")[0]
        self.name = metadata["name"].string or metadata["generateName"].string
        self.namespace = metadata["namespace"].string
        self.is_namespaced = not _CLUSTER_WIDE.fullmatch(kind)
        self.is_custom = "." in self.group and not self.group.endswith(".k8s.io")

    @property
    def is_encrypted(self) -> bool:
        """Whether SOPS has encrypted it, in part or whole."""
        return isinstance(self.root["sops"], Map)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}".rstrip()


def documents(source: Source) -> Iterator[Node | Unreadable]:
    """Each document, or why it cannot be read. One that is broken hides no other."""
    if source.failure:
        yield source.failure
        return
    if len(source.text) >= _LARGE and not _may_hold_objects(source.text):
        return
    # Many tools keep their settings in JSON with comments.
    is_foreign = source.name.endswith(".json") and "apiVersion" not in source.text
    # Nor is a template of something else any of the linter's business.
    is_other_template = "apiVersion" not in source.text and "kind" not in source.text
    read = _json_or_yaml if jsontree.looks_like_json(source.text) else _yaml
    for document in read(source.text):
        if is_other_template and isinstance(document, Unrendered):
            continue
        if not (is_foreign and type(document) is Unreadable and _COMMENT.search(source.text)):
            yield document


def readable_documents(source: Source) -> Iterator[Node]:
    return (each for each in documents(source) if isinstance(each, Node))


def objects_in(source: Source) -> Iterator[Manifest]:
    return (each for document in readable_documents(source) for each in manifests(document))


def fills_in_variables(manifest: Manifest) -> bool:
    """Whether it has Flux replace `${NAME}`, by itself or by patching other Kustomizations."""
    if manifest.group != "kustomize.toolkit.fluxcd.io":
        return False
    patches = (each.text for each in manifest.root.select("spec.patches.*.patch"))
    return bool(manifest.root["spec"]["postBuild"]) or any("postBuild" in e for e in patches)


def is_kustomization(document: Node, source: Source) -> bool:
    if source.path and source.path.name in KUSTOMIZATION_FILES and not document["apiVersion"]:
        return True
    return document["apiVersion"].text.startswith("kustomize.config.k8s.io/")


class _Header(msgspec.Struct, rename="camel", gc=False):
    api_version: object = None
    kind: object = None


def _may_hold_objects(text: str) -> bool:
    """Decided without a tree, which takes forty times the memory of its text."""
    if not all(re.search(rf"""{key}["']?\s*:""", text) for key in ("apiVersion", "kind")):
        return False
    if not jsontree.looks_like_json(text):
        return True
    try:
        if re.match(r"\s*\[", text):
            msgspec.json.decode(text, type=msgspec.Raw)
            return False
        headers = msgspec.json.Decoder(_Header).decode_lines(text)
    except (ValueError, RecursionError):
        return True  # It is YAML, or the parser will say what is wrong with it.
    return any(each.api_version and each.kind for each in headers)


def manifests(document: Node) -> Iterator[Manifest]:
    """The objects of a document: itself, the items of a list, or none."""
    pending = [(document, "", "")]
    while pending:
        node, api_version, kind = pending.pop()
        api_version, kind = node["apiVersion"].string or api_version, node["kind"].string or kind
        if not api_version or not kind:
            continue
        if kind.endswith("List") and (isinstance(node["items"], List) or kind == "List"):
            # The items of a list from the server, such as a PodList, do not repeat their kind.
            item_kind = kind.removesuffix("List")
            pending += [(item, api_version, item_kind) for item in reversed(node["items"].items)]
        elif not _configures_a_tool(manifest := Manifest(node, api_version, kind)):
            yield manifest


def lacks_header(document: Node) -> Unreadable | None:
    """For a document that is plainly meant as an object, but would be passed over."""
    has_kind = bool(document["kind"].string)
    if has_kind != bool(document["apiVersion"].string) and document["metadata"]["name"]:
        missing = "apiVersion" if has_kind else "kind"
        return Unreadable(f"the object has no {missing}", "add it, spelled so", document.at)
    return None


def _configures_a_tool(manifest: Manifest) -> bool:
    """A kubeconfig, a Kustomization and their like have a kind, but no server stores them."""
    if manifest.group.endswith(".config.k8s.io") or manifest.group == "skaffold":
        return True
    is_bare = not manifest.root["metadata"] and not manifest.root["spec"]
    return is_bare and ("." in manifest.group or manifest.kind == "Config")


def _json_or_yaml(text: str) -> Iterator[Node | Unreadable]:
    found: list[Node | Unreadable] = []
    try:
        for document in jsontree.documents(text):
            found.append(document)
    except PastLimit as error:
        found.append(error)
    except Unreadable as error:
        # YAML can start with a brace too, and kubectl tries that next.
        as_yaml = list(_yaml(text))
        is_broken = any(type(each) is Unreadable for each in as_yaml)
        if not is_broken or len(as_yaml) > 1:
            found = as_yaml
        else:
            found.append(error)
    yield from found


def _yaml(text: str) -> Iterator[Node | Unreadable]:
    reader = YamlReader()
    is_template = False
    for start, section in sections(text):
        try:
            yield from reader.documents(section, start)
        except PastLimit as error:
            yield error
            return
        except Unreadable as error:
            if is_template and templates.has_placeholder(section):
                continue
            if (action := templates.first_action(section)) is None:
                yield error
            else:
                is_template = True
                yield Unrendered(templates.PROBLEM, templates.FIX, start + action)
