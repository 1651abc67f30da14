"""Copies of watched objects, which the controllers of a process share."""
