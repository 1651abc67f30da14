# CHANGELOG.md says what an upgrade may write. This holds today's code to it, from each release.

RELEASES := b0373d3 4e82dea
UPGRADES := $(RELEASES:%=test-upgrade-%)

.PHONY: test-upgrade $(UPGRADES)

test-upgrade: $(UPGRADES)

# A release shares today's dependencies, and comes first on the PYTHONPATH of its processes.
.venv/released-%/site: | $(INSTALLED)
	mkdir -p $(@D)/source
	git archive --output $(@D)/source.tar $*
	tar --extract --file $(@D)/source.tar --directory $(@D)/source
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --target $@ $(@D)/source

# Backends are probed, so the test gets a network of its own, from which nothing can be fetched.
$(UPGRADES): test-upgrade-%: $(INSTALLED) .venv/released-%/site
	$(BIN)/python -c 'from slicekit.controller.localcluster import programs; programs.server_folder()'
	RELEASED=$(abspath .venv/released-$*) LAST_RELEASE=$(lastword $(RELEASES)) \
		unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
		$(BIN)/pytest tests/upgrade/takeover.py
