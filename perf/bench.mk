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
