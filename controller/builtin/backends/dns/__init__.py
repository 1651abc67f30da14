"""The names of an ExternalBackend: one lookup, and when to make the next."""
