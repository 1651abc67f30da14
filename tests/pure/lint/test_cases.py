"""In verdicts.tsv, `server` is what Kubernetes 1.34.3 said, and `expected` is model-labelled.

scalars.tsv is how kubectl 1.34.3 typed some unquoted scalars, many of them unlike PyYAML.
"""

import csv
from pathlib import Path

import pytest

from slicekit.labels import lint_paths
from slicekit.labels.lint.reading.nodes import Scalar

CASES = Path(__file__).with_name("cases")


def rows(name):
    return list(csv.DictReader((CASES / name).read_text().splitlines(), delimiter="\t"))


@pytest.mark.parametrize("case", rows("verdicts.tsv"), ids=lambda case: case["file"])
def test_verdict(case):
    report = lint_paths(CASES / case["file"])
    assert report.objects
    assert bool(report.findings) == (case["expected"] != "pass")
    if case["server"] == "rejected":
        assert report.errors
    assert all("; " in each.message and each.line for each in report.findings)


def test_scalars_have_the_types_that_kubectl_gives_them():
    names = {"string": "a string", "number": "a number", "bool": "a boolean", "null": "null"}
    expected = {row["scalar"]: names[row["kubectl"]] for row in rows("scalars.tsv")}
    assert {text: Scalar(text, False, 0, 0).type_name for text in expected} == expected


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("on", "true"),
        ("010", "8"),
        ("1.10", "1.1"),
        ("100000.0", "100000"),
        ("1e6", "1e+06"),
        ("0.00001", "1e-05"),
        ("3.14159265358979", "3.1415927"),
    ],
)
def test_keys_are_rewritten_as_by_kubectl(written, stored):
    assert Scalar(written, False, 0, 0).as_key() == stored
