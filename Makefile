PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --editable

.PHONY: demo test test-oldest peers benchmark

demo: .venv/has-timlet
	$(BIN)/python examples/demo.py

test: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

# The tests, with every dependency at its lower bound. The count of ONNX's node tests is for one release, and an old
# Matplotlib uses names that pyparsing has since deprecated.
test-oldest: .venv-oldest/has-bounds
	.venv-oldest/bin/pytest --ignore tests/interop/test_onnx_standard.py -W ignore::pyparsing.PyparsingDeprecationWarning $(TESTS)

.venv-oldest/has-bounds: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	grep -oE '[[:alnum:]-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-oldest/bounds.txt
	.venv-oldest/bin/pip install --quiet --requirement .venv-oldest/bounds.txt --editable . hatchling hypothesis pytest
	touch $@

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
