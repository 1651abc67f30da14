# Real requests through kube-proxy, CoreDNS and Traefik. It needs nftables and iproute2, but no root.
# `make traffic ONLY=drain` runs the scenarios with that word in their names.

.PHONY: traffic

# Nothing can be fetched inside the namespaces, so that comes first.
traffic: $(INSTALLED)
	$(BIN)/python tests/traffic/programs.py
	unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
		$(BIN)/pytest -o 'python_files=*_scenarios.py' -k '$(ONLY)' tests/traffic
