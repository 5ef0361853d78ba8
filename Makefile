PYTHON ?= python3

.PHONY: demo test lint

demo: .venv-demo/installed
	.venv-demo/bin/sketch-pe evaluate PuddleWorld-v0 --agent atd-l --agent td --agent lstd --out out/demo

test: .venv/installed
	.venv/bin/pytest -q -n auto --dist worksteal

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
