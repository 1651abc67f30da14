"""A ReferenceGrant of any form either grants or does not. It never raises."""

import pytest

from slicekit.controller.builtin.backends.grants import names_granted

US = {"group": "slicekit.dev", "kind": "PodBackend", "namespace": "shop"}
PODS = {"group": "", "kind": "Pod"}


@pytest.mark.parametrize(
    "spec",
    [
        None,
        [],
        {},
        {"from": [US]},
        {"to": [PODS]},
        {"from": US, "to": PODS},
        {"from": [None, "shop"], "to": [PODS]},
        {"from": [US], "to": [{}, 1, {"kind": "Pod"}, PODS | {"name": ["a"]}]},
    ],
)
def test_a_malformed_grant_grants_nothing(spec):
    assert list(names_granted({"spec": spec}, "shop")) == list(names_granted({}, "shop")) == []


def test_a_malformed_entry_does_not_spoil_the_others():
    spec = {"from": [None, US], "to": [{}, PODS | {"name": "a"}, PODS]}
    assert list(names_granted({"spec": spec}, "shop")) == ["a", None]
