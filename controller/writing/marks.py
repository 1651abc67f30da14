"""The marks on a child, and what they make it to us. No I/O.

A child with our marks is managed: others' labels are removed unless admission added them, and a
lost per-owner key is put back. One with our labels and no reference is adopted if its owner exists,
a whole object only for an item of its name, and is otherwise reported as an orphan. One whose marks
were written for another object, as a copy's were, is reported and left, but an EndpointSlice is
adopted, since it gets traffic. One of an earlier owner of the same name, or of a shape that is no
longer declared, is adopted or deleted after its successor is written. One that is being deleted
counts as gone.

So a slice of endpoints or of `Secrets` that has a finalizer is emptied before it is deleted.
"""

import enum
import os
import re
import socket
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

import attrs

from slicekit.controller.api.owner import NotReady, Template
from slicekit.controller.kinds import (
    ENDPOINT_SLICE,
    NODE,
    Kind,
    Object,
    key_of,
    object_key,
    split_key,
)
from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.objects import (
    APPLIED_ANNOTATION,
    LAST_APPLIED_ANNOTATION,
    applied_key,
)
from slicekit.labels import Identity, key_problem, value_problem
from slicekit.labels.identity import digest, is_owner_key, manager_label, shorten
from slicekit.labels.syntax import MAX_SUBDOMAIN, dns_label_problem, subdomain_problem

FIELD_MANAGER = f"slicekit@{socket.gethostname()[:100]}:{os.getpid()}"
"""This process in `managedFields`, so that a rival can say whom it is fighting."""
OWNER_ANNOTATION = "slicekit.dev/owner"
"""`resource/name` of the owner. It outlasts the owner reference, and has no limit on length."""
COPIED_ANNOTATION = "slicekit.dev/copied-annotations"
"""The annotations that came from the template, and may be removed when it drops them."""
SHAPE_LABEL = "slicekit.dev/shape"
"""The `name` of the child's shape, if it has one."""
NODE_LABEL = "slicekit.dev/node"
"""The Node that owns a ResourceSlice."""
ITEM_NAMED_ANNOTATION = "slicekit.dev/named-by-items"
"""On children whose name or namespace comes from their items, and does not follow the template."""
TEMPLATE_ANNOTATION = "slicekit.dev/template"
"""On whole objects, which keep other people's labels: a hash that shows when ours have changed."""
_SLICE_SUFFIX = r"-(\d+|[a-z2-7]{12})"


class Ownership(enum.Enum):
    RIGHT = enum.auto()
    OUTDATED = enum.auto()
    """Ours, with metadata that needs a write."""
    ORPHAN = enum.auto()
    """To be adopted in place."""
    SUPERSEDED = enum.auto()
    """Left by an earlier owner, or for another name, namespace or shape: to be replaced."""


def controller_reference(metadata: Object) -> Object | None:
    return next(
        (ref for ref in metadata.get("ownerReferences") or () if ref.get("controller")), None
    )


class NamedOwner(NamedTuple):
    """The owner that a child names."""

    name: str
    group: str | None = None
    """None if only the name label says who it is. The kind is not known then."""
    kind: str = ""
    """The kind's name, or its plural."""


def named_owner(metadata: Object, name_label: str) -> NamedOwner | None:
    """By the controller reference, or else by our annotation, or else by the name label."""
    if reference := controller_reference(metadata):
        group = reference["apiVersion"].rpartition("/")[0]
        return NamedOwner(reference["name"], group, reference["kind"])
    if text := (metadata.get("annotations") or {}).get(OWNER_ANNOTATION):
        resource, _, name = text.partition("/")
        plural, _, group = resource.partition(".")
        return NamedOwner(name, group, plural) if name else None
    name = (metadata.get("labels") or {}).get(name_label)
    return NamedOwner(name) if name else None


@attrs.frozen
class Marks:
    """How one controller marks the children of one shape."""

    identity: Identity
    owner_kind: Kind
    codec: Codec
    key_prefix: str | None = None
    other_shapes: frozenset[str] | None = None
    """If set, it takes the children of every shape but these, as of one that has been renamed."""
    node: str | None = None
    """If set, the children of every other owner are for another process."""

    @property
    def manager_label(self) -> str:
        return manager_label(self.codec.shape.label_domain)

    @cached_property  # So that all stamps share the strings.
    def _own_labels(self) -> dict[str, str]:
        return self.identity.labels(self.codec.shape.label_domain, key_prefix=self.key_prefix)

    @property
    def is_for_nodes(self) -> bool:
        return self.owner_kind.resource == NODE.resource

    @property
    def selector(self) -> str:
        requirements = [f"{self.manager_label}={self.identity}"]
        if self.other_shapes is None:
            requirements.append(f"{SHAPE_LABEL}={self.codec.shape.name}")
        elif self.other_shapes:
            requirements.append(f"{SHAPE_LABEL} notin ({','.join(sorted(self.other_shapes))})")
        if self.node and self.codec.has_node_label:
            requirements.append(f"{NODE_LABEL}={shorten(self.node)}")
        return ",".join(requirements)

    def owner_key(self, metadata: Object) -> str | None:
        """The key of the owner that a child names, or None if the child is not of this shape."""
        labels, kind = metadata.get("labels") or {}, self.owner_kind
        shape, others = labels.get(SHAPE_LABEL), self.other_shapes
        is_our_shape = shape == self.codec.shape.name if others is None else shape not in others
        if labels.get(self.manager_label) != self.identity.name or not is_our_shape:
            return None
        owner = named_owner(metadata, self.codec.name_label)
        if not owner or self.node not in (None, owner.name):
            return None
        is_our_kind = owner.group == kind.group and owner.kind in (kind.name, kind.plural)
        if owner.group is not None and not is_our_kind:
            return None
        return object_key(metadata.get("namespace", "") if kind.namespaced else "", owner.name)

    def is_stray(self, metadata: Object) -> bool:
        """Whether an object with our labels may be someone else's, such as a copy of a child."""
        name, labels = metadata["name"], metadata["labels"]
        published, reference = labels.get(self.codec.name_label, ""), controller_reference(metadata)
        if APPLIED_ANNOTATION in metadata.get("annotations", ()):
            key = applied_key(metadata)
            is_original = (
                key == key_of({"metadata": metadata}) if key else published == shorten(name)
            )
            return not (reference and is_original)
        # An EndpointSlice holds nothing worth keeping, and one that is left would get traffic.
        if reference or self.codec.shape.kind == ENDPOINT_SLICE:
            return False
        start, cut, _ = published.partition("_")
        shape = f"-{labels[SHAPE_LABEL]}" if SHAPE_LABEL in labels else ""
        stem = f"{re.escape(start)}.*" if cut else re.escape(start + shape)
        return self.codec.is_whole_object or not re.fullmatch(stem + _SLICE_SUFFIX, name)

    def stamp(self, owner: Object, template: Template) -> "Stamp":
        """Raises NotReady for a template that no child could carry."""
        shape, metadata = self.codec.shape, owner["metadata"]
        name, home = template.name or metadata["name"], metadata.get("namespace", "")
        namespace = (template.namespace or home) if shape.kind.namespaced else ""
        if home and namespace != home:
            raise NotReady(
                "ChildInOtherNamespace",
                f"children cannot go to namespace {namespace}: Kubernetes would collect them at "
                f"once, since their owner is in {home}",
            )
        if shape.kind.namespaced and (namespace or template.namespace is not None):
            _check("namespace", namespace, dns_label_problem(namespace))
        _check("name", name, subdomain_problem(name))
        for key, value in template.labels.items():
            _check("label key", key, key_problem(key))
            _check("label value", value, value_problem(value))
        for key, value in template.annotations.items():
            is_text = isinstance(key, str) and isinstance(value, str)
            _check("annotation", key, None if is_text else "needs text as its key and its value")
        labels = {
            **{
                k: v for k, v in template.labels.items() if not is_owner_key(k) and k != SHAPE_LABEL
            },
            self.codec.name_label: shorten(name),
            **self._own_labels,
            **({SHAPE_LABEL: shape.name} if shape.name else {}),
        }
        if self.codec.has_node_label and self.is_for_nodes:
            labels[NODE_LABEL] = shorten(metadata["name"])
        annotations = dict(template.annotations)
        if annotations:
            annotations[COPIED_ANNOTATION] = ",".join(sorted(annotations))
        annotations[OWNER_ANNOTATION] = f"{self.owner_kind.resource}/{metadata['name']}"
        if self.codec.is_whole_object:
            annotations[TEMPLATE_ANNOTATION] = digest(*sorted(labels), "", *sorted(annotations))
        return Stamp(self, name, namespace, labels, annotations, metadata["name"], metadata["uid"])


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
    owner_name: str
    owner_uid: str

    @property
    def reference(self) -> Object:
        return {
            "apiVersion": self.marks.owner_kind.api_version,
            "kind": self.marks.owner_kind.name,
            "name": self.owner_name,
            "uid": self.owner_uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }

    @property
    def is_ordinal(self) -> bool:
        return self.marks.codec.shape.names == "ordinal"

    @property
    def has_fixed_names(self) -> bool:
        """Whether others refer to a child by its name, which may therefore be taken."""
        return self.is_ordinal or self.marks.codec.is_whole_object

    @property
    def name_label_value(self) -> str:
        return self.labels[self.marks.codec.name_label]

    def for_name(self, key: str) -> "Stamp":
        """The same, for items with another name or namespace. `key` is a Destination's name."""
        namespace, name = split_key(key)
        namespace, name = namespace or self.namespace, name or self.name
        labels = {**self.labels, self.marks.codec.name_label: shorten(name)}
        annotations = {**self.annotations, ITEM_NAMED_ANNOTATION: "true"}
        return attrs.evolve(
            self, name=name, namespace=namespace, labels=labels, annotations=annotations
        )

    def with_label(self, key: str, value: str) -> "Stamp":
        return attrs.evolve(self, labels={**self.labels, key: value})

    def child_key(self, number: int) -> str:
        if self.marks.codec.is_whole_object:
            name = self.name
        elif self.is_ordinal:
            name = f"{self._ordinal_stem()}-{number}"
        else:
            name = self.marks.identity.child_name(self._stem, self.owner_uid, number)
        return object_key(self.namespace, name)

    def ownership(self, metadata: Object, admitted_labels: Collection[str] = ()) -> Ownership:
        """Of a child that names this owner. `admitted_labels` were added by admission."""
        codec, labels = self.marks.codec, metadata["labels"]
        names = labels.get(codec.name_label), labels.get(SHAPE_LABEL)
        is_renamed = names != (self.name_label_value, codec.shape.name)
        if metadata.get("namespace", "") != self.namespace or (
            is_renamed and not self._could_have_named(metadata)
        ):
            return Ownership.SUPERSEDED
        reference = controller_reference(metadata)
        if reference is None:
            return Ownership.ORPHAN
        if reference["uid"] != self.owner_uid:
            # A volume is mounted by name, so such a child passes to the new owner instead.
            return Ownership.ORPHAN if self.has_fixed_names else Ownership.SUPERSEDED
        extra = labels.keys() - self.labels.keys() - codec.header_labels
        is_right = (
            self.is_on(metadata)
            and (codec.is_whole_object or extra.issubset(admitted_labels))
            and metadata["annotations"] == self._annotations_over(metadata)
        )
        return Ownership.RIGHT if is_right else Ownership.OUTDATED

    def is_on(self, metadata: Object) -> bool:
        """Whether a child has all our marks, whatever else it has."""
        return (
            self.labels.items() <= metadata["labels"].items()
            and self.annotations.items() <= (metadata.get("annotations") or {}).items()
            and controller_reference(metadata) == self.reference
        )

    def over(self, metadata: Object) -> Object:
        """`metadata` with our marks. Others' annotations, finalizers and references stay."""
        others = [
            each
            for each in metadata.get("ownerReferences") or ()
            if not each.get("controller") and each["uid"] != self.owner_uid
        ]
        return {
            **metadata,
            "labels": dict(self.labels),
            "annotations": self._annotations_over(metadata),
            "ownerReferences": [self.reference, *others],
        }

    @property
    def _stem(self) -> str:
        shape = self.marks.codec.shape
        return f"{self.name}-{shape.name}" if shape.name else self.name

    def _annotations_over(self, metadata: Object) -> dict[str, str]:
        found = metadata.get("annotations") or {}
        copied = found.get(COPIED_ANNOTATION, "").split(",")
        dropped = [LAST_APPLIED_ANNOTATION] if self.marks.codec.is_secret else []
        if not self.marks.codec.is_whole_object:  # That has a record of its own.
            dropped += [COPIED_ANNOTATION, ITEM_NAMED_ANNOTATION, *copied]
        return {**{k: v for k, v in found.items() if k not in dropped}, **self.annotations}

    def _could_have_named(self, metadata: Object) -> bool:
        name: str = metadata["name"]
        if self.marks.codec.is_whole_object:
            return name == self.name
        if APPLIED_ANNOTATION in metadata.get("annotations", ()):
            return False
        if self.is_ordinal:
            return name.rpartition("-")[0] == self._ordinal_stem()
        return name.startswith(f"{self._stem}-")

    def _ordinal_stem(self) -> str:
        if len(self._stem) <= MAX_SUBDOMAIN - 8:
            return self._stem
        return f"{self._stem[:200].rstrip('.-')}-{digest(self._stem)}"
