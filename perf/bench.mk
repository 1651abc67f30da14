# Results go to perf/results/. docs/performance.md describes each target.

.PHONY: bench bench-shape bench-compare race

RUNS ?= 3

bench: $(INSTALLED)
	$(BIN)/python -m perf run bench

bench-shape: $(INSTALLED)
	$(BIN)/python -m perf run shape --shape '$(or $(SHAPE),$(error name a file, as in SHAPE=perf/shapes/files.py))'

bench-compare: $(INSTALLED)
	$(BIN)/python -m perf compare '$(or $(BASE),$(error name a commit, as in BASE=main))'

race: $(INSTALLED)
	$(BIN)/python -m perf run '$(or $(ONLY),race)' --runs '$(RUNS)'

# Backends are probed, so this gets a network of its own, from which nothing can be fetched.
.PHONY: bench-backends
bench-backends: $(INSTALLED) .venv/released-4e82dea/site
	$(BIN)/python -c 'from slicekit.controller.localcluster import programs; programs.server_folder()'
	RELEASED_SITE=$(abspath .venv/released-4e82dea/site) PYTHONPATH=tests/support \
		unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
		$(BIN)/python -m perf.backends $(ONLY)
