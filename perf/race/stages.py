"""The four changes in a Pod's life, and when a contender's slices first showed each."""

from collections.abc import Iterable
from enum import Enum, auto

from slicekit.controller import Object


class Stage(Enum):
    ADDRESSED = auto()
    READY = auto()
    TERMINATING = auto()
    GONE = auto()


Timeline = dict[tuple[str, Stage], float]
"""When each Pod first reached each stage."""


def published_stages(events: Iterable[tuple[float, Object]]) -> Timeline:
    """From the slices' watch events. A stage that was skipped is reached with the next."""
    timeline: Timeline = {}
    slices: dict[str, dict[str, Stage]] = {}
    for now, event in events:
        name = event["object"]["metadata"]["name"]
        before = slices.pop(name, {})
        if event["type"] != "DELETED":
            endpoints = event["object"]["endpoints"] or ()
            slices[name] = {each["targetRef"]["name"]: _stage_of(each) for each in endpoints}
        changes = dict(slices.get(name, {}).items() - before.items())
        for pod in before.keys() - slices.get(name, {}).keys():
            if not any(pod in each for each in slices.values()):  # It may only have moved.
                changes[pod] = Stage.GONE
        for pod, reached in changes.items():
            for stage in list(Stage)[: reached.value]:
                timeline.setdefault((pod, stage), now)
    return timeline


def delays(happened: Timeline, published: Timeline, *stages: Stage) -> list[float]:
    """The two come from different watches, so a quick write can seem to precede its cause."""
    return [max(published[key] - time, 0) for key, time in happened.items() if key[1] in stages]


def _stage_of(endpoint: Object) -> Stage:
    conditions = endpoint["conditions"]
    if conditions["ready"]:
        return Stage.READY
    return Stage.TERMINATING if conditions.get("terminating") else Stage.ADDRESSED
