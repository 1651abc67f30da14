"""What `slicekit demo` sets up and shows."""
