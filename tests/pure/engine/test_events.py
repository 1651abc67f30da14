"""One cause behind many owners gives a few log lines, and its end gives one."""

import logging

import pytest
from engines import IDENTITY, Shelf

from slicekit.controller import SERVICE, ConfigMaps, Controller, Polled
from slicekit.controller.engine.events import Events
from slicekit.controller.problems import Problem

KEYS = [f"team-{'abc'[n % 3]}/web-{n}" for n in range(300)]
DOWN = Problem("SourceFailed", "the registry is down")


class Outbox:
    def __init__(self):
        self.waiting = []

    def submit(self, requester, namespace, urgency):
        self.waiting.append(requester)

    def take(self):
        waiting, self.waiting = self.waiting, []
        return [each.next_request(0).body for each in waiting]


def find_owner(key):
    namespace, name = key.split("/")
    return {"metadata": {"namespace": namespace, "name": name, "uid": key}}


@pytest.fixture
def outbox(caplog):
    caplog.set_level(logging.INFO, "slicekit")
    return Outbox()


def events_of(owner, outbox):
    source = Polled(lambda _: [])
    controller = Controller(IDENTITY, owner=owner, children=ConfigMaps(), source=source)
    return Events(controller, outbox, find_owner)


@pytest.mark.parametrize(
    "message",
    [
        "the registry is down",
        'cannot create {namespace}/{name}-{hash}: endpointslices "{name}-{hash}" is forbidden',
        "cannot connect to 10.0.0.{number}:8500 (request {number:x}f00d)",
        "GET https://registry.example.com/v1/{namespace}/{name}?index={number} gave 503",
    ],
)
def test_one_cause_gives_a_few_lines_and_its_end_one(outbox, caplog, message):
    events, problems = events_of(Shelf, outbox), {}
    for number, key in enumerate(KEYS):
        namespace, name = key.split("/")
        words = {"namespace": namespace, "name": name, "number": number}
        problems[key] = [Problem("Down", message.format(**words, hash="bcdfg"[number % 5] * 5))]
        events.update_problems(key, [], problems[key])
    assert len(caplog.records) == 5
    assert "(100 " in caplog.records[-1].message
    assert len(outbox.take()) == 20

    caplog.clear()
    for key in KEYS:
        events.update_problems(key, problems[key], problems[key])
    for key in KEYS:
        events.update_problems(key, problems[key], [])
    assert [record.levelname for record in caplog.records] == ["INFO"]


def test_a_problem_that_comes_back_is_logged_again(outbox, caplog):
    """Otherwise the last line would say that all is well."""
    events = events_of(Shelf, outbox)
    events.update_problems(KEYS[0], [], [DOWN])
    events.update_problems(KEYS[0], [DOWN], [])
    events.update_problems(KEYS[0], [], [DOWN])
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO", "WARNING"]
    assert len(outbox.take()) == 1


def test_a_problem_that_keeps_coming_and_going_gives_a_few_lines(outbox, caplog):
    events = events_of(Shelf, outbox)
    for _ in range(100):
        events.update_problems(KEYS[0], [], [DOWN])
        events.update_problems(KEYS[0], [DOWN], [])
    assert len(caplog.records) <= 7
    assert caplog.records[-1].levelname == "WARNING"


def test_a_message_that_changes_at_every_retry_gives_a_few_lines_and_events(outbox, caplog):
    events, before = events_of(Shelf, outbox), []
    for attempt in range(100):
        now = [Problem("SourceFailed", f"request {attempt} failed")]
        events.update_problems(KEYS[0], before, now)
        before = now
    assert len(caplog.records) <= 10
    assert len(outbox.take()) <= 10


def test_an_owner_with_several_problems_of_one_cause_reports_each(outbox):
    problems = [Problem("ItemSkipped", f"10.0.0.{n} is refused") for n in range(5)]
    events_of(Shelf, outbox).update_problems(KEYS[0], [], problems)
    assert [event["message"] for event in outbox.take()] == [each.message for each in problems]


def test_a_line_names_its_controller_namespace_owner_and_reason(outbox, caplog):
    events_of(SERVICE, outbox).update_problems("team/web", [], [DOWN])
    (line,) = caplog.records
    fields = line.controller, line.namespace, line.owner, line.reason
    assert fields == ("services", "team", "web", "SourceFailed")


def test_a_flood_of_events_in_one_namespace_leaves_room_for_another(outbox):
    events = events_of(SERVICE, outbox)
    for key in [*(f"noisy/web-{n}" for n in range(500)), "quiet/web"]:
        events.update_problems(key, [], [DOWN])
    namespaces = [event["metadata"]["namespace"] for event in outbox.take()]
    assert namespaces == ["noisy"] * 100 + ["quiet"]
