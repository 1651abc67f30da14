"""Fetching and running a real control plane on this machine."""
