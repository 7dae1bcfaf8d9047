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

# PyTorch and Keras are large, so only these two fetch them. Without them, the tests that compare against them skip.
peers: .venv/has-peers

benchmark: .venv/has-benchmarks
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.step

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-timlet: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
