"""A model folder in memory. A row passes four stages: input blocks → encoder → code → heads."""

from dropneck.model.runtime import Plan, Runtime

__all__ = ["Plan", "Runtime"]
