import json

import pytest

from fumehood.results import Event, assembled, json_chunks
from reporting import evaluation, stored

KINDS = ("kernels", "completion")


@pytest.mark.parametrize("kind", KINDS)
def test_streamed_json_is_the_assembled_result(kind):
    record, entries = stored(kind)
    entries.reverse()
    assert json.loads("".join(json_chunks(record, iter(entries)))) == assembled(record, entries).model_dump(mode="json")


@pytest.mark.parametrize("kind", KINDS)
def test_a_records_tally_gives_its_stored_summary(kind):
    record, entries = stored(kind)
    tally = record.new_tally()
    for entry in entries:
        tally.add(entry)
    summary, kept = tally.summary(record.total, record.summary.seconds, is_done=True), record.summary.model_fields_set
    assert summary.model_dump(include=kept) == record.summary.model_dump(include=kept)


@pytest.mark.parametrize("kind", KINDS)
def test_an_event_carries_an_entry_of_any_kind(kind):
    entry = stored(kind)[1][0]
    assert Event.of(entry, cursor=7, total=9).entry == entry


@pytest.mark.parametrize(
    ("verdicts", "standing"),
    [
        (["correct", "correct"], "passed"),
        (["correct", "wrong"], "failed"),
        (["wrong", "unchecked"], "failed"),
        (["correct", "unchecked"], "no_score"),
        (["wrong", "harness_error"], "no_score"),
    ],
)
def test_the_standing_of_kernels(verdicts, standing):
    assert evaluation("a", dict(enumerate(verdicts))).standing == standing


def test_a_completion_has_a_score_if_any_round_was_scored():
    record, _ = stored("completion")
    unscored = record.model_copy(update={"summary": type(record.summary)(rounds=3, model_errors=3)})
    assert (record.standing, unscored.standing, unscored.faults, unscored.score_text) == ("passed", "no_score", 3, "")
