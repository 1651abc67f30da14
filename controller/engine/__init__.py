"""What turns a declared controller into watches and writes. docs/architecture.md has its rules."""
