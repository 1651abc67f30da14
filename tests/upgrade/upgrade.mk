# CHANGELOG.md says what an upgrade may write. This holds today's code to it.

.PHONY: test-upgrade

RELEASE := b0373d3
RELEASED := .venv/released-$(RELEASE)

# It shares today's dependencies, and comes first on the PYTHONPATH of its processes.
$(RELEASED)/site: | $(INSTALLED)
	mkdir -p $(RELEASED)/source
	git archive --output $(RELEASED)/source.tar $(RELEASE)
	tar --extract --file $(RELEASED)/source.tar --directory $(RELEASED)/source
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --target $@ $(RELEASED)/source

# Backends are probed, so the test gets a network of its own, from which nothing can be fetched.
test-upgrade: $(INSTALLED) $(RELEASED)/site
	$(BIN)/python -c 'from slicekit.controller.localcluster import programs; programs.server_folder()'
	RELEASED=$(abspath $(RELEASED)) unshare --map-root-user --net --pid --fork --kill-child \
		--mount-proc $(BIN)/pytest tests/upgrade/takeover.py
