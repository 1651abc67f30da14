import pytest
from engines import mistakes


@pytest.fixture(autouse=True)
def expected_mistakes():
    """No test may need a resync's repair or meet an internal error, unless it says how many."""
    before, expected = mistakes("shelves"), []
    yield expected.append
    assert mistakes("shelves") - before == sum(expected)
