"""`pod-backends` and `external-backends`, which decide the traffic of a Service together."""
