"""How far a timeout grows. tests/e2e/test_host_faults.py measures what the host takes."""

import time

import pytest

from fumehood.errors import HarnessError
from fumehood.sandbox.contract import Limits
from fumehood.sandbox.timeouts import Timeout
from fumehood.sandbox.usage import Usage


@pytest.fixture
def timeout():
    """Of 100 s, which have just passed."""
    return Timeout(time.monotonic(), Usage(-1, [], Limits(timeout=100), None))


def test_it_grows_by_what_the_host_took(timeout):
    assert timeout.extend(70)
    assert timeout.extended == timeout.deadline + 70


def test_a_trifle_does_not_count(timeout):
    assert not timeout.extend(1)


def test_a_host_that_takes_nearly_all_the_time_is_at_fault(timeout):
    with pytest.raises(HarnessError, match="too busy to give a sandbox its 100 s"):
        timeout.extend(901)
