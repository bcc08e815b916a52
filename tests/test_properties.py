"""Seeded property tests of the parts that parse or decide."""

import os
import platform
import re
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fumehood.kernels.commands import expand
from fumehood.kernels.forbidden import Forbidden, resolve
from fumehood.kernels.mentions import Mentions
from fumehood.kernels.sampling import measure, reason_to_stop
from fumehood.text import printable
from fumehood_agent import syscalls
from fumehood_agent.driver.compare import Comparison, Rules
from fumehood_agent.driver.protocol import Complaint
from fumehood_agent.resolve import Resolver

awkward = st.text(st.sampled_from("ab '\"`$(){};&|*\\\n#~=é-"), max_size=12)


@given(awkward, st.sampled_from(["{v}", "'{v}'", '"{v}"', '"$(printf %s {v}.)"', "${unset}{v}''"]))
def test_a_parameter_arrives_as_one_word(value, spelling):
    command = expand(f"printf '<%s>' {spelling} {{other}} ${{v}}", {"v": value})
    printed = subprocess.run(["sh", "-c", command], capture_output=True, text=True, env={}).stdout
    assert printed == f"<{value}{'.' * ('printf' in spelling)}><{{other}}>"


@given(st.text(st.characters(min_codepoint=0, exclude_categories=())))
def test_printable_text_is_safe_and_stays_so(text):
    safe = printable(text)
    assert not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f\u202e\ud800-\udfff]", safe)
    assert printable(safe) == safe


FORBIDDEN = Forbidden("e", {"a1", "me"}.__contains__, ["/state"], ["/sets/x"], ["/data/eval"], ["/usr"])
names = st.sampled_from(["data", "eval", "cases", "a1", "a10", "me", "private", "usr", "sets", "x", "..", ".", "", "é"])
paths = st.builds(
    lambda start, parts: start + "/".join(parts), st.sampled_from(["/", "../", ""]), st.lists(names, max_size=7)
)


@settings(max_examples=2000)
@given(
    paths,
    st.sampled_from([b"", b" ", b"\0", b'"', b"\xff", b"x=", "\u2018".encode()]),
    st.sampled_from([b"", b"\0", b"\n", b"':"]),
)
def test_the_search_finds_what_classifying_the_whole_token_would(path, before, after):
    tokens = Mentions(FORBIDDEN.tops).find(before + path.encode() + after)
    found = {FORBIDDEN.classify(resolve(token, "me"), "me") for token in tokens} - {None}
    assert found == {FORBIDDEN.classify(resolve(path, "me"), "me")} - {None}


@pytest.fixture(scope="module")
def maze(tmp_path_factory):
    top = tmp_path_factory.mktemp("maze").resolve()
    (top / "a/b").mkdir(parents=True)
    for link, target in {"down": "a/b", "a/up": "..", "a/b/far": top / "a", "chain": "down/far", "gone": "x/y"}.items():
        (top / link).symlink_to(target)
    return top


@settings(max_examples=500)
@given(st.lists(st.sampled_from(["a", "b", "down", "up", "far", "chain", "gone", "x", "..", ".", ""]), max_size=8))
def test_the_witness_resolves_a_path_as_the_system_does(maze, parts):
    path = os.fsencode("/".join([str(maze), *parts]))
    assert Resolver(()).places(path, os.getpid())[-1] == os.path.realpath(path)


pairs = st.integers(1, 8).flatmap(
    lambda n: st.tuples(*[arrays(np.float64, n, elements=st.floats(-4, 4) | st.sampled_from([np.nan, np.inf]))] * 2)
)


@given(pairs, st.sampled_from([0.0, 0.5]), st.sampled_from([0.0, 2.0]), st.booleans())
def test_numbers_compare_as_numpy_compares_them(pair, rtol, atol, equal_nan):
    for got in pair:
        try:
            Comparison(Rules(rtol, atol, equal_nan), 0).check(got, pair[1], str)
            passed = True
        except Complaint:
            passed = False
        assert passed == np.allclose(got, pair[1], rtol, atol, equal_nan)


@given(st.integers(-(2**63), 2**63 - 2))
def test_neighbouring_integers_differ(value):
    with pytest.raises(Complaint):
        Comparison(Rules(), 0).check(np.int64([value]), np.int64([value + 1]), str)


@pytest.mark.parametrize("count", [3, 6, 12, 40])
def test_the_interval_covers_the_true_median_as_often_as_it_says(count):
    rng = np.random.default_rng(count)
    measured = [measure(rng.lognormal(size=count).tolist()) for _ in range(4000)]
    covered = np.mean([m.interval[0] <= 1 <= m.interval[1] for m in measured])
    assert covered == pytest.approx(measured[0].confidence, abs=0.02)
    assert (measured[0].confidence >= 0.95) == (count >= 6)


def test_a_slow_start_cannot_shrink_the_sample_below_three():
    assert reason_to_stop([[1.0, 1.0]], None, elapsed=1e9) is None
    assert reason_to_stop([[1.0] * 5], None, elapsed=0) is None
    assert reason_to_stop([[1.0] * 6], None, elapsed=0) == "precision"
    assert reason_to_stop([[1.0] * 6, [1.0, 2.0] * 3], None, elapsed=0) is None


@pytest.mark.parametrize(
    ("column", "header"), [(0, "asm/unistd.h"), (1, "asm-generic/unistd.h")][platform.machine() != "x86_64" :]
)
def test_system_call_numbers_agree_with_the_kernels_headers(column, header):
    table = {name: numbers for name, (numbers, _) in syscalls.WITNESSED.items()}
    table |= syscalls.REFUSED | syscalls.IGNORED | syscalls.SPECIAL
    wants = "".join(f"#define __ARCH_WANT_{name}\n" for name in ("RENAMEAT", "NEW_STAT", "MEMFD_SECRET"))
    source = f"{wants}#include <{header}>\n" + "".join(f"@ __NR_{name}\n" for name in table)
    text = subprocess.run(["cc", "-E", "-"], input=source, capture_output=True, text=True, check=True).stdout
    values = re.findall(r"@(?:\s|# .*)*(\w+)", text)
    for (name, numbers), value in zip(table.items(), values, strict=True):
        newer_than_the_headers = numbers[column] > 450 and not value.isdigit()
        assert newer_than_the_headers or numbers[column] == (int(value) if value.isdigit() else syscalls.ABSENT), name
