"""The public declarations: controllers, owners and sources. No I/O."""
