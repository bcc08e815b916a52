"""Every test of hypothesis here is seeded by --seed, and with --soak it tries many more inputs, and counts them."""

import functools
from collections import Counter

import pytest
from hypothesis import seed, settings

_SOAK_TIMES = 20
_tried = Counter()


@pytest.fixture(autouse=True)
def _seeded(request, monkeypatch):
    test, option = request.function, request.config.option
    if not hasattr(test, "hypothesis"):
        return
    count = request.node.get_closest_marker("examples").args[0] * (_SOAK_TIMES if option.soak else 1)
    seed(option.seed)(test)
    # The decorator refuses to be applied twice, as it would be to a test with parameters.
    test._hypothesis_internal_use_settings = settings(max_examples=count, derandomize=False)
    inner = test.hypothesis.inner_test

    @functools.wraps(inner)
    def counted(*arguments, **keywords):
        _tried[request.path.stem] += 1
        return inner(*arguments, **keywords)

    monkeypatch.setattr(test.hypothesis, "inner_test", counted)


def pytest_terminal_summary(terminalreporter, config):
    if config.option.soak and _tried:
        each = ", ".join(f"{count:,} in {name}" for name, count in _tried.items())
        terminalreporter.write_line(f"{_tried.total():,} inputs tried from seed {config.option.seed}: {each}")
