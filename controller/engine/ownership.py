"""The marks on a child, and what they make it to us. No I/O."""

import enum
from collections.abc import Mapping

import attrs

from slicekit.controller.api.owner import NotReady, Owner, Template
from slicekit.controller.kinds import Kind, Object, object_key
from slicekit.controller.planning.shapes import Codec
from slicekit.labels import Identity, key_problem, value_problem
from slicekit.labels.identity import digest, is_owner_key, manager_label, shorten
from slicekit.labels.syntax import MAX_SUBDOMAIN, dns_label_problem, subdomain_problem

OWNER_ANNOTATION = "slicekit.dev/owner"
"""`resource/name` of the owner. It outlasts the owner reference, and has no limit on length."""
COPIED_ANNOTATION = "slicekit.dev/copied-annotations"
"""The annotations that came from the template, and may be removed when it drops them."""


class Standing(enum.Enum):
    RIGHT = enum.auto()
    OUTDATED = enum.auto()
    """Ours, with metadata that needs a write."""
    ORPHAN = enum.auto()
    """To be adopted in place."""
    SUPERSEDED = enum.auto()
    """Left by an earlier owner of the name, or for another name or namespace: to be replaced."""


def controller_reference(metadata: Object) -> Object | None:
    return next(
        (ref for ref in metadata.get("ownerReferences") or () if ref.get("controller")), None
    )


@attrs.frozen
class Marks:
    """How one controller marks its children."""

    identity: Identity
    owner_kind: Kind
    codec: Codec
    key_prefix: str | None = None

    @property
    def manager_label(self) -> str:
        return manager_label(self.codec.shape.label_domain)

    def owner_key(self, metadata: Object) -> str | None:
        """The key of the owner that a child names, or None if it is not this controller's."""
        labels = metadata.get("labels") or {}
        if labels.get(self.manager_label) != self.identity.name:
            return None
        if reference := controller_reference(metadata):
            group = reference["apiVersion"].rpartition("/")[0]
            is_ours = (group, reference["kind"]) == (self.owner_kind.group, self.owner_kind.name)
            name = reference["name"] if is_ours else None
        elif named := (metadata.get("annotations") or {}).get(OWNER_ANNOTATION):
            resource, _, name = named.partition("/")
            name = name if resource == self.owner_kind.resource else None
        else:
            name = labels.get(self.codec.name_label)
        if not name:
            return None
        return object_key(metadata.get("namespace", "") if self.owner_kind.namespaced else "", name)

    def stamp(self, owner: Owner[object], template: Template) -> "Stamp":
        """Raises NotReady for a template that no child could carry."""
        shape = self.codec.shape
        name = template.name or owner.name
        namespace = (template.namespace or owner.namespace) if shape.kind.namespaced else ""
        if owner.namespace and namespace != owner.namespace:
            raise NotReady(
                "ChildInOtherNamespace",
                f"children cannot go to namespace {namespace}: Kubernetes would collect them at "
                f"once, since their owner is in {owner.namespace}",
            )
        if shape.kind.namespaced:
            _check("namespace", namespace, dns_label_problem(namespace))
        _check("name", name, subdomain_problem(name))
        for key, value in template.labels.items():
            _check("label key", key, key_problem(key))
            _check("label value", value, value_problem(value))
        labels = {
            **{key: value for key, value in template.labels.items() if not is_owner_key(key)},
            self.codec.name_label: shorten(name),
            **self.identity.labels(shape.label_domain, key_prefix=self.key_prefix),
        }
        annotations = dict(template.annotations)
        if annotations:
            annotations[COPIED_ANNOTATION] = ",".join(sorted(annotations))
        annotations[OWNER_ANNOTATION] = f"{self.owner_kind.resource}/{owner.name}"
        reference = {
            "apiVersion": self.owner_kind.api_version,
            "kind": self.owner_kind.name,
            "name": owner.name,
            "uid": owner.object["metadata"]["uid"],
            "controller": True,
            "blockOwnerDeletion": True,
        }
        return Stamp(self, name, namespace, labels, annotations, reference)


def _check(what: str, text: str, problem: str | None) -> None:
    if problem:
        raise NotReady("BadTemplate", f"the children's {what} {text!r} {problem}")


@attrs.frozen
class Stamp:
    """The metadata that one owner's children should have."""

    marks: Marks
    name: str
    namespace: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    reference: Object

    @property
    def is_ordinal(self) -> bool:
        return self.marks.codec.shape.names == "ordinal"

    def child_key(self, number: int) -> str:
        if self.is_ordinal:
            name = f"{self._ordinal_stem()}-{number}"
        else:
            name = self.marks.identity.child_name(self.name, self.reference["uid"], number)
        return object_key(self.namespace, name)

    def standing(self, metadata: Object) -> Standing:
        """Of a child that names this owner."""
        name_label = self.marks.codec.name_label
        is_renamed = metadata["labels"].get(name_label) != self.labels[name_label]
        if metadata.get("namespace", "") != self.namespace or (
            is_renamed and not self._could_have_named(metadata["name"])
        ):
            return Standing.SUPERSEDED
        reference = controller_reference(metadata)
        if reference is None:
            return Standing.ORPHAN
        if reference["uid"] != self.reference["uid"]:
            # A volume is mounted by name, so an ordinal name passes to the new owner instead.
            return Standing.ORPHAN if self.is_ordinal else Standing.SUPERSEDED
        is_right = (
            metadata["labels"] == self.labels
            and metadata.get("annotations") == self._annotations_over(metadata)
            and reference == self.reference
        )
        return Standing.RIGHT if is_right else Standing.OUTDATED

    def over(self, metadata: Object) -> Object:
        """`metadata` with our marks. Others' annotations, finalizers and references stay."""
        others = [
            each
            for each in metadata.get("ownerReferences") or ()
            if not each.get("controller") and each["uid"] != self.reference["uid"]
        ]
        return {
            **metadata,
            "labels": self.labels,
            "annotations": self._annotations_over(metadata),
            "ownerReferences": [self.reference, *others],
        }

    def _annotations_over(self, metadata: Object) -> dict[str, str]:
        found = metadata.get("annotations") or {}
        copied = (COPIED_ANNOTATION, *found.get(COPIED_ANNOTATION, "").split(","))
        return {**{k: v for k, v in found.items() if k not in copied}, **self.annotations}

    def _could_have_named(self, name: str) -> bool:
        if self.is_ordinal:
            return name.rpartition("-")[0] == self._ordinal_stem()
        return name.startswith(f"{self.name}-")

    def _ordinal_stem(self) -> str:
        if len(self.name) <= MAX_SUBDOMAIN - 8:
            return self.name
        return f"{self.name[:200].rstrip('.-')}-{digest(self.name)}"
