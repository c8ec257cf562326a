"""A model folder in memory. A row passes four stages: input blocks → encoder → code → heads."""

from dropneck.model.contract import Plan
from dropneck.model.runtime import Runtime

__all__ = ["Plan", "Runtime"]
