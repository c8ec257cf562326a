"""The ways to fit a packed code."""
