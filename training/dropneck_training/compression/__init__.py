"""Compress mode: learn features that pack into a few bytes."""
