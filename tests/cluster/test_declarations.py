"""Random classes before a real API server. What is not refused where it is declared must work."""

import os
import random
import re
from contextlib import suppress
from typing import Annotated

import pytest
from declarations import declare, random_field, random_pattern

from slicekit.controller import Schema, Selector
from slicekit.controller.crd.resources import crd_of, kind_of, parse_spec
from slicekit.controller.testing import Refused

SEED = int(os.environ.get("DECLARATIONS_SEED", "1"))
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def stored(cluster, cls, spec):
    kind = kind_of(cls)
    manifest = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": "trial"}}
    path = f"{kind.path('default')}?dryRun=All&fieldValidation=Strict"
    return cluster.api.request("POST", path, manifest | {"spec": spec})


def test_every_value_and_default_comes_back_as_it_was(cluster):
    rng, fields, declared, refusals = random.Random(SEED), {}, {}, set()
    for name in (f"field{number}" for number in range(400)):
        field = random_field(rng)
        declaration = rng.choice([(field.hint,), (field.hint, field.sample()[0])])
        try:
            declare("Alone", {name: declaration})
        except ValueError as error:
            refusals.add(str(error).split(": ")[1].partition(";")[0])
        else:
            fields[name], declared[name] = field, declaration
    assert refusals == {
        "a Rule cannot see a value of type Any",
        "inside a list there is no oldSelf",
    }
    cls = declare("Medley", declared)
    crd = cluster.api.create(crd_of(cls))
    try:
        for _ in range(10):
            given = [name for name in fields if not declared[name][1:] or rng.random() < 0.5]
            samples = {name: fields[name].sample() for name in given}
            reply = stored(cluster, cls, {name: json for name, (_, json) in samples.items()})
            parsed = parse_spec(cls, reply)
            for name, declaration in declared.items():
                expected = samples[name][0] if name in samples else declaration[1]
                assert getattr(parsed, name) == expected, declaration
    finally:
        cluster.api.delete(crd)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_server_takes_every_pattern_that_we_do_and_we_every_text_that_it_does(cluster):
    rng, fields = random.Random(SEED), {}
    texts = ["", "a", "aa", "b", "é", "A", "a{,2}", "-", "]"]
    while len(fields) < 1000:
        with suppress(ValueError):
            hint = list[Annotated[str, Schema(pattern=random_pattern(rng))]]
            fields[f"field{len(fields)}"] = (hint,)
    cls = declare("Grammar", fields)
    crd = cluster.api.create(crd_of(cls))
    try:
        with pytest.raises(Refused) as refusal:
            stored(cluster, cls, dict.fromkeys(fields, texts))
    finally:
        cluster.api.delete(crd)
    misses = set(re.findall(r"spec\.(\w+)\[(\d+)\]: Invalid", str(refusal.value)))
    taken = {
        name: [text for at, text in enumerate(texts) if (name, str(at)) not in misses]
        for name in fields
    }
    assert sum(map(len, taken.values())) > 500
    parse_spec(cls, {"spec": taken})


@pytest.mark.parametrize(("most", "is_checked"), [(4730, True), (4731, False), (None, False)])
def test_selectors_keep_their_rules_for_as_long_as_the_server_affords_them(
    cluster, most, is_checked
):
    cls = declare("Many", {"selectors": (Annotated[list[Selector], Schema(max_length=most)],)})
    accepted = cluster.api.request("POST", f"{CRDS}?dryRun=All", crd_of(cls))
    assert ("legal label key" in str(accepted)) == is_checked
    with pytest.raises(ValueError, match=r"spec.selectors\[0\]: the selector key 'a b'"):
        parse_spec(cls, {"spec": {"selectors": [{"matchLabels": {"a b": "c"}}]}})
