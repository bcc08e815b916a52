"""What `score` does with results that are withheld or unchecked. The results of the attempts are given."""

import pytest

from fumehood.api.batch import Batch, NoScore
from reporting import evaluation

WITHHELD = {"verdict": "correct", "withheld": "speedup", "detail": "The cores were busy."}


class Attempts:
    def __init__(self, **cases_by_source):
        self.left, self.results = cases_by_source, {}

    def giving_up_at(self, moment):
        return self

    def submitter(self, cases):
        def submit(source, options, key):
            result = evaluation(source, self.left[source].pop(0))
            return self.results.setdefault(result.id, result)

        return submit

    def wait(self, id):
        return self.results[id]

    def score(self):
        return Batch(self, list(self.left), "cases", {}).run()


def test_a_withheld_source_is_evaluated_again_and_keeps_its_place():
    results = Attempts(a=[{1: WITHHELD}, {1: WITHHELD}, {1: 0.5}], b=[{1: 0.25}]).score()
    assert [result.summary.geomean_speedup for result in results] == pytest.approx([2, 4])


def test_at_last_it_has_no_score():
    with pytest.raises(NoScore, match="The cores were busy") as raised:
        Attempts(a=[{1: 0.5, 2: WITHHELD}] * 3, b=[{1: 0.25}]).score()
    assert (raised.value.retry, [result is None for result in raised.value.results]) == (True, [True, False])


def test_a_failure_gets_no_second_attempt_and_no_excuse():
    (result,) = Attempts(a=[{1: "wrong", 2: WITHHELD, 3: 0.5}, {1: 0.5, 2: 0.5, 3: 0.5}]).score()
    assert (result.summary.correct, result.summary.geomean_speedup) == (2, None)


HIDDEN_SHARE = {"verdict": "unchecked", "reason": "own_share", "detail": "It cannot be told."}


@pytest.mark.parametrize("other", [0.5, WITHHELD, {"verdict": "unchecked", "reason": "cuda_code"}])
def test_a_share_that_cannot_be_measured_is_a_failure(other):
    (result,) = Attempts(a=[{1: HIDDEN_SHARE, 2: other}]).score()
    assert result.cases[0].verdict == "unchecked"
    assert result.summary.correct_rate <= 0.5


def test_a_share_that_takes_a_gpu_is_no_score():
    with pytest.raises(NoScore, match="cannot be told") as raised:
        Attempts(a=[{1: HIDDEN_SHARE | {"emulation": {"target": "sm_90", "interpreted": []}}}]).score()
    assert (raised.value.retry, list(raised.value.unchecked)) == (False, [0])
