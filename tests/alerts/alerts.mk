# The chart's alerts, under promtool. Debian's package `prometheus` has it; conda-forge's does not.

.PHONY: test-alerts

test-alerts: $(INSTALLED)
	$(BIN)/pytest tests/alerts/firing.py
