"""Reading the delays of a rollout from the slices' watch events."""

from perf.race.stages import Stage, delays, published_stages

UNREADY, READY, TERMINATING = (
    {"ready": False},
    {"ready": True},
    {"ready": False, "terminating": True},
)


def event(name, event_type="MODIFIED", **pods):
    endpoints = [{"targetRef": {"name": pod}, "conditions": pods[pod]} for pod in pods]
    return {"type": event_type, "object": {"metadata": {"name": name}, "endpoints": endpoints}}


def times_of(pod, *events):
    timeline = published_stages(enumerate(events))
    return [timeline.get((pod, stage)) for stage in Stage]


def test_each_stage_counts_when_it_is_first_shown():
    states = UNREADY, READY, READY, TERMINATING
    assert times_of("a", *(event("s", a=each) for each in states), event("s")) == [0, 1, 3, 4]


def test_a_skipped_stage_is_reached_with_the_next():
    assert times_of("a", event("s", a=READY), event("s", "DELETED", a=READY)) == [0, 0, 1, 1]


def test_an_endpoint_that_moves_has_not_gone():
    assert times_of("a", event("s", a=READY), event("t", a=READY), event("s")) == [0, 0, None, None]


def test_delays_are_of_the_given_stages_and_never_negative():
    happened = {("a", Stage.ADDRESSED): 1, ("a", Stage.READY): 5, ("b", Stage.READY): 7}
    published = {("a", Stage.ADDRESSED): 3, ("a", Stage.READY): 6, ("b", Stage.READY): 6}
    assert delays(happened, published, Stage.READY) == [1, 0]
