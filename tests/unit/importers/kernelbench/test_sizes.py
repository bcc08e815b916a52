import benchmark_files as b
from harness import write
from importing import translate


def test_a_size_that_keeps_its_value_is_not_changed(tmp_path):
    made = translate(write(tmp_path, b.CHECKOUT), problems=["level1-2"], max_size=4, sizes=["shape=(1024,4)"])
    assert made.cases["level1-2"]["params"]["sizes"] == {"batch_size": 4}


def test_sizes_are_lowered_and_set_where_a_problem_has_them(tmp_path):
    made = translate(write(tmp_path, b.CHECKOUT), max_size=16, sizes=["batch_size=2", "level2-1:shape=(3,5)"])
    assert {id: case["params"]["sizes"] for id, case in made.cases.items() if id != "level1-10"} == {
        "level1-1": {"batch_size": 2, "half": 16},
        "level1-2": {"batch_size": 2, "shape": [16, 4]},
        "level2-1": {"batch_size": 2, "shape": [3, 5]},
    }
    assert b"Model" not in made.files["public/level1-1/preamble.py"]
