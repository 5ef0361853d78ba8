PYTHON ?= python3
OUTWARD_TESTS = tests/cli tests/core tests/oracle tests/sb3 tests/sources tests/wrappers tests/test_help.py

.PHONY: demo test test-oldest lint

demo: .venv-demo/installed
	.venv-demo/bin/sketch-pe evaluate PuddleWorld-v0 --agent auto --agent atd-l --agent td --agent lstd --out out/demo

test: .venv/installed
	.venv/bin/pytest -q -n auto --dist worksteal

# The tests that lean most on other libraries, on the oldest releases that we admit.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -q -n auto --dist worksteal $(OUTWARD_TESTS)

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e .
	touch $@

# Pinned, and first, so that SB3 does not bring in the newest torch with gigabytes of CUDA.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q torch==2.13.0
	.venv/bin/pip install -q -e ".[dev]"
	touch $@

.venv-oldest/installed: pyproject.toml .ci/oldest.txt
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q torch==2.13.0
	.venv-oldest/bin/pip install -q -r .ci/oldest.txt -e ".[test]"
	touch $@
