PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find sklgp -name '*.pyx' -o -name '*.pxd') $(wildcard sklgp/_core/src/*)

.PHONY: install demo test lint doc clean

$(VENV)/.installed: pyproject.toml setup.py $(NATIVE)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[test,doc]"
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

doc: install
	$(BIN)/sphinx-build --quiet --fail-on-warning doc build/html

clean:
	rm -rf $(VENV) build doc/gallery *.egg-info
	find sklgp -name '*.so' -delete
