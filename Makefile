PYTHON ?= python3

.PHONY: demo test test-oldest peers benchmark

demo test peers benchmark:
	$(PYTHON) tasks.py $@

# The tests, with every dependency at its lower bound. The count of ONNX's node tests is for one release, and an old
# Matplotlib uses names that pyparsing has since deprecated.
test-oldest: .venv-oldest/has-bounds
	.venv-oldest/bin/pytest --ignore tests/interop/test_onnx_standard.py -W ignore::pyparsing.PyparsingDeprecationWarning $(TESTS)

.venv-oldest/has-bounds: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	grep -oE '[[:alnum:]-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-oldest/bounds.txt
	.venv-oldest/bin/pip install --quiet --requirement .venv-oldest/bounds.txt --editable . hatchling hypothesis pytest
	touch $@
