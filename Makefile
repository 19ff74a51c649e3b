PYTHON ?= python3
VENV ?= .venv
DATA ?= data
BIN := $(abspath $(VENV))/bin
NATIVE := $(shell find sklgp -name '*.pyx' -o -name '*.pxd') $(wildcard sklgp/_core/src/*)
PYTEST := pytest --numprocesses 2 --dist worksteal
EXTRAS := plot,dask,datasets,maps,wavelets
# Idle BLAS threads would spin, on the core that the other test process needs.
test test-thorough test-oldest sanitize: export OPENBLAS_THREAD_TIMEOUT := 4

.PHONY: install demo test test-thorough lint doc benchmark sanitize test-oldest test-install clean

$(VENV)/.installed: pyproject.toml setup.py $(NATIVE)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@

# One of the dependency groups in pyproject.toml.
$(VENV)/.with-%: pyproject.toml | $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

install: $(VENV)/.installed

demo: install
	$(BIN)/python examples/fill_terrain_holes.py

test: lint
	$(BIN)/$(PYTEST) -m "not thorough"

test-thorough: install $(VENV)/.with-test
	$(BIN)/$(PYTEST) -m thorough

lint: install $(VENV)/.with-test $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint $(filter %.pyx %.pxd,$(NATIVE))
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

doc: install $(VENV)/.with-doc
	$(BIN)/sphinx-build --quiet --fail-on-warning doc build/html

benchmark: install $(VENV)/.with-benchmark
	$(BIN)/python benchmarks/run.py --data "$(DATA)" $(CASES)

# For Linux and gcc. Python never frees everything, so leaks are left to the memory test.
sanitize: install $(VENV)/.with-test $(VENV)/.with-build
	rm -rf build/checked
	SKLGP_CHECKED=1 $(BIN)/python setup.py --quiet build \
		--build-lib build/checked/lib --build-temp build/checked/objects
	PYTHONPATH="$(CURDIR)/build/checked/lib" PYTHONSAFEPATH=1 \
		ASAN_OPTIONS=detect_leaks=0:malloc_context_size=2 \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		$(BIN)/$(PYTEST) --capture=sys -m "not resources" tests

# Every lower bound in pyproject.toml becomes a pin. The extensions stay those that were built
# against the newest SciPy, as a wheel's are. The oldest scikit-learn reads no column names from
# Polars 2.
test-oldest: install
	$(PYTHON) -m venv --clear build/oldest
	sed -n '/^dependencies/,/^\[dependency-groups/p' pyproject.toml \
		| grep -o '[^"]*>=[^"]*' | sed 's/>=/==/' > build/oldest/pins.txt
	$(BIN)/python -m pip --python build/oldest install --quiet -r build/oldest/pins.txt \
		--group test "polars<2"
	PYTHONPATH="$(CURDIR)" build/oldest/bin/$(PYTEST)

# A wheel built from the sdist, and the last commit through git, each in an empty environment.
test-install: install $(VENV)/.with-build
	rm -rf dist
	$(BIN)/python -m build --quiet
	set -e; for source in "$(CURDIR)"/dist/*.whl "git+file://$(CURDIR)"; do \
		folder=$$(mktemp -d); cd "$$folder"; $(PYTHON) -m venv .; \
		bin/python -m pip install --quiet "$$source" matplotlib; \
		bin/python "$(CURDIR)/examples/fill_terrain_holes.py"; \
		cd /; rm -rf "$$folder"; \
	done

clean:
	rm -rf $(VENV) build dist doc/gallery *.egg-info
	find sklgp -name '*.so' -delete
