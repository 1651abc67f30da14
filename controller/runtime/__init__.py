"""A process: leader election, health, and starting and stopping controllers."""
