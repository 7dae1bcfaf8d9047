PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --editable

.PHONY: demo test peers benchmark

demo: .venv/has-timlet
	$(BIN)/python examples/demo.py

test: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

# PyTorch is large, so only these two fetch it. Without it, the tests that compare against it skip.
peers: .venv/has-peers

benchmark: peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/step.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-timlet: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
