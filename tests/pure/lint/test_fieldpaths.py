import pytest

from slicekit.controller.validation.fieldpaths import locate
from slicekit.labels.lint.reading.yamltree import YamlReader

TEXT = """\
kind: CustomResourceDefinition
metadata:
  labels: {a: b, example.com/c: d+e}
spec:
  containers:
  - {name: one, port: "80"}
  - {name: two, port: 81}
  versions:
  - schema: {properties: {size: {rule: x}}}
"""


@pytest.mark.parametrize(
    ("field", "message", "text"),
    [
        ("spec.containers[1].name", "", "name: two"),
        ("spec.containers[1].image", "Required value", "{name: two"),
        ("spec.containers[7]", "", "containers:"),
        ("metadata.labels", 'Invalid value: "d+e": a valid label', "d+e"),
        ("metadata.labels[example.com/c]", "", "example.com/c"),
        ("metadata.labels.example.com/c", "", "example.com/c"),
        ("spec.validation.properties[size].rule", "", "rule: x"),
        (
            "",
            "cannot unmarshal number into Go struct field Port.spec.containers.port of type string",
            "81",
        ),
        ("", "is forbidden", "kind:"),
    ],
)
def test_the_servers_words_lead_to_the_text(field, message, text):
    (root,) = YamlReader().documents(TEXT)
    assert locate(root, field, message).at == TEXT.index(text)
