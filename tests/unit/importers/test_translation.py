import hashlib

import pytest

import benchmark_files as b
from harness import write
from importing import SOL, translate


@pytest.mark.parametrize(("files", "digest"), [(b.CHECKOUT, "c9f00c7ff40e47d3"), (SOL, "5a8a951ff89857cf")])
def test_the_adapters_are_not_edited_by_accident(tmp_path, files, digest):
    """An edit changes the digest of imported case sets, so that new results are not of the same cases as old ones."""
    translate(write(tmp_path / "source", files)).write_cases(cases := tmp_path / "cases")
    paths = sorted([cases / "entry.py", cases / "problem.py", *cases.glob("fumehood_adapters/*")])
    assert hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in paths)).hexdigest()[:16] == digest
