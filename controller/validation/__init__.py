"""The checks that need an API server: `lint --cluster` and `validate`."""
