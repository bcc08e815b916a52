PYTHON ?= python3
GPU_PYTHON ?= 3.12
OUTPUT ?= gpu-check
RUNS ?= *
SEED ?= 0
BIN := .venv/bin
PACKAGES := bubblewrap gcc g++ libc6-dev make python3 python3-venv
TEST_PACKAGES := chromium cmake git iproute2 ocl-icd-opencl-dev pocl-opencl-icd systemd
DOCKER := $(shell PATH=$$PATH:/usr/sbin; command -v dockerd >/dev/null || echo docker.io)

.PHONY: demo check test soak lint bench mutants gpu-check gpu-kit setup setup-dev lock

# Two of the example's cases are meant to fail, so status 1 is its success.
demo: setup
	$(BIN)/fumehood run examples/snapshot examples/cases || [ $$? = 1 ]
	$(BIN)/fumehood report last --output demo.html

# The quick loop. It starts no sandbox, and needs no root.
check: lint
	$(BIN)/pytest tests/unit

# The tests start fumehood hundreds of times, and under PYTHONDONTWRITEBYTECODE each would compile it anew.
test: setup-dev lint
	$(BIN)/python -m compileall -q daemon agent
	PATH=$(CURDIR)/$(BIN):$$PATH $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder

# CASES sets the size of the load, and ONLY chooses tests as pytest's -k does.
soak: setup-dev
	PATH=$(CURDIR)/$(BIN):$$PATH $(BIN)/pytest tests/soak tests/fuzz --soak --seed $(SEED) $(if $(CASES),--soak-cases $(CASES)) -k '$(ONLY)'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy
	fresh=$$(mktemp -d) && scripts/generate-proto $$fresh && diff -r -x __pycache__ $$fresh/fumehood/v1 daemon/fumehood/v1 && rm -r $$fresh

# A row whose peer is a checkout runs if its path is given: KERNELBENCH, HUMANEVAL_INFILLING.
bench: setup-dev .venv/peers
	$(BIN)/python benchmarks/throughput.py --inspect $(CURDIR)/.venv/peers/bin/python
	$(if $(KERNELBENCH),$(BIN)/python benchmarks/evaluator.py $(KERNELBENCH))
	$(BIN)/python benchmarks/builds.py
	$(if $(HUMANEVAL_INFILLING),$(BIN)/python benchmarks/humaneval.py $(HUMANEVAL_INFILLING))
	for name in completion audit round_trip commands accuracy fairness cluster; do $(BIN)/python benchmarks/$$name.py || exit; done

.venv/peers:
	$(PYTHON) -m venv $@ && $@/bin/pip install --quiet inspect-ai==0.3.299

# Tests the judge on the checkout KERNELBENCH, two of whose problems import einops.
mutants: setup-dev .venv/einops
	PYTHONPATH=$(CURDIR)/.venv/einops $(BIN)/python benchmarks/mutants $(or $(KERNELBENCH),$(error Give KERNELBENCH=CHECKOUT)) --seed $(SEED)

.venv/einops:
	umask 022 && $(BIN)/pip install --quiet --no-deps --target $@ einops==0.8.2

# It needs no network, and no set-up if `make gpu-kit` ran on a machine that has one.
# PUBLISHED is a fork of KernelBench, and RUNS chooses among the folders of its runs/.
gpu-check:
	PYTHON=$(PYTHON) scripts/gpu-check --output $(OUTPUT) $(if $(PUBLISHED),--published '$(abspath $(PUBLISHED))') --runs '$(RUNS)' $(CHECKS)

gpu-kit: setup
	PYTHON=$(BIN)/python scripts/gpu-kit $(GPU_PYTHON)

setup:
	@scripts/install-system-packages $(PACKAGES)
	@$(MAKE) --silent .venv/installed

setup-dev: setup
	@scripts/install-system-packages $(TEST_PACKAGES) $(DOCKER)
	@$(MAKE) --silent .venv/installed-dev .venv/cuda/installed .venv/client/installed .venv/bin/grpcurl .venv/corpus
	@scripts/install-cuda /usr/local/cuda

# Sandboxes mount numpy from here, and under root they run as another user: hence the umask.
.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fumehood needs Python 3.11: set PYTHON")'
	echo "Installing fumehood and its Python packages in .venv"
	umask 022 && $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet -c requirements.lock -e .
	touch $@

# pip would compile on one core. Some of torch's files are for later Pythons, and don't compile.
.venv/installed-dev: .venv/installed
	echo "Installing the test tools in .venv"
	umask 022 && $(BIN)/pip install --quiet --no-compile -c requirements.lock -e '.[dev,transformers]'
	umask 022 && $(BIN)/python -m compileall -qq -j 0 .venv/lib || true
	touch $@

# A second environment, with a CUDA build of torch: the tests compile extensions with it. Importing writes bytecode.
.venv/cuda/installed: .venv/installed
	echo "Installing torch's CUDA build in .venv/cuda"
	umask 022 && $(PYTHON) -m venv .venv/cuda && grep -vE '^(torch|triton|nvidia-[cn]|cuda-|setuptools)' requirements.lock >.venv/cuda/lock
	umask 022 && .venv/cuda/bin/pip install --quiet --no-compile -c .venv/cuda/lock -e . ninja torch==2.11.0
	umask 022 && PYTHONDONTWRITEBYTECODE= .venv/cuda/bin/python -c 'import fumehood.kernels.schedule.evaluation, torch.utils.cpp_extension, triton'
	touch $@

# A third, for the light client: its oldest Python, and only its dependencies.
.venv/client/installed: packaging/client/pyproject.toml
	echo "Installing Python 3.10 and the light client's dependencies in .venv/client"
	if command -v micromamba >/dev/null; then micromamba create -q -y -p $(CURDIR)/.venv/client -c conda-forge python=3.10 pip; \
	else python3.10 -m venv .venv/client; fi
	.venv/client/bin/python -m pip install --quiet grpcio protobuf pydantic
	touch $@

.venv/bin/grpcurl:
	scripts/install-grpcurl $@

.venv/corpus:
	scripts/fetch-corpus $@

lock:
	uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.11 --no-header --no-annotate -o requirements.lock
