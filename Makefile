PYTHON ?= python3
TORCH = torch==2.13.0
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
PYTEST = pytest -q -n auto --dist worksteal
OUTWARD_TESTS = tests/cli tests/core tests/oracle tests/sb3 tests/sources tests/wrappers tests/test_help.py
KERNEL_TESTS = tests/agents tests/envs tests/features tests/wrappers

.PHONY: demo test test-bounds test-oldest lint docs

demo: .venv-demo/installed
	.venv-demo/bin/sketch-pe evaluate PuddleWorld-v0 --agent auto --agent atd-l --agent td --agent lstd --out out/demo

test: .venv/installed
	.venv/bin/$(PYTEST)

# Kernels check no index unless told to. Those compiled so have a cache of their own.
test-bounds: .venv/installed
	NUMBA_BOUNDSCHECK=1 .venv/bin/$(PYTEST) $(KERNEL_TESTS)

# The tests that lean most on other libraries, on the oldest releases that we admit.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/$(PYTEST) $(OUTWARD_TESTS)

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

docs: .venv/installed
	mkdir -p build
	.venv/bin/typer sketch_pe.cli utils docs --name sketch-pe --title Commands --output build/commands.md
	.venv/bin/sphinx-build -M html docs build -q --fresh-env --fail-on-warning

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e .
	touch $@

# PyPI's torch for Linux brings gigabytes of CUDA, so the CPU build goes in before SB3 asks for one:
# from pip's own sources if they have it, and otherwise from PyTorch's index.
define venv_with_cpu_torch
$(PYTHON) -m venv $(@D)
[ "$$(uname)" != Linux ] || $(@D)/bin/pip install -q $(TORCH)+cpu 2>/dev/null || \
	$(@D)/bin/pip install -q $(TORCH)+cpu --index-url $(TORCH_INDEX)
endef

.venv/installed: pyproject.toml
	$(venv_with_cpu_torch)
	.venv/bin/pip install -q -e ".[dev]"
	touch $@

.venv-oldest/installed: pyproject.toml .ci/oldest.py
	$(venv_with_cpu_torch)
	$(PYTHON) .ci/oldest.py > $(@D)/pins.txt
	.venv-oldest/bin/pip install -q -c $(@D)/pins.txt -e ".[test]"
	touch $@
