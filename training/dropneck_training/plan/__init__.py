"""The options, checked and resolved once, before any data is read. Nothing here imports torch."""

from dropneck_training.plan.resolution import Plan, make_plan

__all__ = ["Plan", "make_plan"]
