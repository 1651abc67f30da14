import pytest
from engines import mistakes
from simulation.world import World


@pytest.fixture(autouse=True)
def expected_mistakes():
    """No test may need a resync's repair or meet an internal error, unless it says how many."""
    before, expected = mistakes("shelves"), []
    yield expected.append
    for world in World.open.copy():
        world.close()
    assert mistakes("shelves") - before == sum(expected)
