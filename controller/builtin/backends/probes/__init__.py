"""Health checks: what a spec can ask for, one check, and when to make the next."""
