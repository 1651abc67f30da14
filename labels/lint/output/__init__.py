"""What the linter writes: reports, and repairs to files."""
