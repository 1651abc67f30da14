import json
import random
from pathlib import Path

import pytest
from linting import brief, found_in, labelled, manifest

from slicekit.labels import lint_paths, lint_text
from slicekit.labels.lint.reading import sources
from slicekit.labels.lint.reading.manifests import documents

BAD = labelled("version: 1.10")
BAD_OBJECT = manifest("v1", "ConfigMap", "other", labels={"version": 1})


def places(report):
    return [(each.rule, each.line, each.column) for each in report.findings]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_how_a_file_is_saved_moves_no_finding(tmp_path, encoding, newline):
    file = tmp_path / "a.yaml"
    file.write_text(f"# café €\n{BAD}--- # two\n{BAD}", encoding, newline=newline)
    assert places(lint_paths(file)) == [("label-type", 7, 14), ("label-type", 14, 14)]


def test_columns_count_characters():
    text = "{apiVersion: v1, kind: Pod, a: 😀é, metadata: {labels: {b: y}}}"
    assert places(lint_text(text)) == [("label-type", 1, text.index("y}") + 1)]


def test_joined_files_keep_their_byte_order_marks():
    assert places(lint_text(f"a: b\n---\n\ufeff{BAD}")) == [("label-type", 8, 14)]


def test_json_can_be_a_stream_and_hold_what_yaml_cannot():
    text = json.dumps(BAD_OBJECT | {"data": {"face": "😀", "k" * 2000: '"]}'}})
    report = lint_text(f"{text}\n{text}")
    assert [(each.line, each.column) for each in report.findings] == [
        (line, text.index("1}") + 1) for line in (1, 2)
    ]


def test_json_documents_can_stand_between_yaml_separators():
    assert found_in(f"{json.dumps(BAD_OBJECT)}\n---\n{BAD}") == ["label-type"] * 2


def test_broken_json_is_called_json():
    (finding,) = lint_text('{"apiVersion": "v1",\n "kind" "Pod"}').findings
    assert (finding.line, "not valid JSON" in finding.message) == (2, True)


def test_lists_are_opened_and_a_typed_list_lends_its_kind():
    typed = {"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"labels": {"a": 1}}}]}
    report = lint_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [BAD_OBJECT, typed]})
    )
    assert [each.object for each in report.findings] == ["ConfigMap other", "Pod"]


def test_an_anchor_can_be_defined_again():
    assert found_in(labelled("a: &x one", "b: &x two", "c: *x")) == []


def test_a_mistake_behind_an_alias_is_reported_where_it_is_a_label():
    text = "note: &who a@example.com\n" + labelled("owner: *who")
    assert places(lint_text(text)) == [("label-value", 7, 5)]


def test_a_key_below_a_merge_overrides_it_quietly():
    assert found_in(labelled("<<: {app: a+b}", "app: web")) == []


@pytest.mark.parametrize(
    "other",
    [
        "",
        "just text",
        "- a: b",
        "replicas: 3\nlabels: {a: 1}",
        "apiVersion: v2\nname: chart",
        "apiVersion: v1\nkind: Config\nusers: []",
        "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nmetadata: {name: a}",
        "Value: !Ref Thing",
    ],
)
def test_other_documents_are_passed_over(other):
    report = lint_text(f"{other}\n---\n{labelled('a: b')}")
    assert (report.objects, report.findings) == (1, ())
    assert found_in(other) == ["no-manifests"]


def test_an_object_that_lacks_half_its_header_is_not_passed_over_in_silence():
    assert found_in(BAD.replace("apiVersion", "apiversion")) == ["unreadable?", "no-manifests"]


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ("a: [b", "flow sequence"),
        ("a:\n\tb: c", "not tabs"),
        ("a:\N{NO-BREAK SPACE}b\nc: d", "no-break space"),
        ("```yaml\na: b", "Markdown"),
        ("a: *nowhere", "*nowhere"),
        ("a: &loop [*loop]", "*loop"),
        ("a: \x00", "control characters"),
        ("<<: 3", "merges a number"),
        ('alert: "{{ $labels.pod }}"\n b: [', "not valid YAML"),
    ],
)
def test_a_broken_document_has_its_cause_named_and_hides_no_other(broken, cause):
    report = lint_text(f"{BAD}---\n{broken}\n---\n{BAD}")
    assert brief(report) == ["label-type", "unreadable", "label-type"]
    assert cause in report.findings[1].message


@pytest.mark.parametrize(
    "template",
    [
        "{{- if .Values.on }}\n" + BAD + "{{- end }}\n",
        labelled('{{- include "chart.labels" . | nindent 4 }}'),
        labelled("app: {{ name }}", "{% if x %}", "b: c", "{% endif %}"),
    ],
)
def test_a_template_gets_one_warning(template):
    text = f"{template}---\n{template}---\n{labelled('a: b')}"
    assert found_in(text) == ["unrendered-template?"]


def test_placeholders_that_would_reach_the_server_get_one_error():
    assert found_in(labelled('a: "{{ .Values.a }}"', "b: ${B}")) == ["unrendered-template"]


@pytest.mark.parametrize(
    ("value", "advice"), [("${STAGE:=dev}", "Flux"), ("$STAGE", "envsubst"), ("a-$(B)", "vars")]
)
def test_a_variable_gets_advice_that_fits_it(value, advice):
    (finding,) = lint_text(labelled(f"a: {value}")).findings
    assert (finding.rule, advice in finding.message) == ("unrendered-template", True)
    assert "helm" not in finding.message


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"postBuild": {"substitute": {"B": "b"}}}, []),
        ({"patches": [{"patch": "spec: {postBuild: {}}"}]}, []),
        ({"prune": True}, ["unrendered-template"]),
    ],
)
def test_a_variable_that_flux_fills_in_is_no_mistake(spec, expected):
    flux = manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", spec=spec)
    assert found_in(f"{labelled('a: ${B}')}---\n{json.dumps(flux)}") == expected


def test_a_label_that_sops_has_encrypted_is_no_mistake():
    text = labelled("a: ENC[AES256_GCM,data:AAAA,type:str]")
    assert (found_in(text), found_in(f"{text}sops: {{version: 3.9.0}}")) == (["label-value"], [])


ROWS = [{"id": "x" * 1000, "kind": "row", "apiVersion": "v1"}] * 1100


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS),
        json.dumps({"kind": "Table", "rows": ROWS}),
        "- id: 1\n" * 150_000,
        f"{json.dumps({'row': ROWS[0]})}\n" * 1100,
    ],
    ids=["array", "object", "yaml", "lines"],
)
def test_no_tree_is_built_for_a_large_file_that_is_no_manifest(text):
    assert list(documents(sources.Source("data", text))) == []


def test_a_large_manifest_is_still_read():
    assert found_in(json.dumps(BAD_OBJECT | {"rows": ROWS})) == ["label-type"]


def test_braces_elsewhere_in_a_manifest_are_data():
    assert found_in(labelled("a: b") + "data:\n  page: |\n    {{ .Values.title }}\n") == []


@pytest.mark.parametrize(
    "text",
    [
        "[" * 200_000,
        "a: " + "[" * 200_000,
        "- " * 200_000,
        "[" * 300 + "]" * 300,
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
        f"---\na: &a {'x' * 10_000}\nb: [{'*a, ' * 600}]\n" * 3,
    ],
    ids=["json", "flow", "block", "closed", "aliases", "aliases in many documents"],
)
def test_input_past_a_limit_is_refused(text):
    (finding,) = lint_text(text).findings
    assert "past the limit" in finding.message


def test_a_file_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BYTES", len(BAD) - 1)
    (tmp_path / "a.yaml").write_text(BAD)
    (finding,) = lint_paths(tmp_path).findings
    assert "larger than the limit" in finding.message


def test_a_folder_gives_each_manifest_file_once(tmp_path):
    for name in (
        "b.yml",
        "a/deep.YAML",
        "a/notes.txt",
        ".git/x.yaml",
        "node_modules/x.yaml",
        "go.mod",
        "vendor/x.yaml",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(BAD)
    (tmp_path / "tsconfig.json").write_text('// settings\n{"a": 1,}')
    (tmp_path / "loop").symlink_to(tmp_path)
    report = lint_paths(tmp_path, tmp_path / "b.yml", tmp_path / "missing.yaml")
    assert [(Path(each.file).name, each.rule) for each in report.findings] == [
        ("b.yml", "label-type"),
        ("deep.YAML", "label-type"),
        ("missing.yaml", "unreadable"),
    ]


def test_what_kustomize_completes_may_be_incomplete(tmp_path):
    patch = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a, labels: {b: null}}\n"
    (tmp_path / "patches").mkdir()
    (tmp_path / "patches/scale.yaml").write_text(patch + "spec: {replicas: 3}")
    assert brief(lint_paths(tmp_path)) == ["null-value?", "selector-shape"]
    (tmp_path / "kustomization.yaml").write_text("patches:\n- path: ./patches/scale.yaml")
    assert brief(lint_paths(tmp_path)) == []


def test_no_damage_to_a_manifest_raises():
    cases = sorted(Path(__file__).with_name("cases").glob("*.yaml"))
    texts = [sources.Source.read(each).text for each in cases]
    scraps = [
        *"[]{}:-&*!|>'\"#\n\t~",
        "<<: ",
        "null",
        "[a]",
        "{a: b}",
        "{{",
        "\n---\n",
        " 1e3",
        "? ",
    ]
    draw = random.Random(1)
    rules = set()
    for _ in range(500):
        text = draw.choice(texts)
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(text))
            text = text[:at] + draw.choice(scraps) + text[at + draw.choice([0, 1, 8]) :]
        rules.update(each.rule for each in lint_text(text).findings)
    assert len(rules) > 12


def test_a_missing_separator_is_one_finding():
    (finding,) = lint_text(labelled("a: b") * 2).findings
    assert "put --- between" in finding.message
