"""Thresholds, draining and the priorities of SRV records, with made-up probes and times."""

from slicekit.controller.builtin.backends.probes.health import HEALTHY, Health, State
from slicekit.controller.builtin.backends.probes.spec import Probe
from slicekit.controller.builtin.backends.roster import (
    MAX_DRAINING,
    Details,
    Roster,
    Target,
    rank_srv_targets,
)

A, B, C = (Target(f"192.0.2.{number}") for number in (1, 2, 3))
PROBE = Probe(failure_threshold=3, success_threshold=2)


def history(health, results):
    """Probes A once for each + or -. Returns in the same way whether it was then healthy."""
    health.want([A])
    said = ""
    for each in results:
        health.record({A: None if each == "+" else "down"}, PROBE)
        said += "+" if health.state(A) in HEALTHY else "-"
    return said


def test_the_first_probe_decides_and_then_only_a_streak_does():
    assert history(Health({}), "+--+---+-++") == "++++++----+"
    assert history(Health({}), "-++") == "--+"


def test_after_a_restart_the_thresholds_apply_to_what_was_published():
    assert history(Health({A: True}), "---") == "++-"
    assert history(Health({A: False}), "++") == "-+"


def test_one_failure_is_reported_only_of_an_address_that_has_not_passed_since_the_restart():
    health = Health({A: True})
    assert (health.state(A), health.unprobed) == (State.PRESUMED, [A])
    history(health, "-")
    assert (health.state(A), health.failure(A), health.unprobed) == (State.PRESUMED, "down", [])
    history(health, "+-")
    assert (health.state(A), health.failure(A)) == (State.UP, None)


def test_an_address_that_was_removed_during_a_round_is_passed_over():
    assert Health({}).record({A: "down"}, PROBE) == []


def update(roster, wanted, now, serving=()):
    ends = roster.update(wanted, 10, now, lambda _: True)
    roster.record_published(dict.fromkeys(wanted, Details(zone="north")), serving)
    return ends


def test_a_drain_runs_from_the_removal_and_keeps_what_was_published():
    roster = Roster({}, {})
    update(roster, [A, B], 0, serving=[A])
    assert update(roster, [], 100) == update(roster, [], 109) == [110, 110]
    assert [(k, v.details.zone, v.is_serving) for k, v in roster.draining.items()] == [
        (A, "north", True),
        (B, "north", False),
    ]
    assert update(roster, [B], 109) == [110]
    assert update(roster, [B], 110) == []
    assert not roster.draining


def test_the_oldest_drains_make_way():
    roster = Roster({}, {})
    targets = [Target(f"2001:db8::{number:x}") for number in range(2 * MAX_DRAINING)]
    for start in range(0, len(targets), 100):
        update(roster, targets[start : start + 100], 0)
    assert list(roster.draining) == targets[MAX_DRAINING - 100 : -100]


def ranked(states, serving):
    wanted = {each: Details(srv_name="db", srv_priority=n) for n, each in enumerate([A, B, C])}
    states = dict(zip(wanted, states, strict=True))
    changed, is_handing_over = rank_srv_targets(wanted, states, serving)
    return list((states | changed).values()), is_handing_over


def test_the_lowest_healthy_srv_priority_serves_and_the_old_stops_only_once_it_does():
    up, failing, reserve, down = State.UP, State.FAILING, State.RESERVE, State.DOWN
    assert ranked([up, up, failing], []) == ([up, reserve, down], False)
    assert ranked([failing, up, up], [A]) == ([State.PRESUMED, up, reserve], True)
    assert ranked([failing, up, up], [A, B]) == ([down, up, reserve], False)
    assert ranked([up, up, up], [B]) == ([up, State.PRESUMED, reserve], True)
    assert ranked([failing, failing, failing], [B]) == ([failing, down, down], False)
