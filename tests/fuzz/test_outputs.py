"""What comes out of sandboxes and of the state folder: numbers, profiles, messages and stored results."""

import ast
import csv
import io
import json
import shutil
import socket

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fumehood.devices import ncu
from fumehood.engine import store
from fumehood.engine.root import Root
from fumehood.files.tree import Blobs
from fumehood.kernels.judge.expected import check_outputs, why_unusable
from fumehood.kernels.run.channel import parse_reply
from fumehood.kernels.run.program_files import ExpectedFile, fixed_answers
from fumehood.kernels.spec.cases import Case
from fumehood.results import json_chunks
from fumehood.results.kernels import Failure
from fumehood_agent.channel import Channel, receive_packet
from fumehood_agent.driver.protocol import Complaint
from fumehood_agent.trusted.compare import OutputComparison
from fumehood_agent.trusted.tolerance import Rules, Tolerance
from harness import REPOSITORY
from mangling import answer_or_refusal, damaged, edited, joined, scratch


def is_correct(got, expected, answer="answer", **rules):
    class Workspace:
        def open(self, _):
            return io.BytesIO(got)

    case = Case(id="a", kernel="k", expect={"out": answer}, **rules)
    with scratch() as folder:
        written, wanted = (Blobs(folder).put(io.BytesIO(data), len(data)) for data in (got, expected))
        try:
            check_outputs(fixed_answers(case, {answer: wanted}, Blobs(folder)), Workspace(), {"out": written})
        except Failure as failure:
            outcome = failure.outcome
        else:
            return True
    assert (outcome.verdict, outcome.detail.startswith("out")) == ("wrong", True)
    return False


lines = joined(b"a", b"a", b"\n", b"\r\n", b" ", b"\xc3\xa9", most=4)


@pytest.mark.examples(60)
@given(lines, lines, st.sampled_from([b"", b"\xef\xbb\xbf"]))
def test_text_differs_by_more_than_its_line_endings(got, expected, mark):
    plain = [data.decode().replace("\r", "").rstrip("\n") for data in (got, expected)]
    assert is_correct(mark + got, expected) == (plain[0] == plain[1])
    assert is_correct(mark + got, expected, compare="bytes") == (mark + got == expected)


BIG = 2**53
MEANINGS = {"1": 1, "1.0": 1, "+1e0": 1, "10": 10, "1_0": "1_0", "-0": 0, "0": 0, "inf": np.inf, "x": "x", "1x": "1x"}
MEANINGS |= {str(BIG): BIG, str(BIG + 1): BIG + 1}
words = st.sampled_from(list(MEANINGS))


@pytest.mark.examples(80)
@given(st.lists(st.tuples(words, words) | words.map(lambda w: (w, w)), max_size=3), st.sampled_from([" ", ",\n", "]["]), st.booleans())  # fmt: skip
def test_numbers_in_text_compare_by_value_and_words_by_spelling(pairs, between, has_more):
    got, expected = ([pair[side] for pair in pairs] + ["1"] for side in (0, 1))
    written = ("\ufeff " + between.join(got + ["1"] * has_more)).encode()
    is_same = not has_more and all(MEANINGS[one] == MEANINGS[other] for one, other in pairs)
    assert is_correct(written, " ".join(expected).encode(), rtol=0, atol=0) == is_same


def as_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


ANSWER = np.arange(6, dtype="f4").reshape(2, 3)
TYPES = ["?", "i1", "u8", ">i4", "f2", ">f4", "f8", "g", "c8", "U1", "M8[s]"]
other_types = st.sampled_from(TYPES).map(lambda dtype: as_npy(np.asfortranarray(ANSWER.astype("i8").astype(dtype))))


@pytest.mark.examples(80)
@pytest.mark.filterwarnings("ignore")
@given(damaged(as_npy(ANSWER)) | other_types)
def test_a_npy_file_is_read_as_numpy_reads_it(data):
    if is_correct(data, as_npy(ANSWER), "a.npy", rtol=0, atol=0):
        assert np.array_equal(np.load(io.BytesIO(data)), ANSWER)
    answer = ExpectedFile.generated("a.npy", data, Case(id="a", kernel="k", expect={"out": "a.npy"}, rtol=0))
    if why_unusable(answer, is_generated=False) is None:
        loaded = np.load(io.BytesIO(data))
        assert is_correct(as_npy(loaded.copy("C")), data, "a.npy", rtol=0, atol=0)


pairs = st.integers(1, 8).flatmap(
    lambda n: st.tuples(*[arrays(np.float64, n, elements=st.floats(-4, 4) | st.sampled_from([np.nan, np.inf]))] * 2)
)


@pytest.mark.examples(40)
@given(pairs, st.sampled_from([0.0, 0.5]), st.sampled_from([0.0, 2.0]), st.booleans())
def test_numbers_compare_as_numpy_compares_them(pair, rtol, atol, equal_nan):
    for got in pair:
        try:
            OutputComparison(Tolerance(Rules(rtol, atol, equal_nan), 0)).check(got, pair[1], str)
            passed = True
        except Complaint:
            passed = False
        assert passed == np.allclose(got, pair[1], rtol, atol, equal_nan)


@pytest.mark.examples(40)
@given(st.integers(-(2**63), 2**63 - 2))
def test_neighbouring_integers_differ(value):
    with pytest.raises(Complaint):
        OutputComparison(Tolerance(Rules(), 0)).check(np.int64([value]), np.int64([value + 1]), str)


def as_report(launches):
    rows = [["ID", "Kernel Name", "gpu__time_duration.sum"], ["", "", "ns"]]
    rows += [[id, name, "n/a" if time is None else f"{time:,}"] for id, (name, time) in enumerate(launches)]
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(rows)
    return "==PROF== Connected\n" + text.getvalue()


@pytest.mark.examples(40)
@given(st.lists(st.tuples(joined("k", "<1, 2>", '"', "\n", '"ID"'), st.none() | st.integers(0, 10**12))), st.data())
def test_a_report_of_ncu_gives_its_launches_or_is_called_something_else(launches, data):
    expected = [{"name": name, "seconds": time / 1e9} for name, time in launches if time is not None]
    assert list(ncu.launches(as_report(launches))) == expected
    try:
        found = list(ncu.launches(data.draw(damaged(as_report(launches).encode())).decode()))
    except ValueError:
        return
    assert all(np.isfinite(one["seconds"]) and isinstance(one["name"], str) for one in found)


REPLY = {"complaint": ["wrong_shape", "It is too long."]}


@pytest.mark.examples(80)
@given(edited(REPLY).map(lambda reply: json.dumps(reply).encode()) | damaged(json.dumps(REPLY).encode()))
def test_whatever_a_kernels_driver_says_is_a_verdict_against_it(reply):
    with pytest.raises(Failure) as caught:
        parse_reply(reply, expects_value=False)
    assert json.loads(caught.value.outcome.model_dump_json())["verdict"] in ("wrong", "rejected")


@pytest.mark.examples(20)
@given(st.lists(st.tuples(st.binary(), st.floats(0, 2e9))))
def test_the_agents_report_carries_any_path(paths):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours:
        Channel(theirs.detach()).report("paths", paths)
        assert ast.literal_eval(receive_packet(ours)[0].decode()) == ("paths", paths)


(STORED,) = (REPOSITORY / "tests/stored/format-1/kernels/state/evals").iterdir()
RECORD, ENTRIES = ((STORED / name).read_bytes() for name in ("record.json", "results.jsonl"))
records = damaged(RECORD) | edited([json.loads(RECORD)]).map(lambda rows: "".join(map(json.dumps, rows)).encode())
entries = damaged(ENTRIES) | edited([json.loads(line) for line in ENTRIES.splitlines()]).map(
    lambda rows: "".join(json.dumps(row) + "\n" for row in rows).encode()
)


@pytest.mark.examples(60)
@given(st.tuples(st.just("record.json"), records) | st.tuples(st.just("results.jsonl"), entries))
def test_a_stored_result_is_shown_whole_or_called_damaged(change):
    with scratch() as folder:
        root = Root(shutil.copytree(STORED, folder / "evals" / STORED.name))
        (root.path / change[0]).write_bytes(change[1])
        if shown := answer_or_refusal(lambda: json.loads("".join(json_chunks(*store.stream(root))))):
            assert len(shown["cases"]) == ENTRIES.count(b"\n")
