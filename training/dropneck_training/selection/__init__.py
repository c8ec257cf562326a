"""Select mode: find the input columns that a task needs, and fit a decoder on them."""
