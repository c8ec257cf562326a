"""Structured pruning of a transformer for one task: its cost, the choice of parts, and distillation."""
