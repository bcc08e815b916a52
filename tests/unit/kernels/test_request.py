"""Accepting a snapshot and a case set: mistakes, links and archives. The harness only lends its folders."""

import gzip
import io
import json
import os
import shutil
import tarfile
import zipfile

import pytest

from fumehood.engine.root import State
from fumehood.errors import InputError
from fumehood.kernels.request import Request, accept
from fumehood.kernels.spec.plan import Plan
from fumehood.options.kernels import Options
from fumehood.sandbox.template import Templates
from harness import DOUBLE, write

pytestmark = pytest.mark.empty_cache

SNAPSHOT = 'template = "c"\n[kernels.k]\nrun = "sh k.sh"\nsources = ["k.sh"]\n'
CASE = '[[case]]\nid = "a"\nkernel = "k"\n'
PRIVATE = {
    "p.py": DOUBLE,
    "bad.py": "def inputs(:",
    "half.py": "def inputs(): pass",
    "x": "",
    "d/x": "",
    "nan.txt": "nan",
    "typeset.txt": "1 \u22126",
    "wide.txt": "1".encode("utf-16"),
}


def accepted(harness, snapshot=None, cases=None, **keys):
    snapshot = snapshot or write(harness.folder / "snapshot", {"snapshot.toml": SNAPSHOT, "k.sh": ""})
    cases = cases or write(harness.cases, {"cases.toml": CASE})
    state = State(harness.state)
    state.create()
    record = accept(Request(snapshot, cases, Options(**keys)), root := state.new_root(), state, Templates())
    return record, Plan.model_validate_json(root.plan.read_bytes())


def refusal(harness, *arguments, **keys):
    with pytest.raises(InputError) as caught:
        accepted(harness, *arguments, **keys)
    assert not list(harness.state.glob("evals/*"))
    assert all(caught.value.args), "the place, the cause and the remedy"
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "cases.toml: case: this key is missing"),
        ("[[case]\n", "cases.toml: it cannot be parsed"),
        (CASE + "timeout =\xa01", r"Mend this line: 'timeout =\xa01'"),
        ('[case]\nid = "a"', "cases.toml: case: {'id': 'a'} is not accepted"),
        ('[[case]]\nid = "a"\nKernel = "k"', "case[0].Kernel: unknown key. Did you mean 'kernel'?"),
        (CASE + CASE, "case[1].id: two cases have the id 'a'"),
        (CASE.replace('"a"', '"../a"'), "case[0].id: '../a' cannot be an id"),
        (CASE.replace('"a"', '".."'), "cannot be an id"),
        (CASE + "timeout = -1", "case[0].timeout: -1 is not accepted"),
        (CASE + "timeout = nan", "case[0].timeout"),
        (CASE + "repeats = true", "case[0].repeats"),
        (CASE + 'memory = "plenty"', "case[0].memory: 'plenty' is not a size"),
        (CASE + "memory = 512", "case[0].memory"),
        (CASE + "cores = 100000", "asks for 100000 cores"),
        (CASE + 'inputs = ["../secret"]', "case[0].inputs[0]: '../secret' is not a path inside the folder"),
        (CASE + 'inputs = ["/etc/passwd"]', "is not a path inside the folder"),
        (CASE + 'inputs = ["D/X"]', "case[0].inputs: there is no file 'D/X'. Did you mean 'd/x'?"),
        (CASE + 'inputs = ["x", "d/x"]', "would be named 'x'"),
        (CASE + 'expect = { "../out" = "x" }', "is not a path inside the folder"),
        (CASE + 'expect = { out = "d" }', "case[0].expect: there is no file 'd'"),
        (CASE + 'expect = { out = "x" }\nrtol = 0.1', "x holds no numbers"),
        (CASE + 'expect = { out = "nan.txt" }\nrtol = 0.1', "equal_nan"),
        (CASE + 'expect = { out = "typeset.txt" }\nrtol = 0.1', "plain minus"),
        (CASE + 'expect = { out = "wide.txt" }', "UTF-16"),
        (CASE + 'expect = { out = "x" }\nproblem = "p.py"', "both `problem` and `expect`"),
        (CASE + 'problem = "p.py"\ndtype = "int8"\nmin_own_share = 0.5', "Keep one kind"),
        ('kernels.k.entry = "k.so:f"\n' + CASE + 'problem = "p.py"\ncompare = "text"', "only for a program"),
        ('kernels.k.run = "true"\n' + CASE + 'problem = "p.py"\nmin_own_share = 0.5', "only for a function"),
        (CASE + "rtol = 0.1", "nothing to compare with"),
        (CASE + 'problem = "bad.py"', "bad.py is not valid Python"),
        (CASE + 'problem = "half.py"', "half.py defines no reference"),
        (CASE + 'baseline = "d"', "snapshot.toml: no such file"),
        (CASE + "matrix.n = []", "case[0].matrix.n: it is empty"),
        (CASE + "matrix.n = [1]\nparams.n = 1", "also in `params`"),
        (CASE + "".join(f"matrix.n{i} = [1, 2]\n" for i in range(60)), "more than 200,000 cases"),
        (CASE + f'params.x = "{"x" * 15000}"\nmatrix.n = {list(range(3000))}', "the cases exceed 32 MiB"),
        (CASE + "params.day = 2027-01-02", "case[0].params.day"),
        (CASE + "params.x = nan", "case[0].params"),
        (CASE + 'params.x = "\\u0000"', "NUL"),
        (CASE + "params.x = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        (CASE + "params.x = " + "[" * 100 + "]" * 100, "nested too deeply"),
        ('forbidden = ["data"]\n' + CASE, "forbidden[0]: 'data' is not an absolute path"),
        ('forbidden = ["/usr"]\n' + CASE, "every sandbox uses /usr/bin"),
        ("[defaults]\ntimout = 1\n" + CASE, "defaults.timout: unknown key. Did you mean 'timeout'?"),
        ('kernels.k.entry = "k.so:f"\n' + CASE, "has no `problem`"),
        (CASE.encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_mistake_in_the_case_set(harness, text, words):
    assert words in refusal(harness, cases=write(harness.cases, {"cases.toml": text, **PRIVATE}))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SNAPSHOT.replace('template = "c"', ""), "snapshot.toml: template: this key is missing"),
        (SNAPSHOT.replace('"c"', '"pyton"'), "Did you mean 'python'?"),
        (SNAPSHOT + 'entry = "k.so:f"', "kernels.k: a kernel needs exactly one of"),
        (SNAPSHOT + 'biuld = "make"', "kernels.k.biuld: unknown key. Did you mean 'build'?"),
        (SNAPSHOT + "timeout = 1000", "kernels.k.timeout: unknown key"),
        (SNAPSHOT.replace('["k.sh"]', '"k.sh"'), "kernels.k.sources: 'k.sh' is not accepted"),
        (SNAPSHOT.replace('["k.sh"]', '["../cases/x"]'), "is not a path inside the folder"),
        ('template = "c"\nkernels.k.entry = "f"', "kernels.k.entry: 'f' is not FILE:FUNCTION"),
        ('template = "c"\nkernels.k.entry = "/lib/libc.so:f"', "is not a path inside the folder"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_mistake_in_the_snapshot(harness, text, words):
    assert words in refusal(harness, write(harness.folder / "snapshot", {"snapshot.toml": text}))


def test_a_snapshot_and_a_case_set_cannot_share_a_folder(harness):
    both = write(harness.cases, {"cases.toml": CASE, "snapshot.toml": SNAPSHOT})
    assert "could read the answers" in refusal(harness, both, both)


def test_default_tables_merge_with_a_cases_own(harness):
    record, _ = accepted(
        harness, cases=write(harness.cases, {"cases.toml": "defaults.params.n = 1\n" + CASE + "params.m = 2"})
    )
    assert json.loads((harness.state / "evals" / record.id / "publish/a.json").read_text())["params"] == {
        "n": 1,
        "m": 2,
    }


def test_a_pattern_that_matches_nothing(harness):
    assert "no case matches 'b*'" in refusal(harness, only=["a", "b*"])


@pytest.mark.parametrize("target", ["../cases/cases.toml", "/etc/passwd", "..", ".", "link", "absent"])
def test_a_link_cannot_lead_out_of_a_folder(harness, target):
    snapshot = write(harness.folder / "snapshot", {"snapshot.toml": SNAPSHOT})
    (snapshot / "link").symlink_to(target)
    assert "the link 'link'" in refusal(harness, snapshot)


def test_links_inside_become_copies(harness):
    snapshot = write(harness.folder / "snapshot", {"snapshot.toml": SNAPSHOT, "src/k.sh": "true"})
    (snapshot / "k.sh").symlink_to(snapshot / "src/k.sh")
    (snapshot / "alias").symlink_to("src")
    tree = accepted(harness, snapshot)[1].snapshots[""].tree
    assert tree["k.sh"] == tree["alias/k.sh"] == tree["src/k.sh"]


def test_a_fifo_is_not_opened(harness):
    snapshot = write(harness.folder / "snapshot", {"snapshot.toml": SNAPSHOT})
    os.mkfifo(snapshot / "pipe")
    assert "FIFO" in refusal(harness, snapshot)
    assert "neither a file nor a folder" in refusal(harness, snapshot / "pipe")


def tar(path, *members):
    with tarfile.open(path, "w:gz") as archive:
        for fields in members:
            info = tarfile.TarInfo()
            for name, value in fields.items():
                setattr(info, name, value)
            archive.addfile(info, io.BytesIO())
    return path


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ([{"name": "../escaped"}], "leads out of the archive"),
        ([{"name": "/tmp/escaped"}], "leads out of the archive"),
        ([{"name": "l", "type": tarfile.SYMTYPE, "linkname": ".."}, {"name": "l/escaped"}], "'l' is both"),
        ([{"name": "l", "type": tarfile.LNKTYPE, "linkname": "/etc/passwd"}], "the link 'l'"),
        ([{"name": "null", "type": tarfile.CHRTYPE}], "a device"),
        ([{"name": "a"}, {"name": "a/b"}], "both a file and a folder"),
        ([{"name": "d/" * 100 + "x"}], "folders deep"),
        ([{"name": "\udcff"}], "not UTF-8"),
        ([{"name": "a", "pax_headers": {"comment": "x" * (1 << 20)}}], "cannot be read"),
    ],
)
def test_a_hostile_tar(harness, members, words):
    assert words in refusal(harness, tar(harness.folder / "s.tar.gz", *members))
    assert not list(harness.folder.rglob("escaped"))


@pytest.mark.parametrize("name", ["../escaped", "..\\escaped", "/escaped"])
def test_a_hostile_zip(harness, name):
    with zipfile.ZipFile(harness.folder / "s.zip", "w") as archive:
        archive.writestr(name, "")
    assert "leads out of the archive" in refusal(harness, harness.folder / "s.zip")


def test_a_bomb_is_refused_before_it_is_read(harness):
    info = tarfile.TarInfo("big")
    info.size = 1 << 32
    write(harness.folder, {"s.tgz": gzip.compress(info.tobuf())})
    assert "it holds more than" in refusal(harness, harness.folder / "s.tgz")


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_a_damaged_archive(harness, kind):
    folder = write(harness.folder / "snapshot", {"snapshot.toml": SNAPSHOT, "k.sh": os.urandom(50_000)})
    archive = harness.folder / os.path.basename(shutil.make_archive(str(folder), kind, folder))
    whole = archive.read_bytes()
    for damaged in (whole[:20_000], whole[:20_000] + b"!!" + whole[20_002:], b"text", b""):
        archive.write_bytes(damaged)
        assert "the archive cannot be read" in refusal(harness, archive)


@pytest.mark.parametrize("kind", ["gztar", "zip"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_archive_is_the_same_snapshot_as_its_folder(harness, kind, wrapped):
    folder = write(harness.folder / "snapshot", {"snapshot.toml": SNAPSHOT, "k.sh": "true", "sub/x": "", "._k.sh": ""})
    (folder / "k.sh").chmod(0o755)
    archive = shutil.make_archive(str(folder), kind, *([folder.parent, folder.name] if wrapped else [folder]))
    digests = {accepted(harness, path)[0].snapshot.digest for path in (folder, harness.folder / archive)}
    assert len(digests) == 1
    write(folder, {"sub/x": "changed"})
    assert accepted(harness, folder)[0].snapshot.digest not in digests


def test_a_vetting_has_no_snapshot_and_still_reports_a_faulty_baseline(harness):
    def vetted(baseline):
        cases = write(harness.cases, {"cases.toml": CASE + 'baseline = "d"', "d/snapshot.toml": baseline, "d/k.sh": ""})
        (state := State(harness.state)).create()
        accept(Request(None, cases, Options(only_vet=True)), root := state.new_root(), state, Templates())
        return Plan.model_validate_json(root.plan.read_bytes())

    assert vetted(SNAPSHOT).snapshots == {}
    with pytest.raises(InputError, match="this baseline has no kernel"):
        vetted('template = "c"')
