"""What makes the benchmarks fail, and what they only report."""

from xml.etree import ElementTree

import pytest

from perf.compare import Change, changes
from perf.manual import update
from perf.results import Results
from perf.summary import summary
from slicekit.controller.errors import SlicekitError

TITLE = "1 Service of 5,000 Pods"
FIGURES = {
    "cpu_ms": 40,
    "delay_p99_ms": 100,
    "memory_mb": 100,
    "cold_start_s": 1,
    "start_writes": 50,
    "writes": 1,
    "kilobytes": 26,
    "published": "abc",
}


def results(**ours):
    return Results("a machine", [], {TITLE: {"go": [FIGURES], "slicekit": [FIGURES | ours]}})


@pytest.mark.parametrize(
    ("ours", "words"),
    [
        ({"published": "abd"}, "published different endpoints"),
        ({"writes": 1.01}, "1.010 writes per change"),
        ({"start_writes": 101}, "101 writes at the start"),
        ({"kilobytes": 39}, "1.50 times the bytes"),
    ],
)
def test_what_is_repeatable_is_a_fault(ours, words):
    [fault] = results(**ours).faults()
    assert words in fault


def rollout(**ours):
    gos = {"megabytes": 10, "all_writes": 100, "readiness_mean_ms": 300, "published": "abc"}
    usual = gos | {"megabytes": 6, "all_writes": 60}
    runs = {"go": [gos], "slicekit": [usual | ours]}
    return Results("a machine", rollouts={"Rolling update of 1 Service of 300 Pods": runs})


@pytest.mark.parametrize(
    ("ours", "words"),
    [
        ({"published": "abd"}, "published different endpoints"),
        ({"megabytes": 9.8}, "megabytes is 0.98 of go's"),
        ({"all_writes": 98}, "all_writes is 0.98 of go's"),
    ],
)
def test_a_rollout_that_saves_nothing_is_a_fault(ours, words):
    [fault] = rollout(readiness_mean_ms=900, **ours).faults()
    assert words in fault


def test_results_that_were_taken_in_parts_are_joined():
    text = summary(Results.joined([results(cpu_ms=2), rollout(), results(cpu_ms=4)]))
    assert "300 Pods\n\nOne run, on a machine." in text
    assert "5,000 Pods\n\nThe median of 2 runs" in text
    assert "| CPU per change, ms | 40 | 3 (2 to 4) |" in text
    assert text.index("Rolling update") < text.index(TITLE)


def test_watches_are_judged_by_the_ratio_within_each_run():
    usual = {"alone_mb": 50, "alone_cpu": 0.1, "beside_cpu": 0.1, "one_mb": 100}
    runs = [usual | {"beside_mb": 51, "both_mb": both} for both in (110, 120, 130)]
    text = summary(Results.joined([Results("a machine", watches=[run]) for run in runs]))
    assert "| 51 | 50 | 1.02 | at most 1.05: met |" in text
    assert "| 120 (110 to 130) | 100 | 1.2 (1.1 to 1.3) | at most 1.15: **missed** |" in text


def test_results_of_two_machines_are_not_joined():
    with pytest.raises(SlicekitError, match="a machine, and another"):
        Results.joined([results(), Results("another")])


def test_a_time_is_only_reported():
    slow = results(cpu_ms=20, delay_p99_ms=10)
    assert list(slow.faults()) == []
    assert "| CPU per change, ms | 40 | 20 | 0.5 | at most 1/16: **missed** |" in summary(slow)
    assert "| Delay, p99, ms | 100 | 10 | 0.1 | at most 1/8: met |" in summary(slow)


@pytest.mark.parametrize(
    ("after", "is_slowdown"),
    [([14, 15, 14], True), ([12, 12.2, 12], False), ([10, 30, 30], False), ([13, 14, 14], False)],
    ids=["always", "slightly", "noisy rounds", "within the base's own spread"],
)
def test_a_slowdown_must_be_clear(after, is_slowdown):
    assert Change("time", [10, 13.5, 10], after).is_slowdown is is_slowdown


def test_only_figures_that_both_commits_have_are_compared():
    before, after = Results("", [{"old": 1, "both": 2}]), Results("", [{"new": 1, "both": 3}])
    assert changes((before,), (after,)) == [Change("both", [2], [3])]


def test_the_time_of_a_take_over_is_judged_by_itself():
    runs = {name: [{"stale_most_s": s}] for name, s in (("go", 18), ("slicekit", 6))}
    text = summary(Results("a machine", take_overs={"A leader's crash": runs}))
    assert "| 18 | 6 | 0.33 | at most 5 s: **missed** |" in text


def test_publishing_replaces_the_tables_that_it_has_and_draws_bars_to_scale(tmp_path):
    page = tmp_path / "page.md"
    kept, stale = "### Growth\n\nkept\n", f"### {TITLE}\n\nstale\n"
    page.write_text(f"above\n<!-- results -->\n{stale}\n{kept}<!-- end of results -->\nbelow\n")
    update(results(cpu_ms=4), page)
    tables = f"{summary(results(cpu_ms=4))}\n{kept}"
    assert page.read_text() == f"above\n<!-- results -->\n{tables}<!-- end of results -->\nbelow\n"
    _, go, ours, *_ = ElementTree.parse(tmp_path / "page.svg").findall(".//{*}rect")
    assert float(go.get("width")) == 10 * float(ours.get("width"))
