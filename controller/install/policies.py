"""ValidatingAdmissionPolicies, for the rules that RBAC cannot express."""

from collections.abc import Iterable, Iterator, Sequence

import orjson

from slicekit.controller.builtin.external_spec import ExternalBackend
from slicekit.controller.builtin.pod_backends import PodBackend
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.install.installation import Installation, labels_for
from slicekit.controller.kinds import CRD, Kind, Object
from slicekit.controller.planning.shapes import Shape
from slicekit.labels.identity import manager_label

BACKENDS = (PodBackend, ExternalBackend)

_API_VERSION = "admissionregistration.k8s.io/v1"

# What the garbage collector does to orphan a child or to end its deletion. It is told by the
# change, since the collector's user name differs between distributions.
_ONLY_LETS_GO = """\
oldObject != null &&
dyn(object).all(field, field == 'metadata' ||
  field in dyn(oldObject) && dyn(object)[field] == dyn(oldObject)[field]) &&
size(dyn(object)) == size(dyn(oldObject)) &&
object.metadata.?labels == oldObject.metadata.?labels &&
object.metadata.?annotations == oldObject.metadata.?annotations &&
object.metadata.?finalizers.orValue([]).all(finalizer,
  finalizer in oldObject.metadata.?finalizers.orValue([])) &&
object.metadata.?ownerReferences.orValue([]).all(now,
  oldObject.metadata.?ownerReferences.orValue([]).exists(before,
    now.uid == before.uid && now.name == before.name && now.kind == before.kind &&
    now.apiVersion == before.apiVersion && now.?controller == before.?controller))
"""

_MAY_UPDATE_SERVICE = """\
authorizer.group('').resource('services').namespace(request.namespace)
  .name(object.spec.serviceName).check('update').allowed()
"""

_KEEPS_FIELDS = """\
oldObject.spec.versions.all(old, object.spec.versions.all(new, new.name != old.name ||
  ['spec', 'status'].all(part,
    dyn(old.schema).openAPIV3Schema.properties[part].properties.all(field,
      field in dyn(new.schema).openAPIV3Schema.properties[part].properties))))
"""


def policies(install: Installation, other_writers: Iterable[str]) -> Iterator[Object]:
    writers = [install.user, *other_writers]
    shapes = {(c.identity, shape.kind): shape for c in install.controllers for shape in c.shapes}
    for (identity, _), shape in shapes.items():
        yield from children_policy(identity, shape, writers)
    for identity in sorted({c.identity for c in install.controllers if c.owner in BACKENDS}):
        yield from backends_policy(identity)
        yield from crds_policy(identity)


def children_policy(identity: str, shape: Shape, writers: Sequence[str]) -> Iterator[Object]:
    """Only `writers` may create or change a child that is, or was, labelled with `identity`."""
    label = manager_label(shape.label_domain)
    spec = {
        "matchConstraints": {
            "resourceRules": [_writes_to(shape.kind)],
            "objectSelector": {"matchLabels": {label: identity}},
        },
        "variables": [
            {"name": "writers", "expression": orjson.dumps(writers).decode()},
            {"name": "onlyLetsGo", "expression": _ONLY_LETS_GO},
        ],
        "validations": [
            {
                "expression": "request.userInfo.username in variables.writers"
                " || variables.onlyLetsGo",
                "reason": "Forbidden",
                "message": f"only the controller {identity} may write what carries its name in "
                f"the label {label}",
            }
        ],
    }
    return _bound(identity, shape.kind.resource, spec)


def backends_policy(identity: str) -> Iterator[Object]:
    """Only someone who may update a Service may have `identity` send its traffic elsewhere."""
    spec = {
        "matchConstraints": {"resourceRules": [_writes_to(kind_of(each)) for each in BACKENDS]},
        "matchConditions": [
            {"name": "ours", "expression": f"object.spec.controllerName == '{identity}'"},
            {
                "name": "spec-changes",
                "expression": "oldObject == null || object.spec != oldObject.spec",
            },
        ],
        "validations": [
            {
                "expression": _MAY_UPDATE_SERVICE,
                "reason": "Forbidden",
                "messageExpression": "'only someone who may update the Service '"
                " + object.spec.serviceName + ' may point a backend at it'",
            }
        ],
    }
    return _bound(identity, "backends", spec)


def crds_policy(identity: str) -> Iterator[Object]:
    """An older CRD would make the server drop the newer fields from every stored backend."""
    names = [kind_of(each).resource for each in BACKENDS]
    rule = {**_writes_to(CRD), "operations": ["UPDATE"], "resourceNames": names}
    spec = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [
            {
                "expression": _KEEPS_FIELDS,
                "reason": "Forbidden",
                "message": f"this CRD is older than the one that {identity} uses, and would drop "
                "fields; leave it out, as with Helm's --skip-crds, or delete this policy's binding",
            }
        ],
    }
    return _bound(identity, "crds", spec)


def _writes_to(kind: Kind) -> Object:
    return {
        "apiGroups": [kind.group],
        "apiVersions": [kind.api_version.rpartition("/")[2]],
        "resources": [kind.plural],
        "operations": ["CREATE", "UPDATE"],
    }


def _bound(identity: str, subject: str, spec: Object) -> Iterator[Object]:
    name = f"{subject}.{identity}"
    metadata = {"name": name, "labels": labels_for(identity)}
    for kind, body in (
        ("ValidatingAdmissionPolicy", {"failurePolicy": "Fail", **spec}),
        ("ValidatingAdmissionPolicyBinding", {"policyName": name, "validationActions": ["Deny"]}),
    ):
        yield {"apiVersion": _API_VERSION, "kind": kind, "metadata": metadata, "spec": body}
