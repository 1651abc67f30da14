"""The real engine with no server, no event loop and a clock that the test moves."""
