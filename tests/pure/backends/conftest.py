from functools import partial

import pytest
from engines import mistakes
from simulation.site import Site
from simulation.world import World


def all_mistakes():
    return mistakes("pod-backends") + mistakes("external-backends")


@pytest.fixture
def new_site(monkeypatch, caplog):
    before = all_mistakes()
    yield partial(Site, monkeypatch)
    for world in World.open.copy():
        world.close()
    assert all_mistakes() == before
    logged = [each.getMessage() for each in caplog.get_records("call")]
    assert [line for line in logged if "SourceFailed" in line or "TriggerFailed" in line] == []


@pytest.fixture
def site(new_site):
    return new_site()
