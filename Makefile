PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find sklgp -name '*.pyx' -o -name '*.pxd') $(wildcard sklgp/_core/src/*)

.PHONY: install demo test lint clean

$(VENV)/.installed: pyproject.toml setup.py $(NATIVE)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@

install: $(VENV)/.installed

demo: install
	$(BIN)/python examples/fill_terrain_holes.py

test: install lint
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(filter %.pyx %.pxd,$(NATIVE))
	$(BIN)/mypy

clean:
	rm -rf $(VENV) build *.egg-info
	find sklgp -name '*.so' -delete
