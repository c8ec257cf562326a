"""Spending a budget: which columns, how large a code, and with what settings."""
