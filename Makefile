PYTHON ?= python3
SOAK_SECONDS ?= 600
CORE_TESTS := tests/cluster/engine tests/cluster/test_services.py
FLOOR_TESTS := tests/pure tests/cluster/test_external_backend.py tests/cluster/test_kubeconfigs.py
# Reordered, the files with a few slow tests would start last and leave workers idle.
IN_PARALLEL := --numprocesses 3 --dist loadfile --no-loadscope-reorder
BIN := .venv/bin
INSTALLED := .venv/installed
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo test test-pure test-oldest test-floors soak check format manifests

install: $(INSTALLED)

# mypy sees the renamed packages only in a strict editable install, which links file by file.
# Depending on the folders as well installs again when a file is added.
SOURCE_FOLDERS := $(shell find controller labels -type d -not -name __pycache__)

.venv/dependencies: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'setuptools>=70.1' --editable '.[dev]'
	@touch $@

$(INSTALLED): .venv/dependencies $(SOURCE_FOLDERS)
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable . \
		--config-settings editable_mode=strict
	@touch $@

demo: $(INSTALLED)
	$(BIN)/slicekit demo

test: check
	$(BIN)/pytest $(IN_PARALLEL)

test-pure: $(INSTALLED)
	$(BIN)/pytest --quiet --numprocesses auto --dist worksteal -m 'not long' tests/pure

test-oldest: $(INSTALLED)
	SLICEKIT_KUBERNETES_VERSION=1.29 $(BIN)/pytest $(IN_PARALLEL) $(CORE_TESTS)

# The lowest version that setup.cfg allows of each dependency, in an environment of its own.
test-floors: $(INSTALLED)
	$(PYTHON) -m venv --clear .venv/floors
	sed -n '/^install_requires/,/^$$/s/^ *\([A-Za-z-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg \
		> .venv/floors/constraints.txt
	.venv/floors/bin/pip install --quiet --constraint .venv/floors/constraints.txt '.[local]' \
		lupa psutil pytest pytest-asyncio pytest-timeout
	.venv/floors/bin/pytest --quiet $(FLOOR_TESTS)

soak: $(INSTALLED)
	SOAK_SECONDS=$(SOAK_SECONDS) $(BIN)/pytest -s --timeout 0 \
		tests/cluster/test_memory.py tests/cluster/test_faults.py

manifests: $(INSTALLED)
	$(BIN)/python manifests/generate.py

check: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

-include perf/bench.mk $(wildcard tests/*/*.mk)
